"""Proposals by class name, before the first round, in Chromium against the real server."""

import colour_finder
import pytest
from PIL import Image, ImageDraw
from served import wait_until
from studio_browser import Tab, address_of, chromium, expect
from studios import running_studio

import boxwood
from boxwood.errors import UsageError
from boxwood.labelling import by_name

QUIET = {"automatic": False, "niceness": 0}
RED_BOX = [100, 60, 200, 160]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setattr(by_name, "propose_by_name", colour_finder.propose_by_name)
    monkeypatch.setattr("boxwood.studio.loop.needs_download", lambda: True)
    (tmp_path / "photos").mkdir()
    for shade, name in enumerate("abc"):
        image = Image.new("RGB", (400, 300), (40, 60 * shade, 90))
        ImageDraw.Draw(image).rectangle([100, 60, 199, 159], "red")
        image.save(tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


def proposals(studio):
    images = studio.call("GET", "/api/images")["images"]
    return [(box["box"], box["class_id"]) for image in images for box in image["boxes"]]


@pytest.mark.torch
def test_the_first_image_gets_proposals_once_the_user_has_agreed(photos):
    with running_studio(photos, training=QUIET) as studio, chromium() as browser:
        tab = Tab(browser.new_context(viewport={"width": 1280, "height": 720}), studio, 400)
        tab.page.goto(address_of(studio))
        expect(tab("#setup-classes")).to_be_focused()
        tab.page.keyboard.type("red square, <i>forklift</i>\n")
        expect(tab("#by-name-offer")).to_contain_text("downloads 610 MB")
        assert proposals(studio) == []

        tab.page.get_by_role("button", name="Propose by name").click()
        expect(tab("#box-list")).to_contain_text("red square", timeout=60_000)
        expect(tab("[data-loop=by-name-note]")).to_contain_text("by name: <i>forklift</i>.")
        expect(tab("#by-name-offer")).to_be_hidden()
        tab.press("Enter")
        (box,) = tab.saved("a.png")["boxes"]
        assert (box["box"], box["origin"]) == (RED_BOX, "accepted")
        assert tab.errors == []


@pytest.mark.torch
def test_proposals_follow_the_classes_and_outlast_a_restart_and_a_failure(photos):
    with running_studio(photos, find="offline,lid=red lid", training=QUIET) as studio:
        wait_until(lambda: studio.call("GET", "/api/loop")["by_name"]["note"])
        status = studio.call("GET", "/api/loop")
        assert "cannot be downloaded" in status["by_name"]["note"]
        assert (status["error"], "Try again" in status["by_name"]["offer"]) == (None, True)
    with running_studio(photos, training=QUIET) as studio:
        studio.call("DELETE", "/api/classes/1")
        wait_until(lambda: proposals(studio) == [(RED_BOX, 2)] * 3)
        assert studio.call("GET", "/api/loop")["by_name"] == {"offer": None, "note": None}


def test_bad_names_are_refused_before_a_project_is_made(photos):
    with pytest.raises(UsageError, match="twice"):
        boxwood.run_studio(photos, find="lid,Lid", browser=False)
    assert list(photos.parent.iterdir()) == [photos]
