"""The studio as its user sees it, in Chromium: the first screen, the grid and the next image.

Each figure is the wall time until the page has painted. It needs the `dev` extra and Chromium.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from studio_browser import address_of, chromium, expect
from studios import running_studio

IMAGES = 10_000
LARGE_IMAGES = 12  # training starts after the fifth
SECONDS_AN_IMAGE = 2  # that the user spends before going on

# From the key press to the first frame that has the next image.
TIME_THE_NEXT_IMAGE = """() => {
  const name = document.getElementById("image-name");
  window.timing = new Promise((resolve) => addEventListener("keydown", ({ timeStamp }) => {
    const before = name.textContent;
    const look = () => name.textContent === before
      ? requestAnimationFrame(look)
      : setTimeout(() => resolve(performance.now() - timeStamp));
    requestAnimationFrame(look);
  }, { once: true, capture: true }));
}"""


def copies(image: Image.Image, folder: Path, count: int) -> Path:
    folder.mkdir()
    image.save(folder / "00000.jpg", quality=90)
    for number in range(1, count):
        (folder / f"{number:05}.jpg").hardlink_to(folder / "00000.jpg")
    return folder


def many_images(page, folder: Path) -> None:
    copies(Image.fromarray(data.coffee()), folder, IMAGES)
    start = time.perf_counter()
    with running_studio(folder) as studio:
        studio.call("POST", "/api/classes", {"name": "cup"})
        page.goto(address_of(studio))
        page.wait_for_selector("#stage img")
        print(f"first screen of {IMAGES:,} new images: {time.perf_counter() - start:.2f} s")
        page.keyboard.press("g")
        page.wait_for_selector(".cell img")
        start = time.perf_counter()
        page.evaluate("document.getElementById('grid-scroller').scrollTop = 1e9")
        page.wait_for_function(
            "name => document.querySelector(`[title='${name}'] img`)?.naturalWidth",
            arg=f"{IMAGES - 1:05}.jpg",
        )
        print(f"the end of the grid, with thumbnails: {time.perf_counter() - start:.2f} s")


def large_images(page, folder: Path) -> None:
    photograph = np.asarray(Image.fromarray(data.coffee()).resize((4000, 3000)))
    noise = np.random.default_rng(0).integers(0, 8, photograph.shape, np.uint8)
    copies(Image.fromarray(photograph ^ noise), folder, LARGE_IMAGES + 1)
    milliseconds = []
    with running_studio(folder) as studio:
        studio.call("POST", "/api/classes", {"name": "cup"})
        page.goto(address_of(studio))
        for _ in range(LARGE_IMAGES):
            expect(page.locator("#stage img")).to_be_visible()
            page.mouse.move(300, 200)
            page.mouse.down()
            page.mouse.move(500, 400)
            page.mouse.up()
            time.sleep(SECONDS_AN_IMAGE)
            is_training = studio.call("GET", "/api/loop")["job"] == "round"
            page.evaluate(TIME_THE_NEXT_IMAGE)
            page.keyboard.press("Enter")
            taken = page.evaluate("window.timing")
            if is_training:
                milliseconds.append(taken)
    print(
        f"next 12-megapixel image while training, {len(milliseconds)} times: "
        f"median {statistics.median(milliseconds):.0f} ms, longest {max(milliseconds):.0f} ms"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, chromium() as browser:
        for measure in (many_images, large_images):
            with browser.new_page(viewport={"width": 1440, "height": 900}) as tab:
                measure(tab, Path(temporary, measure.__name__))
