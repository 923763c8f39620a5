"""An outline or a class goes to the object that the user meant, whatever comes between."""

import threading

import pytest
import tiny_sam
from PIL import Image, ImageDraw
from studio_browser import RED_BOX, class_ids, corners, expect

from boxwood.errors import DataError

GREEN_BOX = [220, 100, 300, 200]
ROUGH_RED = 90, 50, 215, 175


@pytest.fixture
def answers():
    """The outlining model answers only while this is set."""
    answers = threading.Event()
    answers.set()
    yield answers
    answers.set()


@pytest.fixture
def outlining(cleanup, start, open_tab, photos, answers):
    class Gated(tiny_sam.FloodFill):
        """It outlines the colour under the last click, so that each click changes the answer."""

        def predict(self, embedding, prompt):
            answers.wait(30)
            return super().predict(embedding, type(prompt)(prompt.clicks[-1:], prompt.box))

    image = Image.open(photos / "a.png")
    ImageDraw.Draw(image).rectangle([220, 100, 299, 199], "green")
    image.save(photos / "a.png")
    cleanup.enter_context(tiny_sam.flood_fill(Gated))
    tab = open_tab(start(photos, "cat", "dog"))
    tab.press("o")
    expect(tab("#outline-summary")).to_contain_text("Click an object")
    return tab


def wait_for_outline(tab):
    expect(tab("#outline-summary")).to_contain_text("Outline 1 of 2")


def saved_boxes(tab, count):
    expect(tab("#box-list li")).to_have_count(count)
    return tab.saved()["boxes"]


@pytest.mark.parametrize("is_answered", [True, False])
def test_an_outline_is_kept_however_it_is_left(outlining, answers, is_answered):
    tab = outlining
    for count, (leave, come_back) in enumerate([("b", "o"), ("i", "o"), ("g", "l")], 1):
        expect(tab("#outline-summary")).to_contain_text("Click an object")
        if not is_answered:
            answers.clear()
        tab.click(150, 100)
        if is_answered:
            wait_for_outline(tab)
        tab.press(leave)
        answers.set()
        tab.press(come_back)
        assert saved_boxes(tab, count)[-1]["kind"] == "object"

    expect(tab("#outline-summary")).to_contain_text("Click an object")
    if not is_answered:
        answers.clear()
    tab.click(250, 150)
    if is_answered:
        wait_for_outline(tab)
    tab.press("ArrowRight")
    answers.set()
    tab.wait_for_image("b.png")
    assert corners(tab.saved("a.png")) == [RED_BOX] * 3 + [GREEN_BOX]
    assert tab.saved("b.png")["boxes"] == []


def test_each_rough_box_is_an_object_with_its_own_class(outlining, answers):
    tab = outlining
    answers.clear()
    tab.drag(*ROUGH_RED)
    tab.drag(60, 20, 395, 280)  # contains the first, and comes before its answer
    tab.press("2")
    answers.set()
    expect(tab("#box-list li")).to_have_count(1)
    tab.press("2", "Enter", "Enter")
    tab.wait_for_image("b.png")
    image = tab.saved("a.png")
    assert corners(image) == [RED_BOX, GREEN_BOX]
    assert [box["class_id"] for box in image["boxes"]] == [*class_ids(tab.studio).values()]


def test_enter_waits_for_the_last_click_and_undo_takes_back_one(outlining, answers):
    tab = outlining
    tab.click(150, 100)
    tab.click(250, 150)
    tab.click(20, 20)
    tab.press("Control+z", "Control+z", "Enter")
    assert saved_boxes(tab, 1)[0]["box"] == RED_BOX

    tab.click(150, 100)
    wait_for_outline(tab)
    answers.clear()
    tab.click(250, 150)
    tab.press("Enter", "Enter", "Enter")
    answers.set()
    tab.wait_for_image("b.png")
    assert (corners(tab.saved("a.png")), tab.saved("a.png")["state"]) == (
        [RED_BOX, GREEN_BOX],
        "done",
    )

    for drop in "Escape", "n":
        tab.click(150, 100)
        wait_for_outline(tab)
        tab.press(drop)
    tab.wait_for_image("c.png")
    assert tab.saved("b.png")["boxes"] == []


def test_a_failed_download_is_tried_again_and_the_click_is_kept(cleanup, start, open_tab, photos):
    failures = [DataError("The download failed.")]

    class Remote(tiny_sam.FloodFill):
        is_downloaded = False

        def download(self):
            if failures:
                raise failures.pop()

    cleanup.enter_context(tiny_sam.flood_fill(Remote))
    tab = open_tab(start(photos, "cat"))
    tab.press("o")
    expect(tab("#outline-summary")).to_contain_text("The download failed.")
    tab.click(150, 100)
    tab("#outline-retry").click()
    wait_for_outline(tab)
    expect(tab("#outline-retry")).to_be_hidden()


@pytest.mark.firefox
def test_a_class_goes_only_to_the_box_in_hand(tab):
    def drag_with_a_key(start, key, end):
        tab.page.mouse.move(*tab.on_screen(*start))
        tab.page.mouse.down()
        tab.press(key)
        tab.page.mouse.move(*tab.on_screen(*end), steps=2)
        tab.page.mouse.up()

    tab.drag(*RED_BOX)
    drag_with_a_key((250, 200), "2", (300, 250))
    expect(tab("#box-list .name")).to_have_text(["cat", "dog"])
    tab.press("c")
    tab.page.keyboard.type("bird\n")
    expect(tab("#class-list [aria-current=true] .name")).to_have_text("bird")
    tab.drag(10, 10, 50, 50)
    expect(tab("#box-list .name")).to_have_text(["cat", "dog", "bird"])
    drag_with_a_key((50, 50), "1", (70, 55))
    expect(tab("#box-list .name")).to_have_text(["cat", "dog", "cat"])
    assert corners(tab.saved()) == [RED_BOX, [250, 200, 300, 250], [10, 10, 70, 55]]


def test_keys_work_on_other_keyboard_layouts(start, open_tab, photos):
    def press(key, code, **modifiers):
        tab("body").dispatch_event("keydown", {"key": key, "code": code, **modifiers})

    tab = open_tab(start(photos, *"abcdef"))
    tab.drag(*RED_BOX)
    for key, code, modifiers, name in [
        ("é", "Digit2", {}, "b"),  # French
        ("6", "Digit6", {"shiftKey": True}, "f"),
        ("š", "Digit3", {}, "c"),  # Czech
        ("+", "Digit1", {}, "a"),
        ("z", "KeyY", {"ctrlKey": True}, "c"),
        ("я", "KeyZ", {"ctrlKey": True}, "f"),  # Russian
        ("Я", "KeyZ", {"ctrlKey": True, "shiftKey": True}, "c"),
    ]:
        press(key, code, **modifiers)
        expect(tab("#box-list .name")).to_have_text([name])

    tab.click(150, 100)
    fitted = tab("#zoom").text_content()
    press("-", "Digit6")  # French
    expect(tab("#zoom")).not_to_have_text(fitted)
    expect(tab("#box-list .name")).to_have_text(["c"])
    press("\N{CYRILLIC SMALL LETTER A}", "KeyF")
    expect(tab("#zoom")).to_have_text(fitted)


def test_a_refused_name_is_reported_though_its_dialog_is_closed(tab):
    tab.press("Shift+C")
    tab.page.get_by_label("Name of dog").fill("CAT")
    tab("#classes-dialog").get_by_role("button", name="Close").click()
    expect(tab("#toast")).to_contain_text("There is a class 'cat' already")
    tab.expect_failed_requests("400")
