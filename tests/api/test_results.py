"""Results and inputs in Python, as a new user would try them."""

import io
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from generated import rows_of, scene
from PIL import Image
from videos import write_scenes

import boxwood
from boxwood.errors import MissingExtraError, PictureError, UsageError
from boxwood.io import kept_image
from boxwood.structures.boxes import iou


@pytest.fixture
def image_file(tmp_path):
    scene(np.random.default_rng(1))[0].save(tmp_path / "scene.png")
    return tmp_path / "scene.png"


def test_a_result_iterates_over_named_detections(model, image_file):
    disc, bar = scene(np.random.default_rng(1))[1]
    found = model.detect(image_file)
    boxes = {detection.name: detection.box for detection in found}
    assert (
        iou(np.array([boxes["disc"], boxes["bar"]]), np.array([disc, bar])).diagonal().min() > 0.6
    )
    assert found[0].score == found.scores[0] >= found[-1].score
    assert found[found.labels == 0].names == ["disc"]
    assert found[:1].source == str(image_file)


def test_results_and_data_sets_print_briefly(model, image_file, shapes):
    assert "disc (1)" in repr(model.detect(image_file))
    assert repr(model.detect(np.zeros((9, 9), np.uint8))) == "<DetectionResult: nothing>"
    data = boxwood.read_dataset(shapes)
    *_, images, classes, splits = repr(data).split("; ")
    assert (images, classes) == ("24 images", "classes disc, bar")
    assert all(split in splits for split in ("train (16)", "val (4)", "test (4)"))
    assert repr(data.samples[0]).endswith("160 x 96; 2 boxes>")


def test_a_result_draws_and_crops_its_own_file_or_the_image_given(model, image_file):
    found, rgb = model.detect(image_file), np.array(Image.open(image_file))
    assert found.draw() == found.draw(rgb) == found.draw(rgb[..., ::-1].copy(), bgr=True)
    assert (np.array(found.draw()) != rgb).any()
    centres = {
        name: crop.getpixel((crop.width // 2, crop.height // 2))
        for name, crop in zip(found.names, found.crop(), strict=True)
    }
    assert centres == {"disc": (255, 0, 0), "bar": (0, 0, 255)}
    with pytest.raises(UsageError, match="Pass the image"):
        model.detect(rgb, keep_image=False).draw()


def test_a_result_draws_an_image_in_memory_as_it_was(model, image_file):
    expected, rgb = model.detect(image_file), np.array(Image.open(image_file))
    bgr, pillow = rgb[..., ::-1].copy(), Image.fromarray(rgb)
    given = rgb, pillow, image_file.read_bytes(), io.BytesIO(image_file.read_bytes())
    results = [*map(model.detect, given), *model.detect_many([bgr], bgr=True)]
    rgb[:], bgr[:] = 0, 0  # as a camera's loop reuses its buffer
    pillow.paste(0, (0, 0, *pillow.size))
    for found in results:
        assert (found.draw(), found[:1].crop()) == (expected.draw(), expected[:1].crop())
    assert len(pickle.dumps(results[0])) < 5000


def test_collected_results_hold_bounded_memory_and_draw_no_other_image(
    model, image_file, monkeypatch
):
    expected = model.detect(image_file).draw()
    held, changed, dropped, *others = (np.array(Image.open(image_file)) for _ in range(5))
    monkeypatch.setattr(kept_image, "MAX_KEPT_BYTES", 2 * held.nbytes)
    results = [model.detect(rgb) for rgb in (held, changed, dropped, *others)]
    changed[0, 0] += 1
    del dropped, others
    assert [results[row].draw() for row in (0, 3, 4)] == [expected] * 3
    for released in results[1:3]:
        with pytest.raises(UsageError, match="Pass the image"):
            released.draw()


def test_functions_take_a_model_by_its_path_or_name(model, model_file, shapes, tmp_path):
    expected = boxwood.evaluate(model, shapes).as_dict()
    for path in str(model_file), shutil.copy(model_file, tmp_path / "no-suffix"):
        assert boxwood.evaluate(path, shapes).as_dict() == expected
    with pytest.raises(UsageError, match="cannot be exported"):
        boxwood.export("people", tmp_path / "people.onnx")


def test_a_notebook_shows_the_drawing_and_names_as_text(image_file):
    found = boxwood.DetectionResult([(1, 2, 30, 40)], [0.5], [0], None, ("<b>",), str(image_file))
    assert "data:image/jpeg" in found._repr_html_()
    assert "<b>" not in found._repr_html_()


def test_a_result_becomes_dictionaries_and_a_table():
    found = boxwood.DetectionResult([(1, 2, 30, 40)], [0.5], [1], None, ("a", "b"), "x.jpg")
    row = {"file_name": "x.jpg", "class": "b", "score": 0.5}
    assert found.to_dicts() == [row | {"box": [1, 2, 30, 40]}]
    corners = {"x0": 1, "y0": 2, "x1": 30, "y1": 40, "frame": None, "time": None}
    assert found.to_pandas().to_dict("records") == [row | corners]
    assert list(found[:0].to_pandas()) == list(row | corners)


def test_a_result_becomes_supervisions_detections(monkeypatch):
    found = boxwood.DetectionResult([(1, 2, 30, 40)], [0.5], [1], None, ("a", "b"))
    converted = found.to_supervision()
    assert converted.xyxy.tolist() == [[1, 2, 30, 40]]
    assert (converted.class_id[0], converted.data["class_name"][0]) == (1, "b")
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(MissingExtraError, match="pip install supervision"):
        found.to_supervision()


def test_an_image_may_be_bytes_or_a_file_object(model, image_file):
    expected, contents = rows_of(model.detect(image_file)), image_file.read_bytes()
    with image_file.open("rb") as file:
        for image in contents, bytearray(contents), io.BytesIO(contents), file:
            assert rows_of(model.detect(image)) == expected
    with pytest.raises(PictureError, match="bytes"):
        model.detect(b"not an image")
    with image_file.open() as text, pytest.raises(PictureError, match='"rb"'):
        model.detect(text)


def test_detect_many_takes_a_folder_a_pattern_or_a_video(model, shapes, tmp_path):
    files = sorted((shapes / "images/test").iterdir())
    expected = [rows_of(found) for found in model.detect_many(files)]
    for inputs in shapes / "images/test", f"{shapes}/images/test/*.png":
        results = list(model.detect_many(inputs, bgr=True))  # files know their own order
        assert [Path(found.source) for found in results] == files
        assert [rows_of(found) for found in results] == expected
    write_scenes(tmp_path / "clip.mp4", 3)
    assert [found.frame for found in model.detect_many(tmp_path / "clip.mp4")] == [0, 1, 2]
    with pytest.raises(UsageError, match="one image"):
        model.detect_many(np.zeros((20, 20, 3), np.uint8))


def test_the_manuals_types_for_scoring_import_from_results():
    from boxwood.metrics import match
    from boxwood.results import Detections, Truth

    found = Detections([(12, 10, 50, 90)], scores=[0.9], labels=[0])
    matches = match([Truth.of([(10, 10, 50, 90)], labels=0)], [found], n_classes=1, iou=0.5)
    assert (matches.pictures.tolist(), matches.truth_rows.tolist()) == ([0], [0])
    assert [detection.name for detection in found] == ["0"]


def test_every_public_name_imports():
    assert all(getattr(boxwood, name) for name in boxwood.__all__)


def test_comparing_the_list_of_names_selects_no_row_by_accident(model, image_file):
    found = model.detect(image_file)
    assert found[np.isin(found.names, "bar")].names == ["bar"]
    with pytest.raises(TypeError, match="isin"):
        found[found.names == "bar"]


def test_a_run_skips_failures_and_counts_the_rest(model, image_file, tmp_path):
    (tmp_path / "broken.png").write_text("not an image")
    run = boxwood.detect(tmp_path, model, out=tmp_path / "found.csv").finish()
    assert (run.images, run.counts) == (1, {"disc": 1, "bar": 1})
    assert [Path(failure.source).name for failure in run.failures] == ["broken.png"]
    assert run.written == [tmp_path / "found.csv"]


@pytest.mark.parametrize("pixels", [b"\x89PNG", np.zeros((9, 9, 3), np.uint8), [np.zeros((9, 9))]])
def test_a_run_refuses_images_in_memory(model, pixels):
    with pytest.raises(UsageError, match="must be paths"):
        boxwood.detect(pixels, model).finish()
