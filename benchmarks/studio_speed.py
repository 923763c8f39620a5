"""The studio's speed, over HTTP against the real command: python benchmarks/studio_speed.py

- From a cold start on 10,000 images to the first screen: the page and its files, the project, a
  grid of 60 thumbnails and the first image.
- The next 12-megapixel JPEG, never asked for before, while the model trains.
- kill -9 during that training, amid edits.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

import boxwood

CONNECTIONS = 6  # as a browser has
STATIC = Path(boxwood.__file__).parent / "studio" / "static"


@contextmanager
def studio(folder):
    """Yield a function that makes a request, and the process. It ends with kill -9."""
    command = [sys.executable, "-m", "boxwood", "studio", str(folder), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        address = next(line for line in process.stdout if "#token=" in line)
        port, token = re.search(r":(\d+)/#token=(\S+)", address).groups()

        def call(path, method="GET", body=None):
            with closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
                headers = {"Authorization": f"Bearer {token}"}
                connection.request(method, path, body and json.dumps(body), headers)
                answer = connection.getresponse()
                contents = answer.read()
            assert answer.status == 200, contents
            return json.loads(contents) if "json" in answer.headers["Content-Type"] else contents

        try:
            yield call, process
        finally:
            process.kill()


def photograph(width, height, seed):
    """A photograph with sensor noise and three red discs, and their boxes."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(data.astronaut()).resize((width, height), Image.Resampling.BICUBIC)
    side = width // 10
    corners = rng.integers(0, (width - side, height - side), (3, 2)).tolist()
    boxes = [[x, y, x + side, y + side] for x, y in corners]
    for box in boxes:
        ImageDraw.Draw(image).ellipse(box, "red", "white", side // 10)
    noise = rng.integers(0, 12, (height, width, 1), np.uint8)
    return Image.fromarray(np.minimum(image, 243) + noise), boxes


def first_screen(folder):
    folder.mkdir()
    photograph(1280, 960, 0)[0].save(folder / "0.jpg", quality=90)
    for number in range(1, 10_000):
        os.link(folder / "0.jpg", folder / f"{number}.jpg")
    for name in "new project", "reopened":
        started, before = time.perf_counter(), os.times()
        with studio(folder) as (call, _), ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(call, (f"/static/{file.name}" for file in STATIC.glob("*.*"))))
            assert call("/api/project")["counts"]["all"] == 10_000
            images = call("/api/images?limit=60")["images"]
            list(pool.map(call, (f"/api/images/{image['id']}/thumbnail" for image in images)))
            call(f"/api/images/{call('/api/next')['images'][0]['id']}/view")
            seconds = time.perf_counter() - started
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"first screen of 10,000 images, {name}: {seconds:.2f} s ({cpu:.2f} s of CPU)")


def while_training(folder, labelled=10, unseen=20):
    folder.mkdir()
    edits = []
    for number in range(labelled):
        image, boxes = photograph(4000, 3000, number)
        image.save(folder / f"{number:02}.jpg", quality=92)
        edits.append({"done": True, "boxes": [{"box": box, "class_id": 1} for box in boxes]})
    for number in range(labelled, labelled + unseen):
        os.link(folder / "00.jpg", folder / f"{number:02}.jpg")
    print(f"each image has {(folder / '00.jpg').stat().st_size / 1e6:.1f} MB")
    acknowledged = []

    def keep_editing():
        with suppress(OSError, http.client.HTTPException):
            while True:
                edit = {"revision": len(acknowledged) + 1, **edits[0]}
                acknowledged.append(call("/api/images/1", "PUT", edit)["revision"])

    with studio(folder) as (call, process):
        call("/api/classes", "POST", {"name": "disc"})
        for image_id, edit in enumerate(edits, 1):
            call(f"/api/images/{image_id}", "PUT", {"revision": 0, **edit})
        while (status := call("/api/loop"))["state"] != "training":
            assert not status["error"], status
            time.sleep(0.2)
        time.sleep(5)
        times = []
        for image_id in range(labelled + 1, labelled + unseen + 1):
            started = time.perf_counter()
            call(f"/api/images/{image_id}")
            call(f"/api/images/{image_id}/view")
            times.append(time.perf_counter() - started)
        print(f"next 12-megapixel image: median {np.median(times):.3f} s, worst {max(times):.3f} s")
        editor = threading.Thread(target=keep_editing)
        editor.start()
        time.sleep(1)
        assert call("/api/loop")["state"] == "training"
        process.kill()
        editor.join()
    with studio(folder) as (call, _):
        lost = max(0, acknowledged[-1] - call("/api/images/1")["revision"])
        assert call("/api/project")["counts"]["done"] == labelled
        print(f"kill -9 during training: {lost} of {len(acknowledged)} acknowledged edits lost")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        first_screen(Path(scratch) / "many")
        while_training(Path(scratch) / "large")
