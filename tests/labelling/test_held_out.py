from pathlib import Path

import numpy as np
import pytest

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import DataError
from boxwood.labelling.held_out import HeldOutSplit, extend_split
from boxwood.structures.detections import Annotations

HASHES = np.random.default_rng(0).integers(0, 256, (200, 32), np.uint8)


def images(count, name="{}.png", with_objects=200):
    truth = Annotations(np.array([[0, 0, 9, 9.0]]), np.array([0]), np.zeros(1, np.uint8))
    samples = (
        Sample(name.format(n), Path(name.format(n)), 9, 9, truth[: int(n < with_objects)])
        for n in range(count)
    )
    return Dataset(Path(), "test", ("coin",), tuple(samples))


@pytest.mark.parametrize("name", ["{}.png", "belt_frame{:06}.png"])
@pytest.mark.parametrize("counts", [(5, 8, 13, 21, 34, 55, 88), range(2, 90, 2)])
def test_no_image_changes_part_and_about_a_fifth_is_held_out(name, counts):
    split = HeldOutSplit()
    for count in counts:
        before, split = split, extend_split(split, images(count, name), HASHES[:count])
        assert before.trained <= split.trained
        assert before.held_out <= split.held_out
        assert len(split.trained | split.held_out) == len(split.trained) + len(split.held_out)
    assert len(split.trained | split.held_out) == 88
    assert 0.14 < len(split.held_out) / 88 < 0.24


def test_a_later_copy_of_an_image_joins_its_part():
    first = extend_split(HeldOutSplit(), images(20), HASHES[:20])
    split = extend_split(first, images(40), np.vstack([HASHES[:20], HASHES[:20]]))
    copies = {f"{int(Path(name).stem) + 20}.png" for name in first.held_out}
    assert split.held_out == first.held_out | copies


def test_one_image_with_objects_is_too_few():
    with pytest.raises(DataError, match="Label more images"):
        extend_split(HeldOutSplit(), images(6, with_objects=1), HASHES[:6])
