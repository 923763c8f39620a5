"""What is particular to `owl-vit`. The detector contract covers the rest."""

import math
import subprocess
import sys

import numpy as np
import pytest
from generated import CLASSES, TINY_OWL_VIT, scene, train_briefly
from sklearn.linear_model import LogisticRegression

import boxwood
from boxwood.errors import UsageError
from boxwood.io.onnx_file import to_onnx
from boxwood.io.onnx_graph import Graph, GraphBuilder
from boxwood.learning.calibration import logistic
from boxwood.methods.detectors import owl_vit
from boxwood.methods.detectors.owl_vit_head import MIN_SCORE, Head, LabelledPatches, fit_heads
from boxwood.models.zero_shot import Patches
from boxwood.runtime.onnx_sessions import create_session
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Annotations, BoxFlag

WIDTH = 8  # of an embedding


def random_patches(rng, count=40):
    """Patches in a row, whose boxes do not touch."""
    embeddings = rng.normal(size=(count, WIDTH)).astype(np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    boxes = np.float32([[30 * n, 0, 30 * n + 20, 20] for n in range(count)])
    return Patches(boxes, embeddings, np.zeros(count, np.float32), np.full(count, 3, np.float32))


def labelled(patches, scale=1.0):
    """The patches that point one way are objects of class 0."""
    boxes = patches.boxes[patches.embeddings[:, 0] > 0.3]
    boxes = geometry.from_centres(geometry.centres(boxes), scale * geometry.sizes(boxes))
    return LabelledPatches.match("image", patches, Annotations.of(boxes))


def fit(data, **settings):
    return train_briefly(data, "owl-vit", threads=1, start=TINY_OWL_VIT, **settings)


def test_from_a_blank_name_a_query_is_a_logistic_regression():
    view = labelled(random_patches(np.random.default_rng(0), 200))
    (head,) = fit_heads([view], np.zeros((1, WIDTH), np.float32), [10.0])
    features = 3 * view.patches.embeddings
    # Scaled features give scikit-learn's default penalty the weight of 10.
    oracle = LogisticRegression(fit_intercept=False, tol=1e-6)
    oracle.fit(features / math.sqrt(10), features[:, 0] > 0.9)
    assert head.queries == pytest.approx(oracle.coef_ / math.sqrt(10), abs=2e-3)


def test_names_stay_under_an_infinite_penalty_and_for_classes_without_boxes():
    rng = np.random.default_rng(0)
    names = rng.normal(size=(2, WIDTH)).astype(np.float32)
    kept, refined = fit_heads([labelled(random_patches(rng), 1.2)], names, [math.inf, 1.0])
    assert (kept.queries == names).all()
    assert not kept.box_bias.any()
    assert (refined.queries == names).all(axis=1).tolist() == [False, True]


def test_boxes_grow_to_the_size_that_the_user_draws():
    rng = np.random.default_rng(0)
    view = labelled(random_patches(rng, 800), scale=1.3)
    (head,) = fit_heads([view], np.zeros((1, WIDTH), np.float32), [1.0])
    found = head.detections(random_patches(rng), 0.5)
    assert geometry.sizes(found.boxes[np.argsort(-found.scores)[:5]]) == pytest.approx(26, abs=0.7)


def test_ignored_regions_and_second_patches_on_an_object_are_not_negatives():
    patches = random_patches(np.random.default_rng(0), 4)
    patches.boxes[1] = patches.boxes[0] + 1
    flags = [BoxFlag.OBJECT, BoxFlag.REGION]
    truth = Annotations.of([patches.boxes[0], [55, 0, 85, 30]], 0, flags)
    is_positive, is_counted = LabelledPatches.match("image", patches, truth).targets(2)
    assert is_positive.tolist() == [[1, 0], [0, 0], [0, 0], [0, 0]]
    assert is_counted.tolist() == [[1, 1], [0, 1], [0, 0], [1, 1]]


def test_the_graph_detects_what_cross_validation_does():
    rng = np.random.default_rng(0)
    patches = random_patches(rng)
    patches.boxes[:, 2:] += 90  # so that NMS has work
    head = Head(*(np.float32(rng.normal(0, 0.1, size)) for size in ((3, WIDTH), (WIDTH, 4), 4)))
    fields = {name: getattr(patches, name) for name in Patches.__slots__}
    builder = GraphBuilder(Graph(1, 1, 3, [], {}, {}, {}, []), fields)
    outputs = head.append_to(builder, {name: name for name in fields})
    tensors = builder.arrays | {"overlap": np.array(0.5, np.float32)}
    contents = to_onnx(builder.nodes, tensors, {}, dict.fromkeys(outputs.values()))
    boxes, scores, labels = create_session(contents).run(None, {})
    expected = head.detections(patches, 0.5)
    assert 3 < len(expected) < 3 * len(patches.boxes)
    assert scores.min() > MIN_SCORE
    first, second = np.argsort(scores), np.argsort(expected.scores)
    assert labels[first].tolist() == expected.labels[second].tolist()
    assert scores[first] == pytest.approx(logistic(expected.scores[second]), abs=1e-5)
    assert boxes[first] == pytest.approx(expected.boxes[second], abs=1e-2)


@pytest.mark.torch
def test_where_boxes_do_not_help_it_scores_as_the_names_do(shapes, monkeypatch):
    monkeypatch.setattr(owl_vit, "cross_validate", lambda *_: [0.5, 0.505, 0.4, 0.3])
    model, by_name = fit(shapes), boxwood.load(TINY_OWL_VIT, find=CLASSES)
    assert model.card.training["chosen"]["penalty"] is None
    own, expected = (boxwood.evaluate(one, shapes).figures["ap"] for one in (model, by_name))
    assert own == pytest.approx(expected, abs=0.06)
    assert own > 0.4


@pytest.mark.torch
@pytest.mark.parametrize(
    "names", [("class_0", "class_1"), ("bar", "disc"), ("=, " * 60, "螺丝")], ids=str
)
def test_names_that_say_nothing_or_mislead_do_no_harm(shapes, names):
    data = boxwood.read_dataset(shapes).rename_classes(dict(zip(CLASSES, names, strict=True)))
    model = fit(data)
    assert model.classes == names
    assert boxwood.evaluate(model, data).figures["ap50"] > 0.9


def test_descriptions_replace_the_names_that_they_are_given_for():
    queries = owl_vit._queries(["Cap", "glue_tube"], "cap=black cap")
    assert [query.description for query in queries] == ["black cap", "glue tube"]
    with pytest.raises(UsageError, match="does not know lid"):
        owl_vit._queries(["cap"], "lid=black cap")


@pytest.mark.torch
def test_its_file_runs_without_pytorch_and_is_not_continued(shapes, tmp_path):
    path = tmp_path / "model.boxwood"
    fit(shapes, out=path)
    scene(np.random.default_rng(1))[0].save(tmp_path / "scene.png")
    program = (
        "import sys, boxwood; sys.modules['torch'] = None; "
        "print(*sorted(set(boxwood.load(sys.argv[1]).detect(sys.argv[2]).names)))"
    )
    arguments = [sys.executable, "-c", program, path, tmp_path / "scene.png"]
    assert subprocess.check_output(arguments, text=True).split() == sorted(CLASSES)
    with pytest.raises(UsageError, match="continues no model"):
        boxwood.train(shapes, start=path)


@pytest.mark.torch
def test_it_learns_from_tiles(shapes):
    model = fit(shapes, tile=160)
    assert model.settings.tile == 160
    image, _ = scene(np.random.default_rng(1))
    assert len(model.detect(np.tile(image, (1, 3, 1)))) >= 4
