"""What is particular to the R-CNN family."""

import json

import numpy as np
import pytest
from generated import QUICK, TINY, ground, scene, tiled

import boxwood
from boxwood.errors import DataError
from boxwood.learning.linear import HardNegativeSvm


@pytest.fixture(scope="module")
def masker(outlined, tmp_path_factory):
    path = tmp_path_factory.mktemp("masks") / "model.boxwood"
    boxwood.train(outlined, "mask-rcnn", threads=1, **QUICK["mask-rcnn"]).save(path)
    return path


@pytest.mark.parametrize("tile", [False, True])
def test_masks_lie_on_their_objects_in_tiles_too(masker, tile):
    image, _ = scene(np.random.default_rng(1))
    if tile:
        large = ground(np.random.default_rng(0), 900, 600)
        large.paste(image, (690, 470))
        image = large
    found = (tiled if tile else boxwood.load)(masker).detect(image)
    for label, channel in (0, 0), (1, 2):
        painted = np.asarray(image)[..., channel] == 255
        mask = np.asarray(found[found.labels == label].masks[0])
        assert (mask & painted).sum() > 0.7 * (mask | painted).sum()


@pytest.mark.parametrize("name", ["found.json", "found.jsonl"])
def test_written_masks_score_as_the_model_does(run, masker, outlined, name):
    run("detect", outlined / "images" / "test", "--model", masker, "--out", name, "--threshold", 0)
    direct, read = (
        json.loads(run("eval", outlined, *source, "--json").stdout)["mask_ap"]
        for source in (["--model", masker], ["--predictions", name])
    )
    assert read == pytest.approx(direct)
    assert direct > 0.5


def test_too_few_proposals_do_not_cut_a_count_unnoticed(masker, caplog):
    boxwood.load(masker, proposals=2).detect(scene(np.random.default_rng(1))[0])
    assert "--set proposals=N" in caplog.text


def test_data_without_masks_names_a_method_that_fits(shapes):
    with pytest.raises(DataError, match="--method faster-rcnn"):
        boxwood.train(shapes, "mask-rcnn", **TINY)


@pytest.mark.parametrize(
    ("method", "change"), [("faster-rcnn", {"fpn": False}), ("rcnn", {"backbone_rate": 0})]
)
def test_the_papers_other_forms_learn_too(shapes, method, change):
    model = boxwood.train(shapes, method, threads=1, **QUICK[method] | change)
    assert boxwood.evaluate(model, shapes).ap50 > 0.8


def test_mining_keeps_the_rare_hard_negatives():
    rng, svm = np.random.default_rng(0), HardNegativeSvm(0, svm_count=100)
    positive, easy, hard = (2, 2), (-4, -4), (2, -1)
    for _ in range(40):
        negatives = np.vstack([rng.normal(easy, 0.3, (100, 2)), rng.normal(hard, 0.3, (2, 2))])
        svm.add(rng.normal(positive, 0.3, (3, 2)), negatives)
    weights, bias = svm.fit()
    assert np.sign(np.array([positive, easy, hard]) @ weights + bias).tolist() == [1, -1, -1]
