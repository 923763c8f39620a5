"""Fixtures for tests of the studio's page. Any console error fails a test.

`studio_browser` is imported late: without Playwright, importing it skips the importer.
"""

import os
from contextlib import ExitStack

import pytest
from PIL import Image, ImageDraw
from studios import running_studio


@pytest.fixture(scope="module")
def context():
    from studio_browser import chromium, firefox

    launch = {"chromium": chromium, "firefox": firefox}[
        os.environ.get("BROWSER_UNDER_TEST", "chromium")
    ]
    with launch() as browser:
        yield browser.new_context(viewport={"width": 1280, "height": 720})


@pytest.fixture
def photos(tmp_path):
    """A folder of a.png, b.png and c.png, each with a red square at `RED_BOX`."""
    folder = tmp_path / "photos"
    folder.mkdir()
    for shade, name in enumerate("abc"):
        image = Image.new("RGB", (400, 300), (40, 60 * shade, 90))
        ImageDraw.Draw(image).rectangle([100, 60, 199, 159], "red")
        image.save(folder / f"{name}.png")
    return folder


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(cleanup):
    def start(data, *classes, is_confirmed=True, **training):
        training = {"automatic": False, **training}
        studio = cleanup.enter_context(running_studio(data, training=training))
        if is_confirmed:  # or the page first asks whether class folders are classes
            studio.call("POST", "/api/setup/confirm")
        for name in classes:
            studio.call("POST", "/api/classes", {"name": name})
        return studio

    return start


@pytest.fixture
def open_tab(context, cleanup):
    from studio_browser import WIDTH, Tab, address_of

    def close(tab):
        errors = list(tab.errors)
        tab.page.close()
        assert errors == []

    def open_tab(studio, first="a.png", image_width=WIDTH, has_token=True):
        tab = Tab(context, studio, image_width)
        cleanup.callback(close, tab)
        address = address_of(studio)
        tab.page.goto(address if has_token else address.split("#")[0])
        if first:
            tab.wait_for_image(first)
        return tab

    return open_tab


@pytest.fixture
def tab(start, open_tab, photos):
    return open_tab(start(photos, "cat", "dog"))
