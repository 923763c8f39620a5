import json
from itertools import combinations

import numpy as np
import pytest
import yaml
from PIL import Image

from boxwood.data.demo_set import SPLITS, write_demo_set


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo_set(tmp_path_factory.mktemp("demo"))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize(("split", "count"), [("train", 40), ("val", 10), ("test", 12)])
def test_it_is_an_ordinary_yolo_folder(demo, split, count):
    described = yaml.safe_load((demo / "data.yaml").read_text())
    images = list((demo / described[split]).iterdir())
    assert (described["names"], len(images)) == (["coin"], count)
    for path in images:
        rows = np.loadtxt(demo / "labels" / split / f"{path.stem}.txt")
        with Image.open(path) as image:
            centres, sizes = rows[:, 1:3] * image.size, (rows[:, 3:] * image.size).round()
            assert ((centres > sizes / 2) & (centres + sizes / 2 < image.size)).all()
        assert ((sizes >= 36) & (sizes <= 90)).all()


def test_splits_share_no_coin_and_no_photograph():
    for one, other in combinations(SPLITS.values(), 2):
        assert not {*one.coins, *one.photographs} & {*other.coins, *other.photographs}


def test_the_same_seed_gives_the_same_files(demo, tmp_path):
    assert contents(write_demo_set(tmp_path)) == contents(demo)


def test_the_demo_trains_a_detector_that_finds_unseen_coins(run, tmp_path):
    result = json.loads(run("demo", "--json").stdout)
    assert result["images"] == SPLITS["test"].images
    assert result["ap50"] > 0.9
    assert Image.open(tmp_path / result["drawing"]).size == (400, 300)
    assert (
        "coin" in run("detect", "boxwood-demo/coins/images/test", "--model", result["model"]).stdout
    )
