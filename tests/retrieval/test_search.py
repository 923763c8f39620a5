"""Indexing and searching photographs that scikit-image ships."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from damage import DAMAGE
from PIL import Image
from skimage import data

import boxwood
from boxwood.api import index as indexing
from boxwood.errors import ModelError
from boxwood.io.model_file import read_model_file, write_model_file

NAMES = "astronaut", "camera", "coffee", "coins", "page", "rocket", "brick"
PART = 100, 50, 400, 300


def photograph(name):
    return Image.fromarray(getattr(data, name)()).convert("RGB")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("search")
    (root / "images").mkdir()
    for name in NAMES:
        photograph(name).save(root / "images" / f"{name}.jpg")
    Image.new("RGB", (40, 40)).save(root / "images" / "blank.png")
    boxwood.index(root / "images", root / "index")
    return root


@pytest.fixture
def copy(original, tmp_path):
    """The images and their index, moved together into the test's folder."""
    return Path(shutil.copytree(original, tmp_path, dirs_exist_ok=True))


def test_a_rotated_crop_finds_its_source_and_its_place(copy):
    query = photograph("coffee").crop(PART).resize((240, 200)).transpose(Image.Transpose.ROTATE_90)
    [match] = boxwood.load_index(copy / "index").search(query)
    assert match.path == copy / "images" / "coffee.jpg"
    np.testing.assert_allclose(
        match.outline, [(400, 50), (400, 300), (100, 300), (100, 50)], atol=6
    )


def test_a_thumbnail_finds_its_large_original(tmp_path):
    photograph("coffee").resize((4200, 2800)).save(tmp_path / "large.jpg")
    assert boxwood.index(tmp_path, tmp_path / "index").search(photograph("coffee").reduce(3))


def test_an_index_that_moved_alone_still_knows_its_folder(copy):
    boxwood.index(copy / "images", copy / "images" / "inside")
    (copy / "images" / "inside").rename(copy / "outside")
    assert boxwood.load_index(copy / "outside").search(photograph("page"))[0].path.is_file()


def test_a_box_searches_for_that_part_alone(run, copy):
    both = Image.new("RGB", (1000, 400))
    both.paste(photograph("coffee"))
    both.paste(photograph("coins"), (600, 0))
    both.save("both.png")
    [result] = json.loads(
        run(
            "search", "index", "both.png", "--box", "600,0,1000,300", "--json", "--draw", "sheets"
        ).stdout
    )
    assert [match["path"] for match in result["matches"]] == ["images/coins.jpg"]
    assert Image.open("sheets/both.png").width > 640
    for box in "1,2,3", "2000,0,3000,10", "0,0,nan,9":
        run("search", "index", "both.png", "--box", box, status=2)


@pytest.mark.parametrize("name", ["chelsea", "blank"])
def test_an_unrelated_image_matches_nothing(run, copy, name):
    (Image.new("RGB", (40, 40)) if name == "blank" else photograph(name)).save("query.png")
    assert "nothing in the index matches" in run("search", "index", "query.png").stdout


def test_expansion_reaches_a_view_that_the_query_cannot(tmp_path, monkeypatch):
    from boxwood.retrieval import index as searching

    photograph("astronaut").save(tmp_path / "near.png")
    photograph("astronaut").resize((256, 256)).save(tmp_path / "far.png")
    index, query = boxwood.index(tmp_path, tmp_path / "index"), photograph("astronaut").crop(PART)
    far, verify_match = index.collection.record(0).features, searching.verify_match

    def blind_to_far(first, second):
        is_query = first.positions[:, 0].min() < PART[0] / 2
        return (
            None
            if is_query and len(second.positions) == len(far.positions)
            else verify_match(first, second)
        )

    monkeypatch.setattr(searching, "verify_match", blind_to_far)
    _, second = index.search(query)
    assert (second.path.name, second.is_direct) == ("far.png", False)
    np.testing.assert_allclose(second.outline[[0, 2]].ravel(), np.divide(PART, 2), atol=4)


def test_indexing_again_reads_only_what_is_new(run, copy):
    Path("images").rename("moved")
    Path("moved/coins.jpg").unlink()
    Path("moved/page.jpg").rename("moved/renamed.jpg")
    photograph("chelsea").save("moved/camera.jpg")
    assert "Read 1 image, kept 6 and dropped 2" in run("index", "moved", "--out", "index").stderr
    index = boxwood.load_index("index")
    found = {
        n: [m.path.as_posix() for m in index.search(photograph(n))]
        for n in ("chelsea", "page", "coins", "camera")
    }
    assert found == {
        "chelsea": ["moved/camera.jpg"],
        "page": ["moved/renamed.jpg"],
        "coins": [],
        "camera": [],
    }


def test_a_folder_that_moved_alone_can_be_named(run, copy):
    Path("images").rename("moved")
    assert "moved/page.jpg" in run("search", "index", "moved/page.jpg", "--folder", "moved").stdout


def test_an_interruption_leaves_the_index_whole(copy, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    before = (copy / "index").read_bytes()
    photograph("chelsea").save(copy / "images" / "new.jpg")
    monkeypatch.setattr(indexing, "extract_features", interrupted)
    with pytest.raises(KeyboardInterrupt):
        boxwood.index(copy / "images", copy / "index")
    assert (copy / "index").read_bytes() == before


def test_a_model_is_neither_searched_nor_overwritten(run, copy, model_file):
    assert "not an index" in run("index", "images", "--out", model_file, status=1).stderr
    assert "boxwood search" in run("info", "index", status=1).stderr


def test_a_folder_without_key_points_can_be_indexed(tmp_path):
    Image.new("RGB", (40, 40)).save(tmp_path / "blank.png")
    assert boxwood.index(tmp_path, tmp_path / "index").search(photograph("coins")) == []


@pytest.mark.parametrize("damage", ["missing", "short", "extra axis"])
def test_a_damaged_index_is_refused(original, tmp_path, damage):
    arrays, metadata = read_model_file(original / "index")
    for name, array in arrays.items():
        damaged = {**arrays, name: DAMAGE[damage](array)}
        write_model_file(
            tmp_path / name, {k: v for k, v in damaged.items() if v is not None}, metadata
        )
        with pytest.raises(ModelError, match="damaged"):
            boxwood.load_index(tmp_path / name)
