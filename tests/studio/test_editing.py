import http.client
import threading

import pytest
from PIL import Image
from served import wait_until
from studios import running_studio, studio_command

import boxwood
from boxwood.errors import OutputError


def make_images(folder, count=4):
    folder.mkdir()
    for n in range(count):
        Image.new("RGB", (60, 40), (n * 20, 0, 0)).save(folder / f"{n}.png")
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_images(tmp_path_factory.mktemp("studio") / "images")


@pytest.fixture(scope="module")
def studio(folder):
    with running_studio(folder) as client:
        client.call("POST", "/api/classes", {"name": "<b>coin</b>"})
        yield client


def boxes(x1):
    return [{"box": [1, 2, x1, 30], "class_id": 1}]


def test_a_second_tab_cannot_undo_the_first(studio):
    first = studio.call("PUT", "/api/images/1", {"revision": 0, "boxes": boxes(20)})
    second = studio.request("PUT", "/api/images/1", {"revision": 0, "boxes": []})
    assert second.status == 409
    assert second.body["image"] == first == studio.call("GET", "/api/images/1")
    assert first["boxes"][0]["box"] == [1, 2, 20, 30]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("PUT", "/api/images/2", b"{", 400, "not valid"),
        ("PUT", "/api/images/2", b"\xff", 400, "not valid"),
        ("PUT", "/api/images/2", {"boxes": []}, 400, "revision"),
        ("PUT", "/api/images/2", {"revision": 0, "box": []}, 400, "unknown field"),
        ("PUT", "/api/images/2", {"revision": 0, "boxes": boxes(1)}, 400, "no area"),
        ("PUT", "/api/images/2", {"revision": 0, "class_id": 1}, 400, "whole image"),
        ("PUT", "/api/images/99", {"revision": 0}, 404, "no image 99"),
        ("GET", f"/api/images/{10**30}/view", None, 404, "no image"),
        ("GET", "/api/images/first", None, 400, "image_id"),
        ("GET", "/api/images?state=good", None, 400, "Choose from"),
        ("GET", "/api/images?order=size", None, 400, "Choose from"),
        ("GET", "/api/images?limit=100000", None, 400, "500"),
        ("GET", f"/api/images?offset={10**30}", None, 400, "offset"),
        ("POST", "/api/classes", {"name": " "}, 400, "needs a name"),
        ("POST", "/api/classes", {"name": "<B>coin</b> "}, 400, "already"),
        ("DELETE", f"/api/classes/{10**30}", None, 409, "merged or removed"),
        ("GET", "/static/../app.py", None, 404, "Not Found"),
    ],
)
def test_bad_requests_are_refused_with_their_cause(studio, method, path, body, status, words):
    answer = studio.request(method, path, body)
    assert answer.status == status
    assert words in answer.body["error"]


def test_an_oversized_request_is_refused_before_it_is_sent(studio):
    headers = {"Authorization": f"Bearer {studio.token}", "Content-Length": str(10**9)}
    assert studio.request("PUT", "/api/images/2", None, headers).status == 413


def test_the_token_the_host_and_the_origin_are_all_checked(studio):
    token = {"Authorization": f"Bearer {studio.token}"}

    def status(path, headers, method="GET"):
        return studio.request(method, path, None, headers).status

    assert status("/api/project", {}) == 401
    assert status("/api/images/1/view?token=wrong", {}) == 401
    assert status(f"/api/images/1/view?token={studio.token}", {}) == 200
    assert status(f"/api/rescan?token={studio.token}", {}, "POST") == 401
    assert status("/api/project", token | {"Host": "example.invalid"}) == 403
    assert status("/", {"Host": "example.invalid"}) == 403
    assert status("/api/rescan", token | {"Origin": "http://127.0.0.1:1"}, "POST") == 403
    own = {"Origin": f"http://127.0.0.1:{studio.port}"}
    assert status("/api/rescan", token | own, "POST") == 200


def test_answers_forbid_inline_scripts_and_frames(studio):
    headers = studio.request("GET", "/api/project").headers
    assert "script-src 'self';" in headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_lists_come_in_pages(studio):
    page = studio.call("GET", "/api/images?offset=1&limit=2")
    assert (page["total"], [image["name"] for image in page["images"]]) == (4, ["1.png", "2.png"])
    following = studio.call("GET", "/api/next?after=3&count=2")["images"]
    assert [image["name"] for image in following] == ["3.png", "0.png"]


def test_a_project_has_onestudio_at_a_time(studio, folder):
    with pytest.raises(OutputError, match="open in another studio"):
        boxwood.run_studio(folder, browser=False)


def test_no_acknowledged_edit_is_lost_to_a_kill(tmp_path):
    folder = make_images(tmp_path / "images")
    acknowledged = {}

    def keep_editing(studio, image_id):
        path, revision = f"/api/images/{image_id}", 0
        try:
            while True:
                edit = {"revision": revision, "boxes": boxes(2 + revision % 50), "done": True}
                acknowledged[image_id] = revision = studio.call("PUT", path, edit)["revision"]
        except (OSError, http.client.HTTPException):
            return

    with studio_command(folder) as (studio, process):
        studio.call("POST", "/api/classes", {"name": "coin"})
        editors = [threading.Thread(target=keep_editing, args=[studio, n]) for n in (1, 2, 3)]
        for editor in editors:
            editor.start()
        wait_until(lambda: len(acknowledged) == 3 and min(acknowledged.values()) > 10)
        process.kill()
        for editor in editors:
            editor.join()

    assert len(boxwood.read_dataset(tmp_path / "images-studio")) == 3
    with running_studio(folder) as studio:
        for image_id, revision in acknowledged.items():
            image = studio.call("GET", f"/api/images/{image_id}")
            assert image["revision"] in (revision, revision + 1)  # one may have been in flight
            assert image["boxes"][0]["box"][2] == 2 + (image["revision"] - 1) % 50
