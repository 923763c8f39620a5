import shutil

import numpy as np
import pytest
from generated import QUICK, write_mistakes, write_shapes
from served import wait_until

import boxwood
from boxwood.data.project.records import Box
from boxwood.errors import NotFoundError, UsageError
from boxwood.labelling.project import Edit, open_project
from boxwood.labelling.review import Review
from boxwood.structures.boxes import iou


def audit(review):
    review.start(method="acf", **QUICK["acf"])
    wait_until(lambda: review.status().state != "running")
    return review.status()


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """A closed project with an audit in it, and the mistakes that were planted."""
    folder = tmp_path_factory.mktemp("review")
    planted = write_mistakes(folder / "set")
    with open_project(folder / "set", out=folder / "project") as project:
        assert audit(Review(project)).state == "done"
    return folder, planted


@pytest.fixture
def project(audited, tmp_path):
    with open_project(shutil.copytree(audited[0], tmp_path / "copy") / "project") as project:
        yield project


def test_fixes_restore_the_true_labels(audited, project):
    review = Review(project)
    for suspect in review.status().suspects[:3]:
        review.fix(suspect["id"])
    assert review.status().fixed == 3
    data = boxwood.read_dataset(project.store.folder)
    for file, (_, box) in audited[1].items():
        truth = data.find(file).truth
        assert sorted(truth.labels) == [0, 1]
        assert iou(truth.boxes[truth.labels == 0], np.array([box])) > 0.75


def test_a_suspect_follows_edits_of_its_image_and_is_never_fixed_twice(project):
    review = Review(project)
    for suspect in review.status().suspects[:3]:
        before = project.image(suspect["image"])
        review.fix(suspect["id"])
        with pytest.raises(UsageError, match="has changed since the audit"):
            review.fix(suspect["id"])
        project.save(before.id, Edit(before.revision + 1, before.boxes))
        assert suspect in review.status().suspects


def test_suspects_follow_a_renamed_class_and_a_merged_one(project):
    review, (disc, bar) = Review(project), project.store.classes()
    project.store.rename_class(disc.id, "coin")
    assert [one["fix"]["class"] for one in review.status().suspects[:3]] == ["coin"] * 3
    before = review.status().suspects
    project.store.merge_class(disc.id, bar.id)
    after = review.status()
    assert {one["fix"]["class"] for one in after.suspects} == {"bar"}
    still_wrong = [one["id"] for one in before if one["kind"] != "wrong class"]
    assert ([one["id"] for one in after.suspects], after.fixed) == (still_wrong, 0)


def test_a_dismissed_suspect_stays_out_of_the_next_audit(project):
    review = Review(project)
    first, second, *_ = review.status().suspects
    review.set_dismissed(first["id"], True)
    assert audit(review).suspects[0]["file"] == second["file"]
    with pytest.raises(NotFoundError):
        review.fix(second["id"])
    assert review.status().kept == [first]
    review.set_dismissed(first["id"], False)
    assert (review.status().suspects[0], review.status().kept) == (first, [])


def test_cancelling_keeps_the_queue(project):
    review = Review(project)
    before = review.status()
    review.start(method="acf")
    review.cancel()
    wait_until(lambda: review.status() == before)


def test_a_nudged_box_is_still_loose_and_a_merge_keeps_a_missing_object(tmp_path):
    with open_project(write_shapes(tmp_path / "set", train=1)) as project:
        store, review = project.store, Review(project)

        def label(*corners):
            project.save(1, Edit(project.image(1).revision, (Box(corners, 1),)))
            return [one["kind"] for one in review.status().suspects]

        loose = {"id": 1, "kind": "loose box", "box": (0, 0, 30, 30), "class_id": 1}
        missing = {"id": 2, "kind": "missing object", "box": (40, 40, 60, 60), "class_id": None}
        loose["suggested_box"], missing["suggested_box"] = (0, 0, 20, 20), missing["box"]
        both = {"image": 1, "score": 0.9, "suggested_class_id": 1}
        store.set_value("audit", {"entries": [loose | both, missing | both], "images": 1})
        assert label(0, 0, 21, 20) == ["missing object"]
        assert label(1, 0, 31, 30) == ["loose box", "missing object"]
        store.merge_class(1, 2)
        review.fix(1)
        review.fix(2)
        boxes = [(box.box, box.class_id) for box in project.image(1).boxes]
        assert boxes == [((0, 0, 20, 20), 2), ((40, 40, 60, 60), 2)]
        assert review.status().fixed == 2


def test_too_few_images_are_refused_at_once(tmp_path):
    with open_project(write_shapes(tmp_path / "set", train=3)) as project:
        with pytest.raises(UsageError, match="at least 12 labelled images"):
            Review(project).start()
        assert Review(project).status().state == "idle"
