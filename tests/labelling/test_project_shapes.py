"""Masks, rotated boxes and key points in a project: from its import to a model's proposals."""

import numpy as np
import pytest
from generated import TINY, outline, write_shapes
from msgspec.structs import replace

import boxwood
from boxwood.catalog import METHODS
from boxwood.data.project.dataset import proposed_boxes
from boxwood.data.project.records import Box, Edit, ImageRecord, Outline
from boxwood.errors import Cancelled, UsageError
from boxwood.labelling import rounds
from boxwood.labelling.exporting import Exporter
from boxwood.labelling.held_out import HeldOutSplit
from boxwood.labelling.project import open_project
from boxwood.labelling.review import _Entry
from boxwood.labelling.rounds import LoopSettings
from boxwood.metrics.suspects import SuspectKind
from boxwood.structures.detections import Detections
from boxwood.tasks import auto

YOLO_LABELS = {
    "rotated_boxes": ("0 0.2 0.4 0.4 0.2 0.5 0.3 0.3 0.5\n", ""),
    "keypoints": (
        "0 0.5 0.5 0.4 0.4 0.4 0.4 2 0.6 0.6 1\n1 0.2 0.2 0.2 0.2 0 0 0 0 0 0\n",
        "kpt_shape: [2, 3]\nflip_idx: [1, 0]\n",
    ),
}


@pytest.mark.parametrize("shape", YOLO_LABELS)
def test_shapes_outlive_an_edit_a_merge_a_restart_and_an_export(tmp_path, shape):
    folder, (rows, more) = write_shapes(tmp_path / "set", train=1), YOLO_LABELS[shape]
    (folder / "labels/train/0.txt").write_text(rows)
    (folder / "data.yaml").write_text((folder / "data.yaml").read_text() + more)
    given = boxwood.read_dataset(folder)
    assert given.shape_counts() == {shape: 1}
    with open_project(folder) as project:
        project.save(1, Edit(0, project.image(1).boxes, done=True))
        project.store.merge_class(1, 2)
    with open_project(folder) as project:
        exporter = Exporter(project.store)
        exports = [exporter.file(exporter.export("yolo").file_name), project.store.folder]
    for data in map(boxwood.read_dataset, exports):
        kept, expected = (getattr(one.samples[0].truth, shape) for one in (data, given))
        assert (kept, data.skeleton) == (pytest.approx(expected, abs=0.01), given.skeleton)


def test_shapes_that_do_not_suit_the_project_are_refused(tmp_path):
    with open_project(write_shapes(tmp_path / "set", train=1)) as project:
        for shape, cause in [
            ({"keypoints": ((1, 1, 1),)}, "has 1 key point, and this project's objects have 0"),
            ({"rotated_box": (5, 5, -4, 2, 0)}, "negative side"),
        ]:
            with pytest.raises(UsageError, match=cause):
                project.save(1, Edit(0, (Box((0, 0, 9, 9), 1, **shape),)))


def test_the_fix_of_a_loose_box_takes_its_shapes_along():
    loose, tight = (10, 10, 50, 30), (20, 10, 40, 20)
    label = Box(loose, 1, rotated_box=(30, 20, 40, 8, 20), keypoints=((14, 14, 1), (50, 30, 0.5)))
    suspect = _Entry(1, 1, SuspectKind.LOOSE, 0.9, loose, 1, 1, tight)
    (fixed,) = suspect.fix(ImageRecord(1, "a.png", boxes=(label,))).boxes
    assert (fixed.box, fixed.keypoints) == (tight, ((22, 12, 1), (40, 20, 0.5)))
    assert fixed.rotated_box == pytest.approx((30, 15, 20, 4, 20))


def test_a_proposal_has_no_empty_mask_and_only_the_key_points_that_the_model_is_sure_of():
    outputs = {
        "boxes": np.array([[0, 0, 2, 4], [2, 0, 4, 4]]),
        "scores": np.array([0.9, 0.8]),
        "labels": np.array([0, 0]),
        "masks": np.array([[[1.0]], [[0.0]]]),
        "rotated_boxes": np.array([[1, 2, 4, 1, 80], [3, 2, 4, 1, -70]]),
        "keypoints": np.array([[[1, 1, 0.6], [1, 3, 0.4]], [[3, 1, 0.1], [3, 3, 0.2]]]),
    }
    first, second = proposed_boxes(Detections.from_network(outputs, (4, 4)), [7])
    assert (first.outline.runs, second.outline) == ((0, 8, 8), None)
    assert (first.keypoints, second.keypoints) == (((1, 1, 1), (0, 0, 0)), None)
    assert (first.origin, second.rotated_box) == ("proposed", (3, 2, 4, 1, -70))


def outline_objects(project, image_ids):
    for image in map(project.image, image_ids):
        rings = (outline(box.class_id - 1, box.box).ravel().tolist() for box in image.boxes)
        pairs = zip(image.boxes, rings, strict=True)
        boxes = (replace(box, outline=Outline(box.box, (tuple(ring),))) for box, ring in pairs)
        project.save(image.id, Edit(image.revision, tuple(boxes)))


@pytest.mark.torch
def test_outlines_turn_a_model_of_boxes_into_one_of_masks_unless_they_are_stray(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(rounds, "check_learnt", lambda *_: None)  # it trains for a few steps
    settings = LoopSettings(method="anchor-free", steps=1, settings=TINY, threads=1)
    with open_project(write_shapes(tmp_path / "set", train=6, val=2)) as project:
        folder, split, done, has_masks = project.store.folder, HeldOutSplit(), None, []
        for outlined in [1], range(1, 9):
            outline_objects(project, outlined)
            done, split = rounds.train_round(folder, split, done, settings)
            (proposal,) = rounds.propose_images(folder, done, [project.store.path(1)], 1)
            has_masks.append(proposal.found.masks is not None)
    assert has_masks == [False, True]


@pytest.mark.torch
def test_a_method_that_learns_only_boxes_is_not_taken_for_outlines(tmp_path, monkeypatch):
    def train_fast_model(splits, default, context, unlabelled, winner):
        may_compare = auto.will_compare(METHODS["anchor-free"], splits.train, context)
        seen.append((winner, may_compare, tuple(splits.train.shape_counts())))
        raise Cancelled

    seen = []
    monkeypatch.setattr(rounds, "train_fast_model", train_fast_model)
    monkeypatch.setattr(rounds, "needs_download", lambda: False)
    monkeypatch.setattr(auto, "is_installed", lambda _: True)
    with open_project(write_shapes(tmp_path / "set", train=6, val=2)) as project:
        for outlined in [1], range(1, 9):
            outline_objects(project, outlined)
            arguments = HeldOutSplit(), 1, 5.0, LoopSettings(threads=1), "owl-vit"
            with pytest.raises(Cancelled):
                rounds.train_final(project.store.folder, *arguments)
    assert seen == [("owl-vit", True, ()), (None, False, ("masks",))]
