import json
import re
import subprocess
import sys

import jsonschema
import pytest
from fastapi import FastAPI
from fastapi.openapi.models import OpenAPI
from fastapi.testclient import TestClient
from PIL import Image
from served import GOLDEN, SCENE, serving

import boxwood
from boxwood.errors import MissingExtraError, UsageError
from boxwood.tasks import TASKS

# For each task, a model, the name of an upload and its contents.
CASES = {
    "detect": ("acf.boxwood", "scène.png", SCENE),
    "classify": ("cnn.onnx", "scène.png", SCENE),
    "multi-label": ("../v3/multi-label.boxwood", "scène.png", SCENE),
    "segment": ("../v3/unet.boxwood", "scène.png", SCENE),
    "inspect": ("../v2/patchcore.boxwood", "scène.png", (GOLDEN / "../v2/plate.png").read_bytes()),
    "actions": (
        "../v2/two-stream.boxwood",
        "scène.mp4",
        (GOLDEN / "../v2/square.mp4").read_bytes(),
    ),
}


@pytest.fixture(scope="module")
def client():
    with serving(GOLDEN / "acf.boxwood") as client:
        yield client


@pytest.mark.parametrize("task", TASKS)
def test_an_answer_is_the_line_that_the_command_writes(task, run, tmp_path):
    file, name, contents = CASES[task]
    model = GOLDEN / file
    (tmp_path / name).write_bytes(contents)
    lines = []
    with serving(model) as client:
        responses = client.get("/openapi.json").body["paths"]["/predict"]["post"]["responses"]
        schema = responses["200"]["content"]["application/json"]["schema"]
        for query, options in ("", []), ("?threshold=0", ["--threshold", 0]):
            run(TASKS[task].command, name, "--model", model, "--out", "a.jsonl", *options)
            line = json.loads((tmp_path / "a.jsonl").read_text("utf-8"))
            assert (
                client.upload((f'name="any"; filename="{name}"', contents), query=query).body
                == line
            )
            raw = client.predict(contents, query).body
            assert raw == line | {"file_name": None}
            jsonschema.validate(raw, schema)
            assert list(raw) == schema["required"]
            lines.append(line)
        card = json.loads(run("info", model, "--json").stdout)
        noun = "clip" if card["task"] == "actions" else "image"
        assert client.get("/model").body == {"name": model.name, "input": noun, **card}
    # A released classifier has no novelty, a usable image has no reason, and clips start at 0.
    # The multi-label model is unsure of the scene, and may find none of its classes there.
    may_be_empty = "novelty", "reason", "start", "best_classes", "sure"
    assert all(value or key in may_be_empty for line in lines for key, value in line.items())


def test_the_threshold_replaces_the_models_own(client):
    assert client.predict().body["detections"]
    assert client.predict(query="?threshold=1").body["detections"] == []


def test_chunked_bodies_and_curls_default_type_are_raw_bytes(client):
    expected = client.predict().body
    assert client.predict(iter([SCENE[:100], SCENE[100:]])).body == expected
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    assert client.predict(headers=as_curl).body == expected


@pytest.mark.parametrize(
    ("body", "query", "cause"),
    [
        (b"", "", "holds no image"),
        (b"hello", "", "is not a JPEG"),
        (SCENE[:2000], "", "truncated"),
        (SCENE, "?threshold=1.5", "threshold"),
        (SCENE, "?threshold=nan", "threshold"),
        (SCENE, "?threshold=high", "threshold"),
    ],
    ids=range(6),
)
def test_bad_requests_get_their_cause_and_the_server_goes_on(client, body, query, cause):
    answer = client.predict(body, query)
    assert answer.status == 400
    assert cause in answer.body["error"]
    assert client.predict().status == 200


def test_bad_forms_get_their_cause(client):
    image = 'name="file"; filename="a.png"', SCENE
    for answer, cause in [
        (client.upload(image, image), "Too many files"),
        (client.upload(('name="note"', b"hello")), "holds no image"),
        (client.upload(image, ('name="threshold"', b"0.5")), "in the URL"),
        (client.upload(('name="file"; filename="notes.txt"', b"hello")), "notes.txt: is not a"),
        (client.predict(headers={"Content-Type": "multipart/form-data"}), "boundary"),
        (client.predict(headers={"Content-Type": "multipart/form-data; boundary=x"}), "form"),
    ]:
        assert answer.status == 400
        assert cause in answer.body["error"]


def test_a_path_in_a_request_is_never_opened(client):
    path = str(GOLDEN / "scene.png")
    assert client.predict(path.encode()).status == 400
    assert client.upload(('name="file"', path.encode())).status == 400
    assert client.upload((f'name="file"; filename="{path}"', b"")).status == 400
    assert client.get("/static/../app.py")[:2] == (404, {"error": "Not Found"})


def test_a_crash_is_answered_in_json_and_frees_its_place(gated, monkeypatch):
    with serving(gated, max_queue=0) as client:
        with monkeypatch.context() as patch:
            patch.setattr(gated.backend, "predict", lambda rgb: 1 / 0)
            answer = client.predict()
        assert answer.status == 500
        assert "ZeroDivisionError" in answer.body["error"]
        assert client.predict().status == 200


def test_the_model_has_run_before_the_server_is_healthy(gated):
    with serving(gated) as client:
        assert client.get("/health").body == {"status": "ok", "images": 0}
        assert len(gated.backend.shapes) == 1


def test_no_kernel_is_left_to_compile_after_the_warm_up(tmp_path):
    from skimage import data

    Image.fromarray(data.camera()).resize((256, 256)).save(tmp_path / "man.jpg")
    script = """
import gc, sys, boxwood
def compiled():
    kernels = [one for one in gc.get_objects() if type(one).__name__ == "CPUDispatcher"]
    return {(kernel.__name__, len(kernel.overloads)) for kernel in kernels}
model = boxwood.load("people", threads=1)
boxwood.asgi_app(model)
before = compiled()
assert before and model.detect(sys.argv[1], threshold=0)
print(sorted(compiled() - before))
"""
    assert subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "man.jpg"]
    ).split() == [b"[]"]


def test_the_app_can_be_mounted(gated):
    site = FastAPI()
    app = boxwood.asgi_app(gated)
    app.get("/added")(lambda: "by the user")
    site.mount("/vision", app)
    client = TestClient(site)
    assert "/predict" in client.get("/vision/openapi.json").json()["paths"]
    assert (
        client.post("/vision/predict", content=SCENE).json()["class"] == gated.classify(SCENE).name
    )
    assert client.post("/vision/predict", content=b"hello").status_code == 400
    for link in re.findall(r'(?:src|href)="(?!data:)(.*?)"', client.get("/vision/docs").text):
        assert client.get(f"/vision/{link}").status_code == 200


@pytest.mark.parametrize(
    "options", [{"max_queue": -1}, {"max_megabytes": 0}, {"max_megapixels": 251}]
)
def test_impossible_limits_are_refused(gated, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        boxwood.asgi_app(gated, **options)


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(MissingExtraError, match=r"boxwood\[serve\]"):
        boxwood.serve("people")


def test_the_description_is_valid_openapi(client):
    api = client.get("/openapi.json").body
    OpenAPI.model_validate(api)
    assert list(api["paths"]) == ["/predict", "/health", "/model"]
    assert api["components"]["securitySchemes"]["token"]["scheme"] == "bearer"


def test_the_pages_load_nothing_from_elsewhere(client):
    for page in "/", "/docs":
        answer = client.get(page)
        assert "default-src 'self'" in answer.headers["Content-Security-Policy"]
        assert "//" not in answer.body
