import os
import threading

import pytest
from PIL import Image
from served import wait_until
from studios import running_studio
from tiny_sam import FloodFill, flood_fill

pytestmark = pytest.mark.torch

RECTANGLE, LARGER = [20, 10, 30, 22], [14, 4, 36, 28]
CLICK = {"clicks": [{"x": 25, "y": 15}]}


def draw(path, box):
    image = Image.new("RGB", (60, 40))
    image.paste("white", box)
    image.save(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outlining") / "images"
    folder.mkdir()
    for name in "abcd":
        draw(folder / f"{name}.png", RECTANGLE)
    return folder


@pytest.fixture(scope="module")
def studio(folder):
    with flood_fill(), running_studio(folder) as client:
        assert client.call("GET", "/api/outline")["state"] == "off"
        for name in ("small", "large"):
            client.call("POST", "/api/classes", {"name": name})
        yield client


def outlines(studio, image_id, prompt):
    path = f"/api/outline/images/{image_id}"
    studio.call("POST", "/api/outline/prepare", {"images": [image_id]})
    wait_until(lambda: studio.call("GET", path)["ready"])
    return studio.call("POST", path, prompt)["outlines"]


def test_an_offered_outline_can_be_saved_as_it_is(studio):
    first, second = outlines(studio, 1, CLICK)
    assert (first["box"], second["box"]) == (RECTANGLE, LARGER)
    outline = {"box": first["box"], "polygons": first["polygons"]}
    box = {"box": first["box"], "class_id": 1, "outline": outline}
    saved = studio.call("PUT", "/api/images/1", {"revision": 0, "boxes": [box]})
    assert saved["boxes"][0]["outline"]["polygons"] == first["polygons"]


def test_the_order_follows_the_boxes_of_the_chosen_class(studio):
    boxes = [{"box": [0, 0, 22, 24], "class_id": 2}]
    studio.call("PUT", "/api/images/2", {"revision": 0, "boxes": boxes, "done": True})
    assert outlines(studio, 1, CLICK | {"label": "large"})[0]["box"] == LARGER
    assert outlines(studio, 1, CLICK | {"label": "small"})[0]["box"] == RECTANGLE


def test_a_replaced_file_is_encoded_again(studio, folder):
    assert outlines(studio, 3, {"box": [19, 9, 32, 22]})[0]["box"] == RECTANGLE
    draw(folder / "c.png", (22, 12, 40, 30))
    os.utime(folder / "c.png", (1, 1))
    assert outlines(studio, 3, CLICK | {"label": "small"})[0]["box"] == [22, 12, 40, 30]


def test_a_removed_file_fails_with_its_name(studio, folder):
    (folder / "d.png").unlink()
    studio.call("POST", "/api/outline/prepare", {"images": [4]})
    wait_until(lambda: studio.call("GET", "/api/outline/images/4")["state"] == "failed")
    assert "d.png" in studio.call("POST", "/api/outline/images/4", CLICK)["message"]


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("images/1", {}, 400),
        ("images/1", {"clicks": [{"x": "left", "y": 1}]}, 400),
        ("images/1", {"box": [9, 9, 1, 1]}, 400),
        ("images/99", CLICK, 404),
        ("prepare", {"images": [99]}, 404),
    ],
)
def test_bad_requests_are_refused(studio, path, body, status):
    assert studio.request("POST", f"/api/outline/{path}", body).status == status


def test_a_download_is_announced_with_its_source(tmp_path):
    is_seen = threading.Event()

    class Downloading(FloodFill):
        is_downloaded = False

        def download(self):
            is_seen.wait(60)

    (tmp_path / "images").mkdir()
    draw(tmp_path / "images" / "a.png", RECTANGLE)
    with flood_fill(Downloading), running_studio(tmp_path / "images") as studio:
        studio.call("POST", "/api/outline/prepare", {"images": [1]})
        wait_until(lambda: studio.call("GET", "/api/outline")["state"] == "downloading")
        assert "facebook/sam2.1-hiera-tiny" in studio.call("GET", "/api/outline")["message"]
        is_seen.set()
