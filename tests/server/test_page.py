import base64
import io
from importlib.resources import files

import numpy as np
import pytest
from bars import SHAPES, bar_detector, bar_image
from chromium import body_as_json
from fastapi import Response
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask
from regions import marked_scene
from served import GOLDEN, SCENE, serving

from boxwood.server import serving as serving_module
from boxwood.server.app import PUBLIC_PATHS
from boxwood.tasks import TASKS

TOKEN = "correct-horse-battery"
MARKUP = "<img src=x> & co"

# Drops an image on the page, and reports what the page then shows.
DRIVER = """
const byId = (id) => document.getElementById(id);
const until = async (test) => { while (!test()) await fetch("health"); };
await until(() => !byId("workspace").hidden);
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([Uint8Array.from(atob("%s"), (c) => c.charCodeAt(0))], "a.png"));
dispatchEvent(new DragEvent("drop", { dataTransfer }));
await until(() => !byId("raw").hidden || !byId("error").hidden);
const image = byId("image").getBoundingClientRect();
const box = document.querySelector(".box").getBoundingClientRect();
const { width, height } = byId("masks");
const pixels = byId("masks").getContext("2d").getImageData(0, 0, width, height).data;
document.body.textContent = JSON.stringify({
  url: location.href,
  caption: byId("boxes").textContent,
  box: [box.left - image.left, box.top - image.top, box.right - image.left, box.bottom - image.top],
  mask: [...pixels.filter((_, index) => index %% 4 === 3)],
});
"""


def test_the_page_takes_its_token_and_draws_a_dropped_images_answer(tmp_path, monkeypatch):
    width, height = Image.open(GOLDEN / "scene.png").size
    rows, columns = np.indices((height, width))
    mask = (np.hypot(rows - 40, columns - 50) < 25) | (columns < 3)
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    found = {"class": MARKUP, "score": 0.5, "box": [25, 15, 75, 65]}
    found["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
    monkeypatch.setattr(TASKS["classify"], "predict_record", lambda *_: {"detections": [found]})

    page = files("boxwood.server").joinpath("static", "index.html").read_text("utf-8")
    page = page.replace("</head>", '<script type="module" src="driver.js"></script></head>')
    driver = DRIVER % base64.b64encode(SCENE).decode()

    def with_driver(*arguments, build=serving_module.asgi_app, **options):
        app = build(*arguments, **options)
        app.add_route("/driven", lambda _: Response(page, media_type="text/html"))
        app.add_route("/driver.js", lambda _: Response(driver, media_type="text/javascript"))
        return app

    monkeypatch.setattr(serving_module, "asgi_app", with_driver)
    monkeypatch.setattr("boxwood.server.app.PUBLIC_PATHS", PUBLIC_PATHS | {"/driven", "/driver.js"})
    with serving(GOLDEN / "cnn.onnx", token=TOKEN) as client:
        url = f"{client.server.url}/driven"
        seen = body_as_json(f"{url}#token={TOKEN}", tmp_path, "--virtual-time-budget=60000")
    assert seen["url"] == url
    assert seen["caption"] == f"{MARKUP} 0.50"
    assert np.allclose(seen["box"], found["box"], atol=0.5)
    assert np.array_equal(np.reshape(seen["mask"], mask.shape) > 127, mask)


def write_turned(image, path):
    """Stored on its side, with the EXIF tag that turns it upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def write_heic(image, path):
    pytest.importorskip("pillow_heif").from_pillow(image).save(path)


def test_boxes_lie_on_their_objects_in_formats_that_browsers_lack_or_turn(tmp_path, monkeypatch):
    from studio_browser import chromium, expect

    image = Image.new("RGB", (2400, 800), "blue")  # larger than its preview
    image.paste("red", corners := (1500, 100, 2100, 400))
    found = {"class": "red", "score": 0.5, "box": corners}
    monkeypatch.setattr(TASKS["classify"], "predict_record", lambda *_: {"detections": [found]})
    writers = {"a.webp": write_turned, "a.tif": Image.Image.save, "a.heic": write_heic}
    with serving(GOLDEN / "cnn.onnx", token=TOKEN) as client, chromium() as browser:
        page = browser.new_page()
        page.goto(f"{client.server.url}/#token={TOKEN}")
        expect(page.locator("#workspace")).to_be_visible()
        for name, write in writers.items():
            write(image, tmp_path / name)
            page.set_input_files("#file", tmp_path / name)
            expect(page.locator("#timing")).to_contain_text(f"{name} ·")
            pixels = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)
            rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1:].sum(axis=2) > 200)
            box = page.locator(".box").bounding_box()
            red = columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)
            assert np.allclose([box[key] for key in ("x", "y", "width", "height")], red, atol=8)
        assert page.request.post(f"{client.server.url}/preview", data=SCENE).status == 401


def test_the_page_draws_a_rotated_box_and_named_key_points(tmp_path):
    from studio_browser import chromium, expect

    Image.fromarray(bar_image(degrees=60)).save(tmp_path / "a.png")
    model = bar_detector(*SHAPES)
    [found] = model.detect(tmp_path / "a.png")
    with serving(model) as client, chromium() as browser:
        [record] = client.predict((tmp_path / "a.png").read_bytes()).body["detections"]
        page = browser.new_page()
        page.goto(client.server.url)
        expect(page.locator("#workspace")).to_be_visible()
        page.set_input_files("#file", tmp_path / "a.png")
        expect(page.locator(".dot title")).to_have_text(["=cap", "tail"])
        image, box, cap = (
            page.locator(one).first.bounding_box() for one in ("img", ".box", ".dot")
        )
    assert record["angle_deg"] == pytest.approx(60, abs=1)
    assert np.allclose(
        (box["width"], box["height"]), np.subtract(found.box[2:], found.box[:2]), atol=3
    )
    centre = cap["x"] + cap["width"] / 2 - image["x"], cap["y"] + cap["height"] / 2 - image["y"]
    assert np.allclose(centre, found.keypoint("=cap")[:2], atol=1)


def test_the_page_tints_each_region_and_lists_its_share(tmp_path):
    from studio_browser import chromium, expect

    pixels, labels = marked_scene(np.random.default_rng(0))
    Image.fromarray(pixels).save(tmp_path / "a.png")
    with serving(GOLDEN / "../v3/unet.boxwood", token=TOKEN) as client, chromium() as browser:
        page = browser.new_page()
        page.goto(f"{client.server.url}/#token={TOKEN}")
        expect(page.locator("#workspace")).to_be_visible()
        page.set_input_files("#file", tmp_path / "a.png")
        expect(page.locator("#scores li")).to_have_count(2)
        drawn = page.evaluate("document.getElementById('masks').toDataURL()").partition(",")[2]
    opacity = np.asarray(Image.open(io.BytesIO(base64.b64decode(drawn))))[..., 3]
    assert ((opacity > 127) == (labels > 0)).mean() > 0.98
