"""The anomaly task from a user's side, on the quickest method."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from defects import plate, write_plates
from generated import QUICK
from PIL import Image
from served import serving
from videos import write_video

import boxwood
from boxwood.errors import DataError, UsageError
from boxwood.labelling.importing import _read_labels
from boxwood.models.anomaly_tiles import choose_size, choose_tile

PATCHCORE = QUICK["patchcore"] | {"threads": 1}


@pytest.fixture(scope="module")
def detector_file(plates, tmp_path_factory):
    out = tmp_path_factory.mktemp("plates") / "plates.boxwood"
    return boxwood.train(plates, out=out, **PATCHCORE).files[0]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_a_bare_folder_trains_and_names_the_bad_images_in_it(tmp_path, rng, caplog):
    write_plates(tmp_path, 40, rng)
    plate(rng, stained=True)[0].save(tmp_path / "stained.png")
    Image.new("RGB", (128, 128)).save(tmp_path / "black.png")
    caplog.set_level("INFO", "boxwood")
    model = boxwood.train(tmp_path, **PATCHCORE)
    assert "42 images are taken to be good" in caplog.text
    assert "stained.png" in caplog.text
    assert {"stained.png", "black.png"} <= set(model.card.validation["suspects"])
    assert model.inspect(plate(rng, stained=True)[0]).verdict == "defective"


def test_too_few_images_are_refused_with_the_number_needed(tmp_path, rng):
    write_plates(tmp_path / "good", 12, rng)
    with pytest.raises(DataError, match="has 12 good images to train on, and 19 are needed"):
        boxwood.train(tmp_path, **PATCHCORE)
    with pytest.raises(DataError, match="and 109 are needed"):
        boxwood.train(tmp_path, "flow", false_positive_rate=0.01, **QUICK["flow"])


def test_good_and_bad_folders_are_classes_unless_the_method_says_otherwise(tmp_path, rng):
    write_plates(tmp_path / "OK", 24, rng)
    write_plates(tmp_path / "bad", 3, rng, stained=True)
    assert boxwood.read_dataset(tmp_path).task == "classify"
    model = boxwood.train(tmp_path, "patchcore", **PATCHCORE)
    assert len(model.train_hashes) == 24
    assert model.card.validation["kinds"]["bad"]["found"] == 3
    assert boxwood.evaluate(model, tmp_path).recall == 1


def test_the_studio_sees_classes_or_no_labels(plates):
    assert _read_labels(plates, {}).task == "classify"
    assert _read_labels(plates / "train", {}) is None


def test_check_lists_mask_problems_and_true_copies_only(plates, tmp_path):
    root = shutil.copytree(plates, tmp_path / "plates")
    masks = root / "ground_truth" / "stain"
    Image.new("L", (64, 64)).save(masks / "000_mask.png")
    (masks / "001_mask.png").rename(masks / "999_mask.png")
    shutil.copy(root / "train/good/000.png", root / "test/good/copy.png")
    assert {(one.kind, Path(one.file).name) for one in boxwood.check(root).problems} == {
        ("mask of another size", "000_mask.png"),
        ("mask without image", "999_mask.png"),
        ("image without mask", "001.png"),
        ("duplicate across splits", "copy.png"),
    }


def test_tiles_keep_a_small_defect_in_a_large_image(tmp_path, rng):
    write_plates(tmp_path / "good", 20, rng, side=400)
    model = boxwood.train(tmp_path, **PATCHCORE)
    image, box = plate(rng, stained=True, side=400, stain=10)
    result = model.inspect(image)
    assert (model.settings.tile, result.verdict) == (256, "defective")
    y, x = np.unravel_index(result.full_heat().argmax(), (400, 400))
    assert max(abs(x - box[0] - 5), abs(y - box[1] - 5)) < 32


@pytest.mark.parametrize(("gain", "reason"), [(0.3, "too dark"), (1.9, "too bright")])
def test_a_badly_exposed_frame_is_unusable(detector_file, rng, gain, reason):
    rgb = (np.asarray(plate(rng)[0]) * gain).clip(0, 255).astype(np.uint8)
    assert boxwood.load(detector_file).inspect(rgb, threshold=1).reason == reason


def test_inspect_writes_sorts_and_draws_and_eval_reads_its_file(run, plates, detector_file):
    outputs = "--out", "found.csv", "--sort", "sorted", "--draw", "drawn"
    for _ in range(2):  # it may replace its own outputs
        run("inspect", plates / "test", "--model", detector_file, *outputs)
    rows = list(csv.DictReader(Path("found.csv").read_text().splitlines()))
    rejected = sum(row["verdict"] == "defective" for row in rows)
    assert len([*Path("sorted/defective").iterdir()]) == rejected >= 8
    assert len([*Path("drawn").rglob("*.*")]) == len(rows) == 18
    of_model, of_file = (
        json.loads(run("eval", plates, *subject, "--json").stdout)
        for subject in [("--model", detector_file), ("--predictions", "found.csv")]
    )
    for key in "auroc", "recall", "false_positive_rate":
        assert of_file[key] == of_model[key]
    Path("other.csv").write_text("file_name,score,verdict\ntest/good/000.png,0.1,pass\n")
    assert "no verdict" in run("eval", plates, "--predictions", "other.csv", status=1).stderr
    assert "false-positive rate" in run("info", detector_file).stdout
    lenient = run("inspect", plates / "test", "--model", detector_file, "--threshold", 1, "--json")
    assert json.loads(lenient.stdout)["counts"] == {"good": 18, "defective": 0}


def test_a_second_threshold_sorts_images_and_frames_again(detector_file, tmp_path, rng):
    plate(rng, stained=True)[0].save(tmp_path / "part.png")
    write_video(tmp_path / "belt.mp4", [np.asarray(plate(rng, stained=True)[0])])
    inputs, folder = [tmp_path / "part.png", tmp_path / "belt.mp4"], tmp_path / "sorted"
    for threshold, verdict in (1, "good"), (0.5, "defective"), (0.5, "defective"), (1, "good"):
        boxwood.inspect(inputs, detector_file, sort=folder, threshold=threshold).finish()
        assert sorted(folder.glob("*/*")) == [
            folder / verdict / name for name in ("belt_frame000000.jpg", "part.png")
        ]


def test_every_part_has_a_row_even_if_it_cannot_be_read(run, detector_file, rng):
    names = ["a.png", "b.png", "c.png", "d.mp4"]
    for name in names:
        Path(name).write_bytes(b"damaged")
    plate(rng, stained=True)[0].save("b.png")
    run("inspect", *names, "--model", detector_file, "--out", "v.csv", "--sort", "s", status=1)
    rows = list(csv.DictReader(Path("v.csv").read_text().splitlines()))
    assert [row["file_name"] for row in rows] == names
    assert [row["reason"] for row in rows] == ["unreadable", "wrong colour", *["unreadable"] * 2]
    assert sorted(path.name for path in Path("s/unusable").iterdir()) == ["a.png", "c.png"]
    run("inspect", "c.png", "--model", detector_file, "--out", "v.csv", status=1)
    assert Path("v.csv").read_text().splitlines()[1:] == ["c.png,unusable,1,unreadable,0,,"]


def test_a_video_without_the_chosen_frames_is_not_unreadable(run, detector_file, rng):
    for name, count in ("short.mp4", 1), ("long.mp4", 2):
        write_video(Path(name), [np.asarray(plate(rng)[0])] * count)
    inputs = "short.mp4", "long.mp4"
    boxwood.inspect(inputs, detector_file, out="v.csv", frames=range(1, 2)).finish()
    rows = csv.DictReader(Path("v.csv").read_text().splitlines())
    assert [row["file_name"] for row in rows] == ["long.mp4"]


def test_a_verdict_on_an_array_draws_itself(detector_file, rng):
    rgb = np.array(plate(rng, stained=True)[0])
    result = boxwood.load(detector_file).inspect(rgb)
    expected = result.draw(rgb)
    rgb[:] = 0
    assert result.draw() == expected


def test_inspects_the_frames_of_a_video(detector_file, tmp_path, rng):
    frames = [np.asarray(plate(rng, stained=True)[0]), np.zeros((128, 128, 3), np.uint8)]
    write_video(tmp_path / "belt.mp4", frames)
    outputs = {"out": tmp_path / "a.jsonl", "sort": tmp_path / "s", "draw": tmp_path / "d"}
    results = list(boxwood.inspect(tmp_path / "belt.mp4", detector_file, **outputs))
    assert [(one.frame, one.verdict) for one in results] == [(0, "defective"), (1, "unusable")]
    assert (tmp_path / "s/unusable/belt_frame000001.jpg").is_file()
    assert (tmp_path / "d/belt.mp4").is_file()
    assert json.loads(outputs["out"].read_text().splitlines()[1])["frame"] == 1


def test_serves_the_line_that_inspect_writes(detector_file, plates):
    model, image = boxwood.load(detector_file, threads=1), plates / "test/stain/000.png"
    with serving(model) as client:
        answer = client.predict(image.read_bytes())
    assert answer[1] == model.inspect(image).to_dict() | {"file_name": None}


def test_runs_without_pytorch(detector_file, plates):
    program = (
        "import sys, boxwood; sys.modules['torch'] = None; "
        "print(boxwood.load(sys.argv[1]).inspect(sys.argv[2]).verdict)"
    )
    command = [sys.executable, "-c", program, detector_file, plates / "test/stain/000.png"]
    assert subprocess.check_output(command, text=True) == "defective\n"


def test_another_command_names_the_right_one(detector_file):
    with pytest.raises(UsageError, match=r"is an anomaly detector\. Use `boxwood inspect`"):
        boxwood.detect("a.png", detector_file)


def test_compare_ranks_without_the_test_images(plates, tmp_path):
    settings = {key: value for key, value in PATCHCORE.items() if key != "patches"}
    result = boxwood.compare(plates, tmp_path, ["patchcore", "flow"], steps=20, **settings)
    assert result.recommended in ("patchcore", "flow")
    assert any("pasted" in note for note in result.notes)
    assert (result.test.images, result.test.score("patchcore")) == (18, 1)


@pytest.mark.parametrize(
    ("longer", "size", "tile"),
    [(256, 256, 0), (640, 256, 0), (1024, 512, 0), (1920, 832, 0), (2400, 256, 512)],
)
def test_the_input_grows_before_images_are_tiled(longer, size, tile):
    assert choose_size(longer, longer // 2, 256, 832) == size
    assert choose_tile(longer, longer // 2, size) == tile


def test_a_missing_part_of_a_large_image_is_found(tmp_path, rng):
    def board(places):
        rgb = rng.normal(120, 3, (700, 700, 3)).astype(np.uint8)
        for x, y in places + rng.integers(-3, 4, places.shape):
            rgb[y : y + 100, x : x + 100] = 30
        return rgb

    places = np.array([(60, 60), (500, 60), (60, 500), (500, 500)])
    for number in range(22):
        Image.fromarray(board(places)).save(tmp_path / f"{number}.bmp")
    settings = {key: value for key, value in QUICK["patchcore"].items() if key != "size"}
    model = boxwood.train(tmp_path, "patchcore", threads=1, **settings)
    result = model.inspect(board(places[:3]))
    assert (model.settings.size, model.settings.tile, result.verdict) == (224, 448, "defective")
    assert (result.defects.boxes[0, :2] > 400).all()


def test_a_model_keeps_what_it_ignores_and_passes_a_drifted_part(tmp_path, rng):
    write_plates(tmp_path / "good", 24, rng)
    model = boxwood.train(tmp_path, out=tmp_path / "m.boxwood", ignore="32,32,64,96", **PATCHCORE)
    model, good = boxwood.load(model.files[0]), np.array(plate(rng)[0])
    ignored, inspected = good.copy(), good.copy()
    ignored[40:88, 38:58] = inspected[40:88, 72:92] = 255, 0, 0
    score = model.inspect(good).score
    assert model.inspect(ignored).score == pytest.approx(score, abs=1e-4)
    assert model.inspect(inspected).verdict == "defective"
    moved = np.pad(good, [(0, 0), (3, 0), (0, 0)], "edge")[:, :128]
    change = (
        model.inspect((0.85 * moved).round().astype(np.uint8)).drift - model.inspect(good).drift
    )
    np.testing.assert_allclose(change[:3], np.log(0.85), atol=0.02)
    np.testing.assert_allclose(change[3:], [3 / 128, 0], atol=1.1 / 128)
