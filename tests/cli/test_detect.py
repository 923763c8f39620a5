import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from boxwood import Detector


@pytest.fixture
def detect(run, shapes, model_file):
    """Runs `detect` on a folder `in`, which holds the four test images."""
    shutil.copytree(shapes / "images/test", "in")
    return lambda *more, **status: run("detect", "in", "--model", model_file, *more, **status)


def files_here():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_with_no_option_it_prints_a_summary(detect):
    lines = detect().stdout.splitlines()
    assert len(lines) == 5
    assert lines[-1] == "Found 8 objects in 4 images: disc (4), bar (4)."


def test_an_unreadable_image_is_named_and_the_rest_are_processed(detect):
    Path("in/1.png").write_bytes(Path("in/1.png").read_bytes()[:200])
    assert "1.png" in detect("--out", "found.jsonl", status=1).stderr
    rows = map(json.loads, Path("found.jsonl").read_text().splitlines())
    assert [Path(row["file_name"]).stem for row in rows] == ["0", "2", "3"]


def test_counts_include_zeros(detect):
    Image.new("RGB", (3, 3)).save("in/tiny.png")
    detect("--counts", "counts.csv")
    header, *rows = csv.reader(Path("counts.csv").read_text("utf-8-sig").splitlines())
    assert header == ["file_name", "disc", "bar"]
    assert [row[1:] for row in rows] == [["1", "1"]] * 4 + [["0", "0"]]


def test_drawings_show_the_images_with_boxes(detect):
    detect("--draw", "drawn")
    for number in range(4):
        with Image.open(f"drawn/{number}.png") as drawn, Image.open(f"in/{number}.png") as plain:
            assert drawn.size == plain.size
            assert drawn.tobytes() != plain.tobytes()


@pytest.mark.parametrize("name", ["found.json", "found.csv", "found.jsonl"])
def test_what_it_writes_scores_as_the_model_does(run, shapes, model_file, name):
    run("detect", shapes / "images", "--model", model_file, "--threshold", 0, "--out", name)
    direct = json.loads(run("eval", shapes, "--model", model_file, "--json").stdout)
    read_back = json.loads(run("eval", shapes, "--predictions", name, "--json").stdout)
    assert direct["ap50"] > 0.9
    for label, row in direct["classes"].items():
        assert read_back["classes"][label]["ap"] == pytest.approx(row["ap"])


@pytest.mark.parametrize(
    "options", ["--draw in", "--out in/0.png", "--out a.csv --counts a.csv", "--out in"]
)
def test_outputs_that_land_on_inputs_or_each_other_are_refused(detect, options):
    before = files_here()
    detect(*options.split(), status=1)
    assert files_here() == before


def test_ctrl_c_leaves_earlier_results_and_no_half_written_file(detect, monkeypatch):
    Path("found.json").write_text("[]")
    before, seen, raw = files_here(), [], Detector.predict_raw

    def interrupted_at_the_third(self, rgb, threshold):
        seen.append(rgb)
        if len(seen) >= 3:
            raise KeyboardInterrupt
        return raw(self, rgb, threshold)

    monkeypatch.setattr(Detector, "predict_raw", interrupted_at_the_third)
    detect("--out", "found.json", "--counts", "counts.csv", status=130)
    assert files_here() == before
