"""The studio's page in Chromium, against the real server. Any console error fails a test."""

import pytest
import tiny_sam
from generated import write_portraits
from PIL import Image
from studio_browser import MARKUP, RED_BOX, WIDTH, address_of, class_ids, corners, expect

import boxwood
from boxwood.data.project.records import Box
from boxwood.labelling.store import Store


@pytest.mark.firefox
def test_a_new_user_names_a_class_and_labels_every_image(start, open_tab, photos):
    tab = open_tab(start(photos), first=None)
    expect(tab("#setup-classes")).to_be_focused()
    assert "token" not in tab.page.url
    tab.page.keyboard.type("square\n")
    expect(tab("#stage img")).to_be_visible()
    tab.drag(*RED_BOX)
    tab.press("Enter")
    tab.wait_for_image("b.png")
    tab.press("Enter")
    expect(tab("#toast")).to_contain_text("Press N if there is nothing")
    tab.press("ArrowRight")
    tab.wait_for_image("c.png")
    tab.press("n")
    tab.wait_for_image("b.png")  # the skipped one comes round again
    tab.page.get_by_role("button", name="Nothing here").click()
    expect(tab("#label-notice")).to_contain_text("Every image is labelled")
    assert corners(tab.saved("a.png")) == [RED_BOX]
    assert [tab.saved(f"{name}.png")["state"] for name in "abc"] == ["done"] * 3

    tab.press("Control+z")
    tab.wait_for_image("b.png")
    assert tab.saved()["state"] == "todo"
    tab.press("?")
    expect(tab("#key-list")).to_contain_text("Accept and go on")


@pytest.mark.firefox
def test_boxes_are_drawn_moved_resized_reclassified_and_undone(tab):
    tab.drag(200, 160, 100, 60)
    tab.drag(150, 100, 170, 110)
    assert corners(tab.saved()) == [[120, 70, 220, 170]]
    tab.drag(220, 170, 405, 200)
    assert corners(tab.saved()) == [[120, 70, WIDTH, 200]]
    tab.press("2", "Shift+ArrowDown", "Shift+ArrowDown", "Shift+ArrowDown", "i")
    tab.drag(10, 10, 60, 40)
    dog, region = tab.saved()["boxes"]
    assert (dog["class_id"], dog["origin"]) == (class_ids(tab.studio)["dog"], "drawn")
    assert dog["box"][1] == pytest.approx(73, abs=1)
    assert (region["kind"], region["class_id"]) == ("region", None)

    tab.click(300, 100)
    tab.press("Delete")
    assert tab.saved()["boxes"] == [region]
    tab.press("Control+z")
    assert tab.saved()["boxes"] == [dog, region]
    tab.press(*["Control+z"] * 20)
    assert tab.saved()["boxes"] == []
    tab.press("Control+Shift+z")
    assert corners(tab.saved()) == [RED_BOX]


@pytest.mark.firefox
def test_a_large_image_is_zoomed_at_the_pointer_and_labelled_in_its_own_pixels(
    start, open_tab, tmp_path
):
    (tmp_path / "large").mkdir()
    Image.new("RGB", (4000, 1000), "grey").save(tmp_path / "large" / "a.jpg")
    tab = open_tab(start(tmp_path / "large", "cat"), "a.jpg", image_width=4000)
    anchor = tab.on_screen(3000, 500)
    tab.page.mouse.move(*anchor)
    tab.page.mouse.wheel(0, -1000)
    expect(tab("#stage img")).to_have_js_property("naturalWidth", 4000)
    assert tab.on_screen(3000, 500) == pytest.approx(anchor, abs=8)
    tab.page.keyboard.down("Space")
    before = tab.on_screen(2900, 450)
    tab.drag(3000, 500, 2900, 450)
    tab.page.keyboard.up("Space")
    assert tab.on_screen(3000, 500) == pytest.approx(before, abs=1)
    tab.drag(3000, 500, 3020, 530)
    assert corners(tab.saved()) == [[3000, 500, 3020, 530]]


def test_proposals_stay_proposals_until_a_person_accepts_them(start, open_tab, photos):
    studio = start(photos, "cat")
    cat = class_ids(studio)["cat"]
    store = Store(photos.with_name("photos-studio"))
    proposals = [Box((x, 60, x + 80, 160), cat, score=0.75) for x in (10, 110, 210)]
    store.propose(store.id_of("a.png"), proposals)
    store.close()
    tab = open_tab(studio)
    expect(tab("#box-list .proposed")).to_have_text(["catproposed 75%"] * 3)
    tab.drag(90, 160, 95, 180)  # a proposal's corner needs no click first
    tab.press("ArrowDown", "Delete")
    assert [box["origin"] for box in tab.saved()["boxes"]] == ["drawn", "proposed"]
    tab.press("Enter")
    image = tab.saved("a.png")
    assert [box["origin"] for box in image["boxes"]] == ["drawn", "accepted"]
    assert corners(image) == [[10, 60, 95, 180], [210, 60, 290, 160]]


def test_classes_are_added_renamed_and_merged_and_their_names_stay_text(tab):
    tab.drag(*RED_BOX)
    tab.click(150, 100)
    tab.press("c")
    tab.page.keyboard.insert_text(MARKUP)
    tab.press("Enter")
    expect(tab("#box-list .name")).to_have_text([MARKUP])
    tab.press("Shift+C")
    tab.page.get_by_label("Name of dog").fill("wolf")
    tab.press("Enter")
    expect(tab("#class-list .name")).to_have_text(["cat", "wolf", MARKUP])
    tab("#classes-table select").last.select_option(label="wolf")
    expect(tab("#merge-question")).to_contain_text(MARKUP)
    tab("#merge-yes").click()
    expect(tab("#box-list .name")).to_have_text(["wolf"])
    tab.press("Escape")
    tab.drag(250, 200, 300, 250)  # the merge was no conflict
    ids = class_ids(tab.studio)
    assert [box["class_id"] for box in tab.saved()["boxes"]] == [ids["wolf"]] * 2


def test_whole_images_are_classified_with_one_key_each(start, open_tab, photos):
    tab = open_tab(start(photos), first=None)
    tab.page.get_by_text("Classify images").click()
    tab("#setup-classes").fill("good, bad")
    tab.press("Enter")
    expect(tab("#stage img")).to_be_visible()
    for key, following in [("2", "b.png"), ("1", "c.png")]:
        tab.press(key)
        tab.wait_for_image(following)
    ids = class_ids(tab.studio)
    assert [tab.saved(f"{name}.png")["class_id"] for name in "ab"] == [ids["bad"], ids["good"]]
    tab.press("g")
    tab("#grid-class").select_option(label="bad")
    expect(tab(".cell .caption .name")).to_have_text(["a.png"])


def test_edits_made_offline_are_shown_as_unsaved_and_survive_a_reload(tab):
    def refuse_edits(route):
        route.abort() if route.request.method == "PUT" else route.fallback()

    tab.page.route("**/api/images/*", refuse_edits)
    tab.drag(*RED_BOX)
    tab.press("Enter")
    tab.wait_for_image("b.png")
    tab.drag(10, 10, 50, 50)
    expect(tab("#save-state")).to_have_text("2 images not saved")
    expect(tab("#banner")).to_contain_text("Your edits are kept")

    warnings = []
    tab.page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.accept()))
    tab.page.reload()
    expect(tab("#save-state")).to_have_text("2 images not saved")
    tab.page.unroute("**/api/images/*")
    assert (corners(tab.saved("a.png")), tab.saved("a.png")["state"]) == ([RED_BOX], "done")
    assert corners(tab.saved("b.png")) == [[10, 10, 50, 50]]
    assert warnings == ["beforeunload"]
    tab.expect_failed_requests("ERR_FAILED")


def test_an_edit_whose_answer_was_lost_is_not_a_conflict(tab):
    lost = []

    def lose_the_answer(route):
        if route.request.method != "PUT" or lost:
            return route.fallback()
        lost.append(route.fetch())
        return route.abort()

    tab.page.route("**/api/images/*", lose_the_answer)
    tab.drag(*RED_BOX)
    tab.drag(250, 200, 300, 250)
    assert corners(tab.saved()) == [RED_BOX, [250, 200, 300, 250]]
    tab.expect_failed_requests("/api/images/")


@pytest.mark.firefox
def test_the_user_settles_a_conflict_between_two_tabs(tab):
    def edit_elsewhere_during_a_drag(box):
        tab.page.mouse.move(*tab.on_screen(250, 200))
        tab.page.mouse.down()
        image = tab.saved()
        edit = {"revision": image["revision"], "boxes": [{"box": box, "class_id": cat}]}
        tab.studio.call("PUT", f"/api/images/{image['id']}", edit)
        tab.page.mouse.move(*tab.on_screen(300, 250))
        tab.page.mouse.up()
        expect(tab("#save-state")).to_have_text("Conflict")

    cat = class_ids(tab.studio)["cat"]
    edit_elsewhere_during_a_drag(RED_BOX)
    tab.press("Enter", "Escape")  # neither answers the question
    tab.page.get_by_role("button", name="Use the other").click()
    assert corners(tab.saved()) == [RED_BOX]
    expect(tab("#workspace [data-command=undo]")).to_be_disabled()

    edit_elsewhere_during_a_drag([1, 1, 9, 9])
    tab.page.get_by_role("button", name="Keep mine").click()
    assert corners(tab.saved()) == [RED_BOX, [250, 200, 300, 250]]
    tab.expect_failed_requests("409")


@pytest.mark.firefox
def test_a_click_outlines_an_object_and_offers_other_outlines(cleanup, start, open_tab, photos):
    cleanup.enter_context(tiny_sam.flood_fill())
    tab = open_tab(start(photos, "cat"))
    tab.press("o")
    tab.click(150, 100)  # perhaps before the image is encoded
    expect(tab("#outline-summary")).to_contain_text("Outline 1 of 2")
    tab.press("ArrowDown", "Enter")
    tab.drag(90, 50, 215, 175)
    expect(tab("#outline-summary")).to_contain_text("Outline 1 of")
    tab.press("Enter")
    image = tab.saved()
    assert corners(image) == [[94, 54, 206, 166], RED_BOX]
    assert all(box["outline"]["polygons"] for box in image["boxes"])


def test_the_grid_holds_only_the_rows_in_view_and_marks_a_broken_image(start, open_tab, photos):
    for number in range(1000):
        (photos / f"d{number:04}.png").hardlink_to(photos / "a.png")
    studio = start(photos, "cat")
    (photos / "b.png").write_bytes(b"no longer an image")
    tab = open_tab(studio)
    tab.press("n")
    tab.wait_for_image("c.png")
    tab.press("g")
    expect(tab("#grid-total")).to_have_text("1,003 images")
    expect(tab(".cell .tag[data-state=problem]")).to_have_count(1)
    tab("#grid-scroller").hover()
    tab.page.mouse.wheel(0, 100_000)
    expect(tab.page.get_by_title("d0999.png")).to_be_in_viewport()
    assert tab(".cell").count() < 50

    tab("#grid-states").get_by_text("Unreadable").click()
    expect(tab(".cell .name")).to_have_text(["b.png"])
    tab.press("Enter")
    expect(tab("#label-notice")).to_contain_text("This image cannot be read")


def test_a_page_without_the_token_says_what_to_do(start, open_tab, photos):
    studio = start(photos, "cat")
    tab = open_tab(studio, first=None, has_token=False)
    expect(tab("#start-notice")).to_contain_text("no valid token")
    tab.page.goto(address_of(studio))
    tab.wait_for_image("a.png")
    tab.expect_failed_requests("401")


def test_a_model_is_trained_cancelled_charted_and_downloaded(start, open_tab, tmp_path):
    parts = write_portraits(tmp_path / "parts", stripes=12, target=12)
    tab = open_tab(start(parts, method="svm", niceness=0), first=None)
    expect(tab("#label-notice")).to_contain_text("Every image is labelled")
    tab.page.get_by_role("button", name="Train the final model").click()
    tab.page.get_by_role("button", name="Train now").click()
    tab.page.get_by_role("button", name="Cancel").click()
    expect(tab("#model-screen .tag")).to_have_text("Paused")
    tab.press("t")
    expect(tab("#chart circle")).to_have_count(1, timeout=60_000)
    score = tab.studio.call("GET", "/api/loop")["curve"][0]["score"]
    expect(tab("#chart .value")).to_have_text(f"{score:.2f}")

    tab("#train-final").click()
    expect(tab("#final-name")).to_have_text("parts.boxwood", timeout=60_000)
    with tab.page.expect_download() as download:
        tab.press("Shift+D")
    download.value.save_as(tmp_path / "got.boxwood")
    assert list(boxwood.load(tmp_path / "got.boxwood").classes) == ["stripes", "target"]
    with tab.page.context.expect_page() as report:
        tab("#final-report").click()
    expect(report.value.locator("body")).to_contain_text("stripes")
    report.value.close()


def test_a_misfiled_image_is_kept_or_fixed_with_one_key(start, open_tab, tmp_path):
    parts = write_portraits(tmp_path / "parts", stripes=20, target=20)
    (parts / "target" / "7.png").rename(parts / "stripes" / "misfiled.png")
    studio = start(parts, niceness=0)
    studio.call("POST", "/api/audit", {"method": "svm"})
    tab = open_tab(studio, first=None)
    tab.page.get_by_role("button", name="Review").click()
    expect(tab("#review-file")).to_contain_text("misfiled.png", timeout=60_000)
    ids = class_ids(studio)
    for key, tally, name in [
        ("k", "0 fixed · 1 kept", "stripes"),
        ("Control+z", "0 fixed · 0 kept", "stripes"),
        ("Enter", "1 fixed · 0 kept", "target"),
        ("Control+z", "0 fixed · 0 kept", "stripes"),
    ]:
        tab.press(key)
        expect(tab("#review-tally")).to_contain_text(tally)
        expect(tab("#review-screen")).to_have_attribute("aria-busy", "false")
        assert tab.saved("stripes/misfiled.png")["class_id"] == ids[name]

    tab.press("e")  # the editor shows its own copy of the image, fitted to its own stage
    tab.wait_for_image("stripes/misfiled.png")
    expect(tab("#stage img")).to_be_in_viewport(ratio=1)
    expect(tab("#review-stage img")).to_have_count(1)
