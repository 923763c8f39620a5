"""In the browser: no label is lost or made wrong by a new class, merge, restart or new file."""

import json
import shutil

import pytest
from PIL import Image
from studio_browser import RED_BOX, address_of, class_ids, corners, expect, image_named
from studios import RestartableStudio

import boxwood
from boxwood.data.project.records import Box
from boxwood.labelling.store import Store

OTHER_BOX, THIRD_BOX = [250, 200, 300, 250], [20, 200, 70, 250]


@pytest.fixture
def folder(photos):
    return photos.with_name("photos-studio")


@pytest.fixture
def studio(cleanup, photos):
    studio = cleanup.enter_context(RestartableStudio(photos))
    for name in "cat", "dog":
        studio.call("POST", "/api/classes", {"name": name})
    return studio


def finish(studio, name, *boxes):
    image, cat = image_named(studio, name), class_ids(studio)["cat"]
    boxes = [{"box": box, "class_id": cat} for box in boxes]
    edit = {"revision": image["revision"], "boxes": boxes, "done": True}
    studio.call("PUT", f"/api/images/{image['id']}", edit)


def labels(folder):
    """Each finished image's boxes as training reads them: the class, and if it is an object."""
    data = boxwood.read_dataset(folder)
    names = [[data.classes[label] for label in sample.truth.labels] for sample in data]
    rows = zip(data, names, strict=True)
    return {s.name: list(zip(names, s.truth.is_object, strict=True)) for s, names in rows}


def test_images_finished_before_a_class_come_back_with_its_proposals(
    start, open_tab, photos, folder
):
    studio = start(photos, "cat")
    for name in "a.png", "b.png":
        finish(studio, name, RED_BOX)
    tab = open_tab(studio, "c.png")
    tab.press("c")
    tab.page.keyboard.type("dog\n")
    expect(tab("#unchecked-notes")).to_contain_text("2 earlier images to check for “dog”")
    ids = class_ids(studio)
    with Store(folder) as store:
        found = [(OTHER_BOX, "dog"), (RED_BOX, "dog"), (THIRD_BOX, "cat")]
        for image in 1, 2:
            store.propose(image, [Box(tuple(box), ids[name], score=0.8) for box, name in found])
    tab.drag(*RED_BOX)
    tab.press("Enter")
    tab.wait_for_image("a.png")
    expect(tab("#image-state")).to_have_text("To check")
    expect(tab("#box-list .item")).to_have_text(["cat", "dogproposed 80%"])
    tab.drag(*THIRD_BOX)  # an edit neither finishes it nor accepts the proposal
    tab.saved()
    cat, dog, no_dog_labels = ("cat", True), ("dog", True), ("dog", False)
    assert labels(folder) == {
        "a.png": [cat, dog, no_dog_labels],
        "b.png": [cat, no_dog_labels],
        "c.png": [dog],
    }
    tab.press("Enter")
    tab.wait_for_image("b.png")
    tab.press("n")  # no dog, and the cat stays
    expect(tab("#label-notice")).to_contain_text("Every image is labelled")
    assert labels(folder) == {"a.png": [cat, dog, dog], "b.png": [cat], "c.png": [dog]}

    tab.press("Control+z")
    tab.wait_for_image("b.png")
    tab.page.get_by_role("button", name="No need").click()
    tab.page.get_by_role("button", name="Yes").click()
    expect(tab("#box-list .item")).to_have_text(["cat"])
    assert labels(folder)["b.png"] == [cat]


def test_two_tabs_unsent_edits_are_both_shown_and_can_both_be_kept(studio, open_tab):
    tabs = open_tab(studio), open_tab(studio)
    studio.stop()
    for tab, box in zip(tabs, (RED_BOX, OTHER_BOX), strict=True):
        tab.drag(*box)
        expect(tab("#save-state")).to_have_text("1 image not saved")
        tab.leave()
        tab.expect_failed_requests("/api/")
    studio.start()
    tab = open_tab(studio, first=None)
    expect(tab("#conflict-versions figure")).to_have_count(2)
    for figure, box in zip(tab("#conflict-versions .box").all(), (RED_BOX, OTHER_BOX), strict=True):
        assert figure.evaluate("path => path.getBBox().x") == pytest.approx(box[0], abs=1)
    tab.page.get_by_role("button", name="Keep both (2 boxes)").click()
    assert corners(tab.saved("a.png")) == [RED_BOX, OTHER_BOX]
    expect(tab("#box-count")).to_have_text("2")
    assert tab.page.evaluate("Object.keys(localStorage).filter(k => k.startsWith('unsaved'))") == []
    tab.expect_failed_requests("409")


def test_an_old_tabs_edit_that_a_new_tab_saved_does_not_come_back(studio, open_tab):
    old = open_tab(studio)
    studio.stop()
    old.drag(*RED_BOX)
    studio.start()
    new = open_tab(studio)
    expect(new("#box-count")).to_have_text("1")
    new.drag(*OTHER_BOX)
    new.saved()
    old.page.goto(address_of(studio))
    expect(old("#box-count")).to_have_text("2")
    assert corners(old.saved()) == [RED_BOX, OTHER_BOX]
    old.expect_failed_requests("/api/")


def test_an_unsent_edit_follows_a_merge_and_outlives_a_deleted_class(studio, open_tab):
    studio.call("POST", "/api/classes", {"name": "bird"})
    tab, ids = open_tab(studio), class_ids(studio)
    tab.drag(*THIRD_BOX)
    tab.saved()
    studio.stop()
    for key, box in ("1", RED_BOX), ("3", OTHER_BOX):
        tab.press("Escape", key)
        tab.drag(*box)
    studio.start()
    studio.call("POST", f"/api/classes/{ids['cat']}/merge", {"into": ids["dog"]})
    studio.call("DELETE", f"/api/classes/{ids['bird']}")
    tab.page.goto(address_of(studio))
    tab.page.get_by_role("button", name="Use this class").click()
    assert [box["class_id"] for box in tab.saved()["boxes"]] == [ids["dog"]] * 3
    tab.expect_failed_requests("/api/")


def test_a_merge_counts_unfinished_images_and_is_no_conflict_for_an_edit_in_hand(tab):
    tab.drag(*RED_BOX)
    tab.press("Shift+C")
    tab.page.get_by_label("Merge cat into").select_option(label="dog")
    expect(tab("#merge-question")).to_contain_text("changes 1 label (1 on unfinished images")
    tab("#merge-no").click()
    tab.press("Escape")
    ids = class_ids(tab.studio)
    tab.page.mouse.move(*tab.on_screen(*OTHER_BOX[:2]))
    tab.page.mouse.down()
    tab.studio.call("POST", f"/api/classes/{ids['cat']}/merge", {"into": ids["dog"]})
    tab.page.mouse.move(*tab.on_screen(*OTHER_BOX[2:]))
    tab.page.mouse.up()
    assert [box["class_id"] for box in tab.saved()["boxes"]] == [ids["dog"]] * 2
    tab.press("Control+z")
    assert [box["class_id"] for box in tab.saved()["boxes"]] == [ids["dog"]]


def test_suspects_outlast_a_nudge_and_a_merge_and_a_kept_one_can_be_reopened(
    start, open_tab, photos, folder
):
    studio = start(photos, "cat", "dog", "lion")
    finish(studio, "a.png", RED_BOX)
    finish(studio, "b.png", RED_BOX)
    ids = class_ids(studio)
    suspect = {"kind": "wrong class", "score": 0.9, "box": RED_BOX, "suggested_box": RED_BOX}
    suspect |= {"class_id": ids["cat"], "suggested_class_id": ids["dog"]}
    with Store(folder) as store:
        entries = [{"id": image, "image": image, **suspect} for image in (1, 2)]
        store.set_value("audit", {"entries": entries, "images": 2, "next_id": 3})
    studio.call("POST", f"/api/classes/{ids['cat']}/merge", {"into": ids["lion"]})
    tab = open_tab(studio, "c.png")
    tab.press("r")
    expect(tab("[data-command=edit-suspect]")).to_be_enabled()
    tab.press("e")
    tab.wait_for_image("a.png")
    tab.drag(150, 100, 150, 100)
    tab.drag(150, 100, 158, 104)
    nudged = corners(tab.saved())
    assert nudged == [[108, 64, 208, 164]]
    tab.press("r")
    expect(tab("#review-tally")).to_have_text("2 suspects · 0 fixed · 0 kept")
    tab.page.get_by_role("button", name="Keep the label").click()
    expect(tab("#review-tally")).to_have_text("1 suspect · 0 fixed · 1 kept")
    tab.page.reload()
    tab("#review-queue").get_by_role("button", name="Kept labels").click()
    expect(tab("#kept-list b")).to_have_text(["a.png"])
    tab.page.get_by_role("button", name="Reopen").click()
    expect(tab("#review-file")).to_have_text("a.png")
    tab.page.get_by_role("button", name="Fix").click()
    expect(tab("#review-tally")).to_have_text("1 suspect · 1 fixed · 0 kept")
    (fixed,) = tab.saved("a.png")["boxes"]
    assert ([fixed["box"]], fixed["class_id"]) == (nudged, ids["dog"])

    studio.call("POST", f"/api/classes/{ids['lion']}/merge", {"into": ids["dog"]})
    expect(tab("#review-notice")).to_contain_text("Nothing left to review")
    assert studio.call("GET", "/api/audit")["fixed"] == 0


def test_a_replaced_photograph_is_left_out_until_the_user_decides(studio, open_tab, photos, folder):
    for name in "abc":
        finish(studio, f"{name}.png", RED_BOX)
    studio.stop()
    for name in "ab":
        Image.new("RGB", (400, 300), "teal").save(photos / f"{name}.png")
    shutil.copyfile(photos / "c.png", photos.parent / "copy.png").replace(photos / "c.png")
    assert list(labels(folder)) == ["c.png"]
    studio.start()
    tab = open_tab(studio, first=None)
    expect(tab("#unchecked-notes")).to_contain_text("2 labelled files have changed")
    tab.page.get_by_role("button", name="Show").click()
    tab.page.get_by_role("button", name="Label it afresh").click()
    expect(tab("#stage img")).to_be_visible()
    assert (tab.saved("a.png")["state"], tab.saved("a.png")["boxes"]) == ("todo", [])
    tab.page.get_by_role("button", name="Skip").click()
    tab.wait_for_image("b.png")
    tab.page.get_by_role("button", name="Keep its labels").click()
    expect(tab("#stage img")).to_be_visible()
    assert list(labels(folder)) == ["b.png", "c.png"]


def test_exported_areas_are_those_of_the_edited_shapes(start, open_tab, photos, folder, tmp_path):
    annotations = [
        {"bbox": [100, 60, 100, 100], "area": 10_000},
        {
            "bbox": [250, 200, 50, 50],
            "area": 1250,
            "segmentation": [[250, 200, 300, 200, 300, 250]],
        },
        {"bbox": [20, 200, 50, 50], "area": 1234},
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": 400, "height": 300}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 1, **one} for one in annotations],
    }
    (photos / "labels.json").write_text(json.dumps(document))
    tab = open_tab(start(photos), "b.png")
    tab.open_from_grid("a.png")
    for corner, to in ((200, 160), (220, 180)), ((300, 250), (350, 280)):
        tab.click(corner[0] - 10, corner[1] - 20)
        tab.drag(*corner, *to)
    tab.saved()
    boxwood.convert(folder, tmp_path / "out", to="coco")
    (file,) = (tmp_path / "out").rglob("*.json")
    areas = [one["area"] for one in json.loads(file.read_text())["annotations"]]
    assert areas == [pytest.approx(120 * 120, rel=0.02), pytest.approx(4000, rel=0.03), 1234]


@pytest.mark.parametrize("key", ["Control+z", "Delete"])
def test_an_image_whose_only_box_is_taken_back_gets_proposals_again(tab, folder, key):
    tab.drag(*RED_BOX)
    assert tab.saved()["state"] == "started"
    tab.press(key)
    expect(tab("#image-state")).to_have_text("To do")
    assert tab.saved()["state"] == "todo"
    with Store(folder) as store:
        assert store.propose(1, [Box(tuple(OTHER_BOX), 1)])
    tab.press("g", "l")
    expect(tab("#box-list .proposed")).to_have_count(1)
    tab.press("x")  # dropping proposals is a decision, so they must not return
    assert tab.saved()["state"] == "started"
