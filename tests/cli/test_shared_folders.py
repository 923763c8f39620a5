"""Several runs that write into one folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from generated import scene
from PIL import Image
from videos import write_scenes

import boxwood
from boxwood.data.groups import group_related
from boxwood.data.phash import phash
from boxwood.data.splits import stratified_folds
from boxwood.errors import OutputError
from boxwood.io.drawing import save_crop
from boxwood.pipeline import sorting

pytestmark = pytest.mark.usefixtures("run")  # for its empty working folder


def contents(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write_day(folder, seed, name="IMG_0001.jpg"):
    Path(folder).mkdir(exist_ok=True)
    if name.endswith(".mp4"):
        write_scenes(Path(folder, name), seed)
    else:
        scene(np.random.default_rng(seed))[0].save(Path(folder, name))


@pytest.mark.parametrize("name", ["IMG_0001.jpg", "a.png", "clip.mp4"])
@pytest.mark.parametrize("output", ["crop", "draw"])
def test_a_namesake_keeps_its_files_and_an_input_replaces_its_own(model, name, output):
    def detect(day, **options):
        boxwood.detect(day, model, **{output: "out"}, **options).finish()
        return contents("out")

    write_day("mon", 1, name)
    write_day("tue", 2, name)
    monday = detect("mon")
    both = detect("tue", force=True)
    assert monday.items() < both.items()
    assert detect("tue").keys() == detect("mon").keys() == both.keys()
    fewer = detect("tue", classes=["bar"])
    assert monday.items() < fewer.items() != both.items()
    shutil.move("mon", "archive")
    assert detect("archive").keys() == fewer.keys()


def test_a_card_with_new_images_adds_crops_and_renews_its_drawings(model):
    for seed in 1, 2:
        write_day("card", seed)
        boxwood.detect("card", model, crop="crops", draw="drawn").finish()
    assert (len(contents("crops")), list(contents("drawn"))) == (4, ["IMG_0001.jpg"])


def test_a_crop_of_unknown_origin_is_kept(model):
    write_day("mon", 1)
    save_crop(Image.new("RGB", (9, 9)), Path("crops/disc/IMG_0001_2.jpg"))
    before = contents("crops")
    for _ in range(2):
        boxwood.detect("mon", model, crop="crops").finish()
        assert before.items() < contents("crops").items()
        assert len(contents("crops")) == 3


def test_crops_are_grouped_by_their_video_or_image(model):
    for name, seed in ("yard.mp4", 3), ("gate.mp4", 2), ("a.png", 4), ("b.png", 5):
        write_day("in", seed, name)
    boxwood.detect("in", model, crop="crops").finish()
    data = boxwood.read_dataset("crops")
    unlike = np.random.default_rng(0).integers(0, 256, (len(data), 32, 32, 3), np.uint8)
    groups = group_related(data, np.stack([phash(rgb) for rgb in unlike]))
    inputs = [sample.path.name.split("_")[0] for sample in data]
    assert len(set(zip(inputs, groups, strict=True))) == len(set(groups)) == 4


def test_the_longer_of_two_videos_stays_in_one_fold():
    groups = np.repeat(np.arange(4), [70, 30, 60, 20])
    folds = stratified_folds(groups // 2, groups, 5, 0, has_videos=True)
    assert len(set(zip(groups, folds, strict=True))) == 4
    assert 0 < (folds == 0).sum() < len(folds) / 2


def put(folder, number, subfolder):
    image = Path("image.png")
    image.write_bytes(b"%09d" % number)
    folder.put("a.png", sorting._digest(image), subfolder, lambda to: shutil.copy(image, to))


def test_sorting_namesakes_reads_each_copy_once(monkeypatch):
    digest, reads = sorting._digest, []
    monkeypatch.setattr(sorting, "_digest", lambda path: reads.append(path) or digest(path))
    for subfolder in "good", "defective":
        folder = sorting.SortedFolder(Path("sorted"))
        for number in range(50):
            put(folder, number, subfolder)
    assert len([path for path in reads if path.parts[0] == "sorted"]) == 50
    assert len(set(contents("sorted/defective").values())) == len(contents("sorted")) == 50


def test_a_copy_that_sorting_did_not_place_is_neither_moved_nor_doubled():
    put(sorting.SortedFolder(Path("sorted")), 1, "good")
    Path("sorted/.boxwood-sorted").write_text('["a.png", "cut sh')
    with pytest.raises(OutputError, match="is now defective"):
        put(sorting.SortedFolder(Path("sorted")), 1, "defective")
    assert list(contents("sorted")) == ["good/a.png"]


@pytest.mark.parametrize("to", ["coco", "voc", "yolo", "cvat", "csv", "mot"])
def test_convert_by_force_never_mixes_two_data_sets(shapes, to):
    data = boxwood.read_dataset(shapes)
    cats = data.rename_classes({"disc": "cat"})
    trucks = data.subset(data.samples[:3]).rename_classes({"disc": "truck"})
    boxwood.convert(cats, "all", to)
    before = contents("all")
    with pytest.raises(OutputError, match="another data set"):
        boxwood.convert(trucks, "all", to, force=True)
    assert contents("all") == before
    boxwood.convert(cats, "all", to, force=True)
    assert contents("all") == before
