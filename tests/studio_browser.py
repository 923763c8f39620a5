"""Driving the studio's page in a browser with the mouse and the keyboard."""

import shutil
from contextlib import closing, contextmanager

import pytest
from chromium import QUIET

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=20_000)

WIDTH, HEIGHT = 400, 300
RED_BOX = [100, 60, 200, 160]
MARKUP = "<img src=x onerror=alert(1)>&amp;"


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs Chromium on the PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET.split())


@contextmanager
def firefox():
    """Any Firefox, through WebDriver BiDi. It resolves no name, so it contacts no other host."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if not path:
        pytest.skip("needs Firefox on the PATH")
    preferences = {"network.dns.disabled": True, "network.proxy.type": 0}
    preferences["dom.ipc.processPrelaunch.enabled"] = False  # spare processes only cost time
    with sync_api.sync_playwright() as playwright:
        browser = playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=preferences
        )
        with closing(browser):
            yield browser


def address_of(studio):
    return f"http://127.0.0.1:{studio.port}/#token={studio.token}"


def image_named(studio, name):
    images = studio.call("GET", "/api/images?limit=500")["images"]
    return studio.call("GET", f"/api/images/{next(i['id'] for i in images if i['name'] == name)}")


def corners(image):
    return [pytest.approx(box["box"], abs=1) for box in image["boxes"]]


def class_ids(studio):
    return {one["name"]: one["id"] for one in studio.call("GET", "/api/project")["classes"]}


class Tab:
    """One tab of the studio. Points are in the image's pixels."""

    def __init__(self, context, studio, image_width):
        self.image_width = image_width
        self.studio = studio
        self.errors = []
        self.page = context.new_page()
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", self._note)

    def _note(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(f"{message.text} at {message.location['url']}")

    def expect_failed_requests(self, cause):
        """Chromium logs each failed request as an error. Allow those that the test caused."""
        others = [e for e in self.errors if not (e.startswith("Failed to load") and cause in e)]
        is_logged = self.page.context.browser.browser_type.name == "chromium"
        assert len(others) < len(self.errors) or not is_logged
        self.errors[:] = others

    def __call__(self, selector):
        return self.page.locator(selector)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def wait_for_image(self, name):
        expect(self("#image-name")).to_have_text(name)
        expect(self("#stage")).to_have_attribute("aria-busy", "false")

    def open_from_grid(self, name):
        self.press("g")
        self(f".cell[title='{name}']").click()
        expect(self("#label-screen")).to_be_visible()
        self.wait_for_image(name)

    def leave(self):
        """Go to a blank page, in spite of any warning that edits are not saved."""

        def accept(dialog):
            dialog.accept()

        self.page.on("dialog", accept)
        self.page.goto("about:blank")
        self.page.remove_listener("dialog", accept)

    def saved(self, name=None):
        """An image as the server has it, once the page says that all is saved."""
        expect(self("#save-state")).to_have_text("Saved")
        return image_named(self.studio, name or self("#image-name").text_content())

    def on_screen(self, x, y):
        shown = self("#stage img").bounding_box()
        scale = shown["width"] / self.image_width
        return shown["x"] + x * scale, shown["y"] + y * scale

    def click(self, x, y):
        self.page.mouse.click(*self.on_screen(x, y))

    def drag(self, x0, y0, x1, y1):
        start, end = self.on_screen(x0, y0), self.on_screen(x1, y1)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()
