"""Remake docs/images/studio.jpg: label the demo's coins in the studio until a model proposes them.

The labels are the demo's own, sent over HTTP. The proposals and the scores are the real model's.
It needs the `dev` extra and Chromium, and takes a minute or two.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from boxwood import read_dataset
from boxwood.data.demo_set import write_demo_set

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from studio_browser import address_of, chromium, expect, image_named  # noqa: E402
from studios import Studio, running_studio  # noqa: E402

ROUNDS = (5, 8, 13)  # the numbers of labelled images at which a round starts
SHOWN = "train_25.jpg"


def label(studio: Studio, name: str, boxes: list[list[float]], class_id: int) -> None:
    image = image_named(studio, name)
    labels = [{"box": box, "class_id": class_id} for box in boxes]
    edit = {"revision": image["revision"], "boxes": labels, "done": True}
    studio.call("PUT", f"/api/images/{image['id']}", edit)


def wait_for_training(studio: Studio) -> None:
    while True:
        loop = studio.call("GET", "/api/loop")
        if loop["error"]:
            raise SystemExit(loop["error"])
        if loop["state"] not in ("training", "proposing"):
            return
        time.sleep(1)


def photograph(studio: Studio) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(address_of(studio))
        expect(page.locator("#stage img")).to_be_visible()
        page.keyboard.press("g")
        page.get_by_title(SHOWN).click()
        expect(page.locator("#image-name")).to_have_text(SHOWN)
        page.locator("#box-list .proposed").first.click()
        page.keyboard.press("k")
        page.mouse.move(0, 0)
        expect(page.locator("#save-state")).to_have_text("Saved")
        page.screenshot(path=ROOT / "docs" / "images" / "studio.jpg", quality=80)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        demo = write_demo_set(Path(temporary, "demo"))
        truth = {
            Path(sample.name).name: sample.truth.boxes.tolist()
            for sample in read_dataset(demo).samples
        }
        coins = shutil.copytree(demo / "images" / "train", Path(temporary, "coins"))
        names = sorted(path.name for path in coins.iterdir())
        with running_studio(coins, training={"method": "acf", "niceness": 0}) as studio:
            class_id = studio.call("POST", "/api/classes", {"name": "coin"})["classes"][0]["id"]
            for count, name in enumerate(names[: ROUNDS[-1]], start=1):
                label(studio, name, truth[name], class_id)
                if count in ROUNDS:
                    wait_for_training(studio)
            photograph(studio)


if __name__ == "__main__":
    main()
