"""Boxwood and its dependencies connect to nothing, and leave no file outside Boxwood's cache.

Run as a program, this file is the user: it runs each kind of model, and both servers.
"""

import shutil
import sys
import time
from pathlib import Path

import isolation
import pytest
from generated import TINY, TINY_DETR, write_shapes
from served import serving, wait_until
from studios import running_studio

from boxwood.cli import main
from boxwood.runtime.extras import is_installed

V1, V2 = (Path(__file__).parent / "golden" / version for version in ("v1", "v2"))
UPLOAD_DELAY = 12  # seconds; ONNX Runtime first connects 9 s after it is imported


@pytest.fixture
def folder(tmp_path):
    if reason := isolation.skip_reason():
        pytest.skip(reason)
    return tmp_path.resolve()


@pytest.mark.skipif(
    not all(map(is_installed, ["hub", "neural", "opencv", "serve"])), reason="needs the extras"
)
def test_models_and_servers_connect_to_nothing_and_write_only_to_the_cache(folder):
    traces = isolation.run_isolated(folder, __file__)
    cache = folder / "home" / ".cache" / "boxwood"
    strays = {path for path in traces.files if not path.is_relative_to(cache)}
    assert (traces.beyond_loopback, strays) == (set(), set())
    assert "127.0.0.1" in {host for host, _ in traces.addresses}  # the servers were seen


def test_the_check_sees_a_child_process_look_up_a_name_and_write_a_file(folder):
    child = "getent hosts boxwood.invalid; echo > ../stray; echo > wanted"
    traces = isolation.run_isolated(folder, "-c", f"import os; os.system({child!r})")
    assert traces.beyond_loopback == {("127.0.0.1", "53")}
    assert traces.files == {folder / "stray"}


@pytest.mark.parametrize(
    ("imports", "is_too_late"),
    [
        ("import boxwood, onnxruntime", False),
        ("import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'; import onnxruntime", False),
        ("import onnxruntime, boxwood", True),
    ],
)
def test_a_program_that_starts_onnx_runtime_too_early_is_told(folder, imports, is_too_late):
    program = f"{imports}; import boxwood.runtime.onnx_sessions"
    traces = isolation.run_isolated(folder, "-c", program)
    assert ("ORT_DISABLE_TELEMETRY=1" in traces.stderr) == is_too_late
    assert is_too_late or not traces.files


def command(*arguments):
    sys.argv[1:] = map(str, arguments)
    with pytest.raises(SystemExit, match=r"^0$"):
        main()


def run_models(shapes):
    scene, portrait, video = V1 / "scene.png", V1 / "portrait.png", V2 / "square.mp4"
    for detector in V1 / "anchor-free.onnx", V1 / "rcnn.boxwood", "people", TINY_DETR:
        command("detect", scene, "--model", detector)
    command("track", video, "--model", V2 / "mask-rcnn.boxwood", "--draw", "tracked")
    command("classify", portrait, "--model", V1 / "svm.boxwood")
    command("classify", portrait, "--model", V2 / "cnn.boxwood")
    command("classify", video, "--model", V2 / "two-stream.boxwood")
    command("inspect", V2 / "plate.png", "--model", V2 / "patchcore.boxwood", "--threshold", 1)
    command("search", V1 / "textures.index", V1 / "query.jpg")
    command("eval", shapes, "--model", V2 / "anchor-free.boxwood", "--report", "report.html")
    command("export", V2 / "cnn.boxwood", "cnn.onnx")


def run_servers(shapes):
    with serving(V2 / "anchor-free.boxwood") as client:
        assert client.predict().status == 200
    training = {"method": "anchor-free", "settings": TINY, "steps": 20, "threads": 1, "niceness": 0}
    with running_studio(shutil.copytree(shapes, "project"), training=training) as studio:
        studio.call("POST", "/api/loop/train")  # in a child process
        wait_until(
            lambda: studio.call("GET", "/api/loop")["state"] not in ("training", "proposing")
        )
        status = studio.call("GET", "/api/loop")
        assert status["curve"], status


if __name__ == "__main__":
    command("detect", V1 / "scene.png", "--model", V2 / "anchor-free.boxwood")
    first_upload = time.monotonic() + UPLOAD_DELAY
    data = write_shapes(Path("shapes"), train=6, val=2)
    run_models(data)
    run_servers(data)
    time.sleep(max(0, first_upload - time.monotonic()))
