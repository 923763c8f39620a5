"""Run the same jobs on each platform, and compare the answers with those of Linux on x86-64.

`check_platforms.sh` sets the platforms up, and then starts this.
"""

import argparse
import csv
import io
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import av
import numpy as np
from PIL import Image, ImageDraw

GOLDEN = Path(__file__).resolve().parents[1] / "tests" / "golden"
PATIENCE = 3600  # seconds for one step, since the demo trains very slowly under QEMU

# Names with a space and with letters outside Windows's code page
SCENE, CLIP, PHOTOS = "scène 图.png", "rue 图.mkv", "photos 图"
DRAWN_CLIP = Path("drawn", CLIP).with_suffix(".mp4")

# Absolute tolerances, by the key that holds the number. Whole numbers and text must be equal.
TOLERANCE = 0.002
TOLERANCES = dict.fromkeys(["box", "bbox", "x0", "y0", "x1", "y1", "x", "y"], 0.1)  # pixels
# FFmpeg rounds YUV to RGB differently on x86 and Arm, by up to two levels, which moves boxes.
TOLERANCES |= {"colours": 2.0, "box_in_jpeg": 1.0}

COLOURS = """
import sys, boxwood
print([frame.read().mean((0, 1)).tolist() for frame in boxwood.read_video(sys.argv[1])])
"""

STUDIO = """
import sys, boxwood
small = {"trees": 32, "stages": 2, "samples": 300}
training = {"automatic": False, "method": "acf", "settings": small, "threads": 1, "niceness": 0}
boxwood.run_studio(sys.argv[1], browser=False, training=training)
"""


@dataclass(frozen=True)
class Platform:
    """A Python, and the folder in which it runs one check."""

    python: list[str]
    environment: dict[str, str]
    folder: Path

    @contextmanager
    def start(self, *arguments: str) -> Iterator["Process"]:
        """Run Python with these arguments. It is killed at the end of the block."""
        process = Process([*self.python, *arguments], os.environ | self.environment, self.folder)
        try:
            yield process
        finally:
            process.kill()

    def boxwood(self, *arguments: str) -> str:
        """Run a command that must succeed, and return its standard output."""
        with self.start("-m", "boxwood", *arguments) as process:
            return process.finish()

    def read(self, name: str) -> Any:
        """The rows of a CSV file, or the value in a JSON file."""
        text = (self.folder / name).read_bytes().decode()
        if name.endswith(".csv"):
            rows = csv.DictReader(io.StringIO(text, newline=""))
            return [{key: _number_or_text(cell) for key, cell in row.items()} for row in rows]
        return json.loads(text)


class Process:
    """A running program. Wine needs pipes for all three of its standard streams."""

    def __init__(self, command: list[str], environment: dict[str, str], folder: Path) -> None:
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self._popen = subprocess.Popen(
            command, env=environment, cwd=folder, start_new_session=True, **pipes
        )
        self._output, self._errors = bytearray(), bytearray()
        self._readers = [
            threading.Thread(target=_collect, args=pair, daemon=True)
            for pair in [(self._popen.stdout, self._output), (self._popen.stderr, self._errors)]
        ]
        for reader in self._readers:
            reader.start()

    def wait_for(self, condition: Callable[[], Any]) -> Any:
        """The first true value of `condition`, which must come while the program runs."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            if self._popen.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.5)
        return value

    def wait_for_output(self, pattern: str) -> re.Match[str]:
        return self.wait_for(lambda: re.search(pattern, self._output.decode(errors="replace")))

    def finish(self) -> str:
        """Wait for exit status 0 without a traceback, and return the standard output."""
        self._popen.wait(PATIENCE)
        for reader in self._readers:
            reader.join(2)  # Wine's own services may keep a pipe open
        if self._popen.returncode or b"Traceback" in self._errors:
            raise self._failure()
        return self._output.decode(errors="replace")

    def interrupt(self) -> str:
        """Press Ctrl-C, and `finish`."""
        self._popen.send_signal(signal.SIGINT)
        return self.finish()

    def kill(self) -> None:
        self._popen.kill()
        self._popen.wait()

    def _failure(self) -> RuntimeError:
        errors = self._errors.decode(errors="replace")
        return RuntimeError(f"{self._popen.args} has status {self._popen.poll()}:\n{errors}")


def _collect(pipe: io.BufferedReader, into: bytearray) -> None:
    while data := pipe.read1():
        into += data


def _number_or_text(cell: str) -> Any:
    with suppress(ValueError):
        return json.loads(cell)
    return cell


def check_network(platform: Platform) -> Any:
    """A detector and a classifier on ONNX Runtime."""
    platform.boxwood("detect", SCENE, "--model", "anchor-free.boxwood", "--out", "found.json")
    platform.boxwood("classify", "portrait.png", "--model", "cnn.boxwood", "--out", "classes.csv")
    found = platform.read("found.json")
    assert found
    return {"found": found, "classes": platform.read("classes.csv")}


def check_video(platform: Platform) -> Any:
    """Decoding, a sliding-window detector, encoding, and a second run that replaces the files."""
    for _ in range(2):
        outputs = "--out", "found.csv", "--draw", "drawn"
        platform.boxwood("detect", CLIP, "--model", "acf.boxwood", "--every", "4", *outputs)
    with platform.start("-c", COLOURS, "square.mp4") as process:
        colours = json.loads(process.finish())
    found = platform.read("found.csv")
    assert found
    return {
        "found": found,
        "frames": count_frames(platform.folder / DRAWN_CLIP),
        "colours": colours,
    }


def check_track(platform: Platform) -> Any:
    """`track` with each of its files, and on a pattern of frames."""
    common = "--model", "acf.boxwood", "--line", "entrée 图=40,0,40,95", "--json"
    outputs = "--out", "tracks.csv", "--events", "events.csv", "--report", "report.html"
    summary = json.loads(platform.boxwood("track", CLIP, *common, *outputs, "--draw", "drawn"))
    events = platform.read("events.csv")
    assert events
    assert "entrée 图" in (platform.folder / "report.html").read_text("utf-8")
    return {
        "summary": summary,
        "tracks": platform.read("tracks.csv"),
        "events": events,
        "frames": count_frames(platform.folder / DRAWN_CLIP),
        "pattern": json.loads(platform.boxwood("track", "frames/*.png", *common)),
    }


def check_live(platform: Platform) -> Any:
    """A killed live run leaves whole files, and the next one keeps them and ends on Ctrl-C."""
    first, second = platform.folder / "found.json", platform.folder / "found-2.json"
    with camera(platform.folder / SCENE) as url:
        command = "-m", "boxwood", "detect", url, "--model", "acf.boxwood", "--out", first.name
        with platform.start(*command, "--draw", "drawn") as process:
            process.wait_for(lambda: first.exists() and first.read_bytes().count(b"\n") > 30)
        kept = first.read_bytes()
        with platform.start(*command) as process:
            process.wait_for(lambda: second.exists() and second.read_bytes().count(b"\n") > 3)
            assert "Found" in process.interrupt()  # the summary
    assert first.read_bytes() == kept
    (drawing,) = (platform.folder / "drawn").glob("*.mp4")  # beside the killed run's lock file
    assert count_frames(drawing)
    found = [platform.read(path.name)[0] for path in (first, second)]
    # Frames are dropped while the model loads, so their numbers and times depend on speed.
    return [{"class": row["category_name"], "box_in_jpeg": row["bbox"]} for row in found]


def check_serve(platform: Platform) -> Any:
    """A prediction and the page over HTTP, and then Ctrl-C."""
    with platform.start("-m", "boxwood", "serve", "anchor-free.boxwood", "--port", "0") as process:
        url = process.wait_for_output(r"(http://127\.0\.0\.1:\d+)/")[1]
        found = call(f"{url}/predict", "POST", (platform.folder / SCENE).read_bytes())
        page_type = media_type(url)
        process.interrupt()
    assert found["detections"]
    return {"found": found, "page": page_type}


def check_studio(platform: Platform) -> Any:
    """Label images, train a round in the background process, and get proposals.

    A round has a time limit, so its model depends on speed. The answer therefore says which of
    the true objects were proposed, and holds no scores.
    """
    truth = write_photos(platform.folder / PHOTOS)
    with platform.start("-c", STUDIO, PHOTOS) as process:
        url, token = process.wait_for_output(r"(http://127\.0\.0\.1:\d+)/#token=(\S+)\s").groups()

        def api(path: str, method: str = "GET", body: object = None) -> Any:
            data = None if body is None else json.dumps(body).encode()
            return call(f"{url}/api/{path}", method, data, token)

        def status_at_rest() -> Any:
            status = api("loop")
            return status["state"] not in ("training", "proposing") and status

        class_id = api("classes", "POST", {"name": "pièce 图"})["classes"][0]["id"]
        *labelled, last = api("images")["images"]
        for image in labelled:
            boxes = [{"box": box, "class_id": class_id} for box in truth[image["name"]]]
            api(f"images/{image['id']}", "PUT", {"revision": 0, "boxes": boxes, "done": True})
        api("loop/train", "POST")
        status = process.wait_for(status_at_rest)
        assert status["error"] is None, status
        proposals = [one["box"] for one in api(f"images/{last['id']}")["boxes"]]
        script_type = media_type(f"{url}/static/main.js")
        process.interrupt()
    is_proposed = [
        any(math.dist(box, proposal) < 12 for proposal in proposals) for box in truth[last["name"]]
    ]
    assert all(is_proposed), proposals
    platform.boxwood("convert", f"{PHOTOS}-studio", "exported", "--to", "coco")
    exported = sorted((platform.folder / "exported" / "annotations").iterdir())
    return {
        "round": {key: status["curve"][0][key] for key in ("method", "images", "held_out")},
        "is_proposed": is_proposed,
        "script": script_type,
        "labels": [json.loads(path.read_bytes()) for path in exported],
    }


def check_demo(platform: Platform) -> Any:
    """Training, scoring and drawing."""
    platform.boxwood("demo", "--out", "demo")
    model = "--model", "demo/coins.boxwood"
    scores = json.loads(platform.boxwood("eval", "demo/coins", *model, "--json"))
    with Image.open(platform.folder / "demo" / "found.jpg") as drawing:
        return {"ap50": scores["ap50"], "drawing": list(drawing.size)}


CHECKS = {
    "network": check_network,
    "video": check_video,
    "track": check_track,
    "live": check_live,
    "serve": check_serve,
    "demo": check_demo,
    "studio": check_studio,  # after the demo, whose kernels it needs within a round's time limit
}


def write_inputs(folder: Path) -> None:
    """Copy models and images from the golden files, and make a video that pans over one image."""
    for name in ("v1/acf.boxwood", "v1/portrait.png", "v2/anchor-free.boxwood", "v2/cnn.boxwood"):
        shutil.copy(GOLDEN / name, folder)
    shutil.copy(GOLDEN / "v2" / "square.mp4", folder)
    shutil.copy(GOLDEN / "v1" / "scene.png", folder / SCENE)
    scene = np.asarray(Image.open(folder / SCENE).convert("RGB"))
    (folder / "frames").mkdir()
    with av.open(folder / CLIP, "w") as video:
        # Lossless RGB, so that every platform gets the same pixels.
        stream = video.add_stream("ffv1", 10, pix_fmt="bgr0")
        stream.height, stream.width = scene.shape[0], scene.shape[1] + 48
        for number in range(16):
            frame = np.pad(scene, [(0, 0), (3 * number, 48 - 3 * number), (0, 0)], "edge")
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
            Image.fromarray(frame).save(folder / "frames" / f"{number}.png")
        video.mux(stream.encode(None))


def write_photos(folder: Path) -> dict[str, list[list[int]]]:
    """Write images of two discs on noise, and return each one's boxes."""
    folder.mkdir()
    rng, truth = np.random.default_rng(0), {}
    for number in range(9):
        noise = Image.fromarray(rng.integers(0, 140, (12, 16, 3), np.uint8))
        image, name = noise.resize((160, 120)), f"é {number}.png"
        corners = (rng.integers(8, 36, (2, 2)) + np.array([[0, 0], [76, 36]])).tolist()
        truth[name] = [[x, y, x + 36, y + 36] for x, y in corners]
        for box in truth[name]:
            ImageDraw.Draw(image).ellipse(box, "gold")
        image.save(folder / name)
    return truth


@contextmanager
def camera(image: Path) -> Iterator[str]:
    """Yield the URL of an MJPEG stream on loopback, which repeats one image ten times a second."""
    jpeg = io.BytesIO()
    Image.open(image).convert("RGB").save(jpeg, "JPEG", quality=95)
    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                while True:
                    self.wfile.write(head.encode() + jpeg.getvalue() + b"\r\n")
                    time.sleep(0.1)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/door"
        finally:
            server.shutdown()


def call(url: str, method: str, body: bytes | None, token: str | None = None) -> Any:
    headers = {"Content-Type": "application/octet-stream"}
    if token:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    with urlopen(Request(url, body, headers, method=method), timeout=PATIENCE) as response:
        return json.load(response)


def media_type(url: str) -> str:
    with urlopen(url, timeout=PATIENCE) as response:
        return response.headers.get_content_type()


def count_frames(path: Path) -> int:
    with av.open(path) as container:
        return sum(1 for _ in container.decode(video=0))


def differences(expected: Any, actual: Any, place: tuple[Any, ...] = ()) -> Iterator[str]:
    """Each place at which two JSON values differ by more than rounding."""
    kinds = {type(expected), type(actual)}
    if kinds == {dict} and expected.keys() == actual.keys():
        for key in expected:
            yield from differences(expected[key], actual[key], (*place, key))
    elif kinds == {list} and len(expected) != len(actual):
        yield f"{place}: {len(actual)} items, and not {len(expected)}"
    elif kinds == {list}:
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from differences(*pair, (*place, index))
    elif kinds in ({float}, {float, int}):
        tolerance = max(TOLERANCES.get(key, TOLERANCE) for key in place)
        if not math.isclose(expected, actual, abs_tol=tolerance):
            yield f"{place}: {actual}, and not {expected}"
    elif expected != actual:
        yield f"{place}: {actual!r}, and not {expected!r}"


def platform_at(root: Path, name: str, check: str) -> Platform:
    """One of the Pythons that the shell script set up, with a new folder that holds the inputs."""
    home = root / name
    environment = {"PYTHONPATH": str(home / "site"), "NUMBA_CACHE_DIR": str(home / "kernels")}
    if name == "x86":
        python = [sys.executable, "-S"]
    elif name == "arm":
        python = [str(home / "python")]
    else:
        python = ["wine", str(home / "python" / "python.exe")]
        environment = {
            "PYTHONPATH": "",
            "NUMBA_CACHE_DIR": f"Z:{home / 'kernels'}",
            "WINEPREFIX": str(home / "wine"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "ucrtbase=n,b",  # Wine's own lacks functions that NumPy calls
            "LC_ALL": "C.UTF-8",
        }
    environment["ORT_DISABLE_TELEMETRY"] = "1"
    folder = home / "runs" / check
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(root / "inputs", folder)
    return Platform(python, environment, folder)


def run_check(root: Path, name: str, check: str, expected: Any = None) -> Any:
    """Run a check and print its verdict. Return its answer, or None if it failed."""
    started, platform = time.monotonic(), platform_at(root, name, check)
    try:
        answer = CHECKS[check](platform)
        (platform.folder / "answer.json").write_text(json.dumps(answer, indent=1))
        problems = [] if expected is None else list(differences(expected, answer))
    except Exception:
        problems = [traceback.format_exc()]
    verdict = "FAILED" if problems else "ok"
    print(f"{name:8}{check:8}{verdict:7}{time.monotonic() - started:4.0f} s", flush=True)
    for problem in problems[:10]:
        print(f"    {problem}", flush=True)
    return None if problems else answer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--platform", action="append", choices=["windows", "arm"])
    parser.add_argument("--check", action="append", choices=CHECKS)
    arguments = parser.parse_args()
    root = arguments.folder
    shutil.rmtree(root / "inputs", ignore_errors=True)
    (root / "inputs").mkdir()
    write_inputs(root / "inputs")
    failures = 0
    for check in arguments.check or CHECKS:
        expected = run_check(root, "x86", check)
        if expected is None:
            failures += 1
            continue
        for name in arguments.platform or ["windows", "arm"]:
            failures += run_check(root, name, check, expected) is None
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
