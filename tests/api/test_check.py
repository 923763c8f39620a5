import json
import shutil
from pathlib import Path

from generated import write_shapes
from PIL import Image, ImageOps

import boxwood


def problems_of(findings):
    return sorted((p.kind, Path(p.file).name, p.place) for p in findings.problems)


def test_a_clean_set_is_counted(run, shapes):
    found = json.loads(run("check", shapes, "--json").stdout)
    assert (found["format"], found["images"], found["boxes"]) == ("yolo", 24, 48)
    assert found["classes"] == {"disc": 24, "bar": 24}
    assert found["splits"]["val"] == {"images": 4, "boxes": 8, "classes": {"disc": 4, "bar": 4}}
    assert 36 <= found["sizes"]["bar"]["median"][1] < 52
    assert found["problems"] == []


def test_every_problem_is_reported_in_one_pass(run, tmp_path):
    folder = write_shapes(tmp_path / "set", train=4, val=2)
    images, labels = folder / "images", folder / "labels"
    (folder / "data.yaml").write_text("names: [disc, bar, Disc]")
    rows = ["0 .5 .5 .2 .2", "0 .5 .5 0 .2", "0 1.5 .5 .2 .2", "0 .5 .5 .2 .2", "9 .5 .5 .2 .2"]
    (labels / "train/0.txt").write_text("\n".join([*rows, "2 .5 .5 .2 .2"]))
    (images / "train/1.png").unlink()
    (images / "train/2.png").write_bytes((images / "train/2.png").read_bytes()[:500])
    ImageOps.mirror(Image.open(images / "train/3.png")).save(images / "val/1.png")

    findings = boxwood.check(folder)
    assert problems_of(findings) == [
        ("bad label", "0.txt", "line 5"),
        ("box outside", "0.txt", "line 3"),
        ("class absent from split", "set", "split val"),
        ("duplicate across splits", "1.png", ""),
        ("empty box", "0.txt", "line 2"),
        ("missing picture", "1.txt", ""),
        ("repeated box", "0.txt", "line 4"),
        ("similar classes", "set", ""),
        ("unreadable picture", "2.png", ""),
    ]
    [pair] = findings.duplicates
    assert (pair.sample.name, pair.original.name) == ("images/val/1.png", "images/train/3.png")
    assert "line 4: the box is the same as line 1" in run("check", folder, status=1).stdout


def test_files_in_a_zip_are_named_by_the_zip(run, tmp_path, model_file):
    folder = write_shapes(tmp_path / "set", train=2, val=2)
    images = folder / "images"
    (images / "val/0.png").write_bytes((images / "val/0.png").read_bytes()[:500])
    shutil.copy(images / "train/1.png", images / "val/1.png")
    archive = Path(shutil.make_archive(folder, "zip", folder))

    assert [problem.file for problem in boxwood.check(archive).problems] == [
        str(archive / "images/val/0.png"),
        str(archive / "images/val/1.png"),
    ]
    scored = run("eval", archive, "--model", model_file, status=1)
    assert f"error: {archive / 'images/val/0.png'}: " in scored.stderr


def test_class_folders_are_counted_by_image(tmp_path, shapes):
    for split, name, number in [("train", "a", 0), ("train", "b", 1), ("test", "a", 0)]:
        (place := tmp_path / split / name).mkdir(parents=True)
        shutil.copy(shapes / f"images/train/{number}.png", place)
    findings = boxwood.check(tmp_path)
    assert findings.splits == {"train": {"a": 1, "b": 1}, "test": {"a": 1, "b": 0}}
    assert len(findings.duplicates) == 1


def test_similar_slides_are_not_duplicates(shared_data):
    assert problems_of(boxwood.check(shared_data / "bccd")) == [
        ("duplicate across splits", "BloodImage_00037.jpg", ""),  # 00038 is the same field
        ("empty box", "BloodImage_00338.xml", "object 13"),
        ("empty box", "BloodImage_00343.xml", "object 4"),
    ]


def test_the_aquarium_has_an_empty_box_and_videos_across_splits(shared_data):
    problems = problems_of(boxwood.check(shared_data / "aquarium_yolo"))
    assert {kind for kind, *_ in problems} == {"empty box", "video across splits"}
    assert problems[0][1].startswith("IMG_2570")


def test_three_living_rooms_are_in_both_splits(shared_data):
    pairs = boxwood.check(shared_data / "scene15").duplicates
    numbers = [(pair.sample.path.stem[-2:], pair.original.path.stem[-2:]) for pair in pairs]
    assert numbers == [("03", "28"), ("04", "30"), ("05", "34")]
