import numpy as np
import pytest
import scipy.io

import boxwood
from boxwood.errors import ModelError
from boxwood.structures.boxes import iou


def toolbox_file(path, *, colour_space="luv", first_feature=None):
    """One lopsided tree that wants light in cell (row 4, column 2) and dark in (0, 0)."""
    channels = {
        "shrink": 4,
        "pColor": {"enabled": 1, "smooth": 1, "colorSpace": colour_space},
        "pGradMag": {"enabled": 1, "colorChn": 0, "normRad": 5, "normConst": 0.005, "full": 0},
        "pGradHist": {"enabled": 1, "nOrients": 6, "softBin": 0, "useHog": 0},
    }
    pyramid = {"pChns": channels, "nPerOct": 8, "nOctUp": 0, "lambdas": [0, 0.1, 0.1]}
    opts = {
        "pPyramid": pyramid | {"pad": [4, 4], "smooth": 1},
        "modelDs": [24, 12],
        "modelDsPad": [32, 20],
        "stride": 4,
        "cascThr": -1,
        "pBoost": {"discrete": 0},
        "pNms": {"overlap": 0.65, "ovrDnm": "min"},
    }
    trees = {
        "fids": np.array([[first_feature or 2 * 8 + 4, 0, 0, 0, 0]] * 2, np.uint32).T,
        "thrs": np.array([[0.3, 0, 0.05, 0, 0]] * 2).T,
        "child": np.array([[2, 0, 4, 0, 0]] * 2, np.uint32).T,
        "hs": np.array([[0, -2, 0, 3, -2]] * 2, float).T,
    }
    scipy.io.savemat(path, {"detector": {"opts": opts, "clf": trees}})
    return path


def test_a_toolbox_detector_finds_what_its_trees_describe(tmp_path):
    rgb = np.zeros((32, 100, 3), np.uint8)
    rgb[4:28, 60:72] = 255
    model = boxwood.load(toolbox_file(tmp_path / "bars.mat"))
    found = model.detect(rgb)
    assert iou(found.boxes, np.array([[60.0, 4, 72, 28]])).max() > 0.5
    assert set(model.predict_raw(rgb).scores) == {6}
    assert set(boxwood.load(tmp_path / "bars.mat", leaf_offset=0.25).predict_raw(rgb).scores) == {
        6.5
    }
    assert not len(model.detect(np.zeros_like(rgb)))

    model.save(tmp_path / "bars.boxwood")
    assert np.array_equal(boxwood.load(tmp_path / "bars.boxwood").detect(rgb).boxes, found.boxes)


def test_other_channels_and_damaged_files_are_refused(tmp_path):
    with pytest.raises(ModelError, match="colorSpace"):
        boxwood.load(toolbox_file(tmp_path / "grey.mat", colour_space="gray"))
    with pytest.raises(ModelError, match=r"far\.mat"):
        boxwood.load(toolbox_file(tmp_path / "far.mat", first_feature=400))
    (tmp_path / "cut.mat").write_bytes(toolbox_file(tmp_path / "a.mat").read_bytes()[:300])
    with pytest.raises(ModelError, match=r"cut\.mat"):
        boxwood.load(tmp_path / "cut.mat")


def test_no_damaged_byte_gives_more_than_our_own_error(tmp_path):
    content = np.frombuffer(toolbox_file(tmp_path / "a.mat").read_bytes(), np.uint8)
    rng, refused = np.random.default_rng(0), 0
    for place in rng.integers(128, len(content), 300):
        damaged = content.copy()
        damaged[place] ^= rng.integers(1, 256, dtype=np.uint8)
        damaged.tofile(tmp_path / "damaged.mat")
        try:
            boxwood.load(tmp_path / "damaged.mat")
        except ModelError:
            refused += 1
    assert 50 < refused < 300


@pytest.mark.parametrize(("name", "least"), [("AcfInria", 0.80), ("LdcfInria", 0.83)])
def test_the_toolbox_s_detectors_keep_their_accuracy(shared_data, name, least):
    path = shared_data / "oracles" / "reference_acf" / f"{name}Detector.mat"
    model = boxwood.load(path, leaf_offset=0.01)
    assert boxwood.evaluate(model, shared_data / "pennfudan").ap50 >= least
