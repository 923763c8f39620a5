"""Ways to spoil a model file's arrays."""

import numpy as np
import pytest

import boxwood
from boxwood.errors import ModelError
from boxwood.io.model_file import read_model_file, write_model_file

DAMAGE = {
    "missing": lambda array: None,
    "short": lambda array: array[..., :-1],
    "extra axis": lambda array: array[None],
    "not numbers": lambda array: np.full(array.shape, np.nan, np.float32),
}


def check_that_damage_is_refused(model, folder, damage):
    """To each array in turn; a network has too many, so to some of them."""
    model.save(folder / "model.boxwood")
    arrays, metadata = read_model_file(folder / "model.boxwood")
    # The array's name stays out of the file's, since every error starts with that.
    path = folder / "copy.boxwood"
    write_model_file(path, arrays, metadata)
    assert boxwood.load(path).classes == model.classes  # so that only the damage is refused
    for name in sorted(arrays)[:: len(arrays) // 5 if len(arrays) > 40 else 1]:
        damaged = {**arrays, name: DAMAGE[damage](arrays[name])}
        kept = {key: array for key, array in damaged.items() if array is not None}
        write_model_file(path, kept, metadata)  # with a valid checksum
        with pytest.raises(
            ModelError, match=r"copy\.boxwood: its parts do not fit together \(.+\)"
        ):
            boxwood.load(path)
