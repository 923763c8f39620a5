import numpy as np
import pytest
from PIL import Image

import boxwood
from boxwood.data.phash import phash
from boxwood.data.shots import group_shots, hold_out_groups


def groups_in(folder):
    data = boxwood.read_dataset(folder, format="good-images")
    return data, group_shots(data, np.stack([phash(sample.read()) for sample in data]))


@pytest.mark.parametrize("name", ["exp{shot}_num_{count}", "{part}_{shot}", "IMG_{count}"])
def test_exposures_of_one_part_share_a_group(tmp_path, name):
    rng, part_of = np.random.default_rng(0), {}
    for part in range(12):
        surface = rng.uniform(40, 150, (24, 24))
        for shot in range(3):
            file = name.format(part=part, shot=shot, count=len(part_of)) + ".png"
            exposed = surface * (0.7 + 0.3 * shot) + rng.normal(0, 16, surface.shape)
            Image.fromarray(exposed.clip(0, 255).astype(np.uint8)).save(tmp_path / file)
            part_of[file] = part
    data, groups = groups_in(tmp_path)
    parts = np.array([part_of[sample.name] for sample in data])
    np.testing.assert_array_equal(groups[:, None] == groups, parts[:, None] == parts)
    is_held = hold_out_groups(groups, 7, seed=0)
    assert is_held.sum() == 9
    assert not set(parts[is_held]) & set(parts[~is_held])


def test_parts_that_all_look_alike_are_not_one_group(tmp_path):
    rng = np.random.default_rng(0)
    design = rng.uniform(40, 200, (24, 24))
    for part in range(40):
        pixels = design + rng.normal(0, 10, design.shape)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{part}.png")
    assert groups_in(tmp_path)[1].max() >= 15
