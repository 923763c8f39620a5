"""Haar cascades, against OpenCV's `detectMultiScale` and its own cascade files."""

import re
from pathlib import Path

import numpy as np
import pytest
from generated import ground
from PIL import Image, ImageDraw, ImageFilter

import boxwood
from boxwood.errors import ModelError, UsageError
from boxwood.features.haar import HaarFeatures, grey_pyramid
from boxwood.structures.boxes import iou

# One stump: it passes windows of 8 x 8 pixels whose right half is much the brighter.
EDGE = """<?xml version="1.0"?>
<opencv_storage><cascade type_id="opencv-cascade-classifier">
<stageType>BOOST</stageType><featureType>HAAR</featureType><height>8</height><width>8</width>
<stages><_><stageThreshold>0.5</stageThreshold><weakClassifiers><_>
<internalNodes>0 -1 0 1.7</internalNodes><leafValues>-1. 1.</leafValues>
</_></weakClassifiers></_></stages>
<features><_><rects><_>0 0 8 8 -1.</_><_>4 0 4 8 2.</_></rects><tilted>0</tilted></_></features>
</cascade></opencv_storage>
"""


@pytest.fixture
def cv2():
    module = pytest.importorskip("cv2")
    if not hasattr(module, "CascadeClassifier"):
        pytest.skip("OpenCV 5 has no cascades")
    return module


def cascade_file(cv2, name):
    return Path(cv2.data.haarcascades, f"haarcascade_{name}.xml")


def portrait(size):
    """An image with a drawn face, and the face's box."""
    image = ground(np.random.default_rng(0), 240, 200).filter(ImageFilter.GaussianBlur(8))
    draw = ImageDraw.Draw(image)

    def at(x0, y0, x1, y1):
        return 120 + x0 * size, 100 + y0 * size, 120 + x1 * size, 100 + y1 * size

    draw.ellipse(at(-0.44, -0.62, 0.44, 0.3), (50, 35, 30))
    draw.ellipse(at(-0.37, -0.48, 0.37, 0.5), (215, 175, 150))
    for x in -0.17, 0.17:
        draw.ellipse(at(x - 0.12, -0.2, x + 0.12, -0.05), (160, 125, 105))
        draw.ellipse(at(x - 0.11, -0.23, x + 0.11, -0.18), (80, 55, 45))
        draw.ellipse(at(x - 0.07, -0.14, x + 0.07, -0.08), (45, 35, 30))
    draw.ellipse(at(-0.08, 0.09, 0.08, 0.14), (140, 100, 85))
    draw.ellipse(at(-0.15, 0.24, 0.15, 0.3), (125, 70, 65))
    return image.filter(ImageFilter.GaussianBlur(size / 60)), np.array([at(-0.5, -0.5, 0.5, 0.5)])


@pytest.mark.parametrize("name", ["frontalface_default", "frontalface_alt2", "lefteye_2splits"])
def test_the_same_windows_pass_as_in_opencv(cv2, name, tmp_path):
    """Stumps, trees and tilted features. Three stages alone let many windows pass."""
    text = cascade_file(cv2, name).read_text()
    stage_ends = [found.end() for found in re.finditer("</weakClassifiers></_>", text)]
    path = tmp_path / "short.xml"
    path.write_text(text[: stage_ends[2]] + text[stage_ends[-1] :])
    noise = np.random.default_rng(0).integers(256, size=(30, 15), dtype=np.uint8)
    grey = np.array(Image.fromarray(noise).resize((90, 180), Image.Resampling.BICUBIC))
    grey[:40] //= 8  # too flat for OpenCV
    backend, opencv = boxwood.load(path).backend, cv2.CascadeClassifier(str(path))
    [window], [model] = backend.plan.windows, backend.models
    pyramid = grey_pyramid(np.dstack([grey] * 3), (0, 0), range(1))
    positions, _ = model.scan(window, pyramid, range(1))
    ours = {tuple(box[:2]) for box in window.boxes(pyramid, positions).astype(int).tolist()}
    # One window at a time, since OpenCV skips the window after one that its first stage rejects.
    theirs = {
        (x, y)
        for y in range(0, 181 - window.rows, 2)
        for x in range(0, 91 - window.columns, 2)
        if len(opencv.detectMultiScale(grey[y : y + window.rows, x : x + window.columns], 2, 0))
    }
    assert len(theirs) > 20
    assert ours == theirs


def test_a_cascade_file_finds_opencvs_face_and_survives_saving(cv2, tmp_path):
    path, (image, _) = cascade_file(cv2, "frontalface_default"), portrait(90)
    [(x, y, w, h)] = cv2.CascadeClassifier(str(path)).detectMultiScale(np.array(image.convert("L")))
    model = boxwood.load(path)
    found = model.detect(image)
    assert list(found.names) == ["face"]
    assert iou(found.boxes, np.array([[x, y, x + w, y + h]], float))[0, 0] > 0.8
    assert len(boxwood.load(path, neighbours=1000).detect(image)) == 0
    model.save(tmp_path / "saved.boxwood")
    assert (boxwood.load(tmp_path / "saved.boxwood").detect(image).boxes == found.boxes).all()
    with pytest.raises(UsageError, match=r"ends in \.xml"):
        model.save(tmp_path / "saved.xml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_written_cascade_finds_its_edge(tmp_path, encoding):
    (tmp_path / "edge.XML").write_text(EDGE, encoding, newline="\r\n")
    image = np.zeros((8, 60, 3), np.uint8)
    image[:, 40:] = 200
    model = boxwood.load(tmp_path / "edge.XML", neighbours=0)
    assert model.detect(image).boxes.tolist() == [[36, 0, 44, 8]]
    assert len(model.detect(image[:, ::-1])) == 0


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("HAAR", "LBP", "cannot run the featureType 'LBP'"),
        ("opencv-cascade-classifier", "opencv-haar-classifier", "opencv_haartraining"),
        ("featureType", "other", "not an OpenCV cascade"),
        ("</opencv_storage>", "", "cannot be read as XML"),
        ("<opencv_storage>", '<!DOCTYPE a [<!ENTITY b "c">]><opencv_storage>', "Entities"),
        ("4 0 4 8", "5 0 4 8", "outside the window"),
        ("4 0 4 8", "4 -1 4 8", "outside the window"),
        ("<tilted>0", "<tilted>1", "outside the window"),
        ("<width>8", "<width>9000", "9000 x 8"),
        ("0 -1 0 1.7", "0 -1 1 1.7", "feature that does not exist"),
        ("0 -1 0 1.7", "1 -1 0 1.7", "child that does not exist"),
        ("0 -1 0 1.7", "0 -1 0 nan", "internalNodes"),
        ("0 -1 0 1.7", "0 -1 0 1e99", "not finite"),
        ("-1. 1.", "-1.", "leafValues"),
        ("weakClassifiers", "other", "no stages"),
    ],
)
def test_a_bad_cascade_is_refused_with_the_cause(tmp_path, old, new, cause):
    (tmp_path / "bad.xml").write_text(EDGE.replace(old, new))
    with pytest.raises(ModelError, match=rf"bad\.xml: .*{cause}"):
        boxwood.load(tmp_path / "bad.xml")


def test_quantised_features_are_sums_of_pixels_over_contrast():
    rng = np.random.default_rng(0)
    windows = rng.integers(256, size=(50, 12, 16), dtype=np.uint8)
    features = HaarFeatures.random(40, 16, 12, rng)
    values, ranges = features.quantised(windows)
    contrast = windows[:, 1:-1, 1:-1].std(axis=(1, 2)) * 10 * 14
    for n, (low, width) in enumerate(ranges):
        parts = zip(features.rectangles[n], features.weights[n], strict=True)
        sums = sum(k * windows[:, y : y + h, x : x + w].sum((1, 2)) for (x, y, w, h), k in parts)
        expected = np.clip((sums / contrast - low) / width - 0.5, 0, 255)
        np.testing.assert_allclose(values[:, n], expected, atol=0.51)


@pytest.mark.parametrize("size", [36, 110])
def test_the_built_in_model_finds_a_drawn_face(size):
    image, box = portrait(size)
    found = boxwood.load("faces").detect(image)
    assert len(found) == 1
    assert iou(found.boxes, box)[0, 0] > 0.5
