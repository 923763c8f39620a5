"""Ways to spoil a model file's arrays."""

import numpy as np
import pytest

import boxwood
from boxwood.container import load_container, save_container
from boxwood.errors import ModelError

DAMAGE = {
    "missing": lambda array: None,
    "short": lambda array: array[..., :-1],
    "extra axis": lambda array: array[None],
    "not numbers": lambda array: np.full(array.shape, np.nan, np.float32),
}


def check_that_damage_is_refused(model, folder, damage):
    """To each array in turn; a network has too many, so to some of them."""
    model.save(folder / "model.boxwood")
    arrays, metadata = load_container(folder / "model.boxwood")
    for name in sorted(arrays)[:: len(arrays) // 5 if len(arrays) > 40 else 1]:
        damaged = {**arrays, name: DAMAGE[damage](arrays[name])}
        kept = {key: array for key, array in damaged.items() if array is not None}
        save_container(folder / f"{name}.boxwood", kept, metadata)
        with pytest.raises(ModelError, match=name):
            boxwood.load(folder / f"{name}.boxwood")
