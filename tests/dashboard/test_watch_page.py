"""The page of `watch` in Chromium. Any error in a script fails a test."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from generated import WIDTH
from studio_browser import chromium, expect


@pytest.fixture(scope="module")
def page(site):
    with chromium() as browser:
        # The browser's own time zone must change nothing.
        page, errors = browser.new_page(timezone_id="Pacific/Auckland"), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.goto(site.server.url)
        page.fill("#token", site.server.token)
        page.keyboard.press("Enter")
        yield page
    assert not errors


def on_screen(page, x, y):
    shown = page.locator("#camera .camera-view").bounding_box()
    scale = shown["width"] / WIDTH
    return shown["x"] + x * scale, shown["y"] + y * scale


def drag(page, x0, y0, x1, y1):
    page.mouse.move(*on_screen(page, x0, y0))
    page.mouse.down()
    page.mouse.move(*on_screen(page, x1, y1), steps=2)
    page.mouse.up()


def test_cameras_are_live_or_say_why_not(page, site):
    page.click("nav >> text=Live")
    expect(page.locator(".tile .name")).to_have_text([site.camera, "yard"])
    expect(page.locator(".tile .badge")).to_have_text(["ok", "lost"])
    expect(page.locator(".tile .track").first).to_be_visible()
    page.click("nav >> text=Health")
    expect(page.locator("#health .error").first).to_contain_text("yard: lost")


def test_drawn_shapes_count_at_once(page, site):
    def saved():
        expect(page.locator("#editor")).to_have_attribute("aria-busy", "false")
        return site.shapes()

    page.click("nav >> text=Live")
    page.locator(".tile").first.click()
    page.click("#add-line")
    drag(page, 60, 10, 60, 90)
    assert saved()["line1"] == [[60, 10], [60, 90]]
    expect(page.locator("#shapes p").nth(1)).to_contain_text(re.compile(r"[1-9]\d* forward"))
    page.click("#add-zone")
    for corner in (10, 10), (40, 10), (40, 40), (10, 10):
        page.mouse.click(*on_screen(page, *corner))
    assert saved()["zone1"] == [[10, 10], [40, 10], [40, 40]]
    drag(page, 40, 40, 25, 10)  # which would leave it no area
    expect(page.locator("#editor-error")).to_contain_text("has no area")
    drag(page, 32, 18, 32, 28)
    assert saved()["zone1"] == [[10, 20], [40, 20], [40, 50]]
    page.locator("#shapes input").nth(1).fill("<b>door")
    page.keyboard.press("Enter")
    assert list(saved()) == ["gate", "<b>door", "zone1"]
    page.locator("#shapes >> text=Delete").first.click()
    assert "gate" not in saved()
    page.click("#undo")
    assert "gate" in saved()


def test_counts_show_downtime_and_download(page):
    page.click("nav >> text=Counts")
    page.fill("#day", "2025-10-26")
    gate = page.locator(".chart", has_text="gate")
    expect(gate.locator(".column")).to_have_count(25)
    expect(gate.locator(".column.no-data")).to_have_count(21)
    expect(gate.locator(".column.partial")).to_have_attribute(
        "title", "03:00: 0 forward, 0 backward; watched for 30 min of 60 min"
    )
    with page.expect_download() as download:
        page.click("#download")
    row = "2025-10-26T02:00:00+01:00,2025-10-26T03:00:00+01:00,3600,line,gate,forward,disc,2"
    assert row in Path(download.value.path()).read_text()


def test_events_have_snapshots_and_only_the_screen_on_show_asks_for_data(page):
    page.click("nav >> text=Events")
    image = page.locator(".events img").first
    expect(image).to_have_js_property("naturalWidth", WIDTH)
    paths = set()
    page.on("request", lambda request: paths.add(urlsplit(request.url).path))
    with page.expect_request("**/api/events?*"):
        pass
    assert not paths & {"/api/frame", "/api/counts"}
