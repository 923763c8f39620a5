"""The page has no dead ends: setting a project up, finding images, and getting labels out."""

import json
import shutil
import zipfile

import pytest
from generated import write_portraits, write_shapes
from studio_browser import RED_BOX, class_ids, expect, image_named
from videos import write_scenes

import boxwood


def finish(studio, name, class_name):
    image = image_named(studio, name)
    boxes = [{"box": RED_BOX, "class_id": class_ids(studio)[class_name]}]
    edit = {"revision": image["revision"], "boxes": boxes, "done": True}
    studio.call("PUT", f"/api/images/{image['id']}", edit)


def download(tab, format, folder):
    tab("#export-formats").get_by_text(format, exact=True).click()
    with tab.page.expect_download() as started:
        tab("#export-start").click()
    started.value.save_as(folder / started.value.suggested_filename)
    return folder / started.value.suggested_filename


@pytest.mark.firefox
def test_labels_are_exported_with_a_list_of_what_is_left_out(tab, tmp_path):
    tab.drag(*RED_BOX)
    tab.press("i")
    tab.drag(10, 10, 50, 50)
    tab.press("b", "Enter")
    tab.wait_for_image("b.png")
    tab.drag(10, 10, 50, 50)
    tab.press("Shift+E")
    with zipfile.ZipFile(download(tab, "COCO", tmp_path)) as archive:
        coco = json.loads(archive.read("annotations/instances_default.json"))
        assert archive.read("images/default/a.png") == (tmp_path / "photos/a.png").read_bytes()
    assert [one["bbox"] for one in coco["annotations"]] == [
        pytest.approx([100, 60, 100, 100], abs=1)
    ]
    expect(tab("#export-done")).to_contain_text("photos-coco.zip has 1 image.")
    expect(tab("#export-left-out li")).to_contain_text(["2 images not finished", "regions"])


@pytest.mark.firefox
def test_a_wrong_task_is_changed_and_every_named_class_is_kept(start, open_tab, photos, tmp_path):
    tab = open_tab(start(photos), first=None)
    tab("#setup-classes").fill("cat, Cat, dog, bird")
    tab.press("Enter")
    expect(tab("#class-list .name")).to_have_text(["cat", "dog", "bird"])
    tab.wait_for_image("a.png")
    tab.drag(*RED_BOX)
    expect(tab("#change-task")).to_be_hidden()
    tab.press("Control+z")
    tab("#change-task").click()
    tab.page.get_by_text("Classify images").click()
    tab("#setup-classes").fill("cat, CAT")
    tab.press("Enter")
    expect(tab("#setup-error")).to_contain_text("two different classes")
    tab("#setup-classes").fill("cat, dog")
    tab.press("Enter")
    expect(tab("#class-list .name")).to_have_text(["cat", "dog"])
    tab.wait_for_image("a.png")
    tab.press("2")
    tab.wait_for_image("b.png")

    tab.press("Shift+E")
    with zipfile.ZipFile(download(tab, "Class folders", tmp_path)) as archive:
        assert archive.namelist() == ["dog/a.png"]
    tab.expect_failed_requests("400")


def write_days(photos):
    for day in "day1", "day2":
        shutil.copytree(photos, photos.parent / "days" / day)
    return photos.parent / "days", "the folders' names", ["day1", "day2"], "day1/a.png"


def write_log(photos):
    (photos / "log.csv").write_text("file,year\na.png,2024\nb.png,2024\nc.png,2025\n")
    return photos, "log.csv", ["2024", "2025"], "a.png"


@pytest.mark.parametrize("write", [write_days, write_log])
def test_classes_that_were_guessed_are_shown_and_can_be_refused(start, open_tab, photos, write):
    folder, origin, classes, first = write(photos)
    tab = open_tab(start(folder, is_confirmed=False), first=None)
    expect(tab("#reading-origin")).to_contain_text(origin)
    expect(tab("#reading-classes .name")).to_have_text(classes)
    tab("#reading-no").click()
    tab.page.keyboard.type("square\n")
    tab.wait_for_image(first)
    tab.drag(*RED_BOX)
    assert len(tab.saved()["boxes"]) == 1
    project = tab.studio.call("GET", "/api/project")
    assert (project["task"], project["counts"]["imported"]) == ("detect", 0)
    assert list(class_ids(tab.studio)) == ["square"]


def test_classes_that_were_confirmed_are_not_asked_about_again(start, open_tab, tmp_path):
    parts = write_portraits(tmp_path / "parts", stripes=2, target=2)
    tab = open_tab(start(parts, is_confirmed=False), first=None)
    tab("#reading-yes").click()
    expect(tab("#workspace")).to_be_visible()
    tab.page.reload()
    expect(tab("#label-notice h2")).to_be_visible()
    assert boxwood.read_dataset(tmp_path / "parts-studio").classes == ("stripes", "target")


def test_what_the_import_left_out_is_said_in_the_pages_terms(start, open_tab, tmp_path):
    shapes = write_shapes(tmp_path / "shapes", train=4)
    next(shapes.rglob("labels/**/*.txt")).unlink()
    write_scenes(shapes / "clip.mp4", 3, each=3)
    tab = open_tab(start(shapes), first=None)
    expect(tab("#skipped-videos")).to_contain_text("clip.mp4")
    tab.press("g")
    expect(tab("#import-notes")).to_contain_text("taken as background")
    assert not any(text in tab("#import-notes").text_content() for text in ("--", str(tmp_path)))
    tab("#take-frames").click()
    expect(tab("#grid-total")).to_have_text("7 images")
    expect(tab("#skipped-videos")).to_be_hidden()


def test_the_grid_is_searched_counted_by_its_filters_and_kept_on_reload(start, open_tab, photos):
    long = "line 3/camera on the left/Été in the northern warehouse, by the door 0042.png"
    (photos / long).parent.mkdir(parents=True)
    shutil.copy(photos / "a.png", photos / long)
    studio = start(photos, "cat", "dog")
    for name, class_name in ("a.png", "cat"), ("b.png", "dog"), (long, "dog"):
        finish(studio, name, class_name)
    tab = open_tab(studio, first="c.png")
    tab.press("g")
    expect(tab("#grid-states .soft")).to_have_text(["4", "1", "0", "3", "0", "0"])
    tab("#grid-class").select_option(label="dog")
    expect(tab("#grid-states .soft")).to_have_text(["2", "0", "0", "2", "0", "0"])
    tab.press("/")
    tab.page.keyboard.insert_text("éTÉ")
    expect(tab("#grid-total")).to_have_text("1 image")
    tab.page.reload()
    expect(tab("#grid-states .soft")).to_have_text(["1", "0", "0", "1", "0", "0"])
    expect(tab("#grid-class option:checked")).to_have_text("dog")
    expect(tab("#grid-search")).to_have_value("éTÉ")
    expect(tab(".cell .name").get_by_text("0042.png")).to_be_in_viewport(ratio=1)


# The names of the controls whose corners are outside the window, or under something else.
HIDDEN_CONTROLS = """() =>
  [...document.querySelectorAll("nav button, .bar :is(button, select, input)")]
  .filter((node) => node.checkVisibility())
  .filter((node) => {
    const { left, right, top, bottom } = node.getBoundingClientRect();
    const corners = [[left + 5, top + 5], [right - 5, bottom - 5]];
    return !corners.every((point) => node.contains(document.elementFromPoint(...point)));
  })
  .map((node) => node.textContent || node.ariaLabel)"""


@pytest.mark.firefox
def test_every_control_is_in_view_in_a_narrow_window(tab):
    tab.drag(*RED_BOX)
    for key, screen in ("l", "label"), ("g", "images"):
        tab.press(key)
        expect(tab(f"#{screen}-screen")).to_be_visible()
        for width in 720, 901, 960, 1181, 1400:
            tab.page.set_viewport_size({"width": width, "height": 720})
            assert tab.page.evaluate(HIDDEN_CONTROLS) == [], (screen, width)
