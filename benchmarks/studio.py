"""How many edits the studio's proposals save: a scripted user labels 100 images over HTTP.

The user takes the image that the studio offers next, and corrects it to the true boxes. Drawing,
deleting or changing a box is one edit. A proposal is kept as it is from IoU 0.7, and so later
rounds learn from it and not from the true box. One with IoU 0.3 or more is moved, and the others
are deleted. A wrong class is a further edit.

The user waits for a round that is running, so the result does not depend on the machine's speed.
With --pace, they take that many seconds for each edit and each image, and never wait.
"""

import argparse
import json
import os
import shutil
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from common import DATA
from scipy.optimize import linear_sum_assignment

import boxwood
from boxwood.structures.boxes import iou

SETS = "bccd", "pennfudan", "thermal_dogs_people"
KEPT_IOU, MOVED_IOU = 0.7, 0.3


def correct(proposals, true_boxes, true_ids):
    """The boxes that the user saves, and a count of what they did."""
    proposed = np.array([one["box"] for one in proposals], float).reshape(-1, 4)
    overlaps = iou(true_boxes, proposed)
    gains = (overlaps >= KEPT_IOU) + (overlaps >= MOVED_IOU) * (1 + overlaps / 100)
    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    matched = {row: column for row, column in pairs if overlaps[row, column] >= MOVED_IOU}
    boxes, tally = [], Counter(boxes=len(true_boxes), deleted=len(proposals) - len(matched))
    for row, (box, class_id) in enumerate(zip(true_boxes.tolist(), true_ids, strict=True)):
        drawn = {"box": box, "class_id": class_id}
        if row not in matched:
            tally["drawn"] += 1
            boxes.append(drawn)
            continue
        proposal, is_kept = proposals[matched[row]], overlaps[row, matched[row]] >= KEPT_IOU
        tally["moved"] += int(not is_kept)
        tally["reclassified"] += proposal["class_id"] != class_id
        boxes.append(proposal | {"class_id": class_id} if is_kept else drawn)
    return boxes, tally


def edits(tally):
    return sum(tally[kind] for kind in ("drawn", "deleted", "moved", "reclassified"))


def true_labels(name, count, folder):
    """Copy `count` evenly spaced images into `folder`, and return the classes and their truth."""
    data, truths = boxwood.read_dataset(DATA / name), {}
    for number in range(count):
        sample = data.samples[number * len(data) // count]
        shutil.copyfile(sample.path, folder / sample.path.name)
        truths[sample.path.name] = sample.truth[sample.truth.is_object]
    return data.classes, truths


@contextmanager
def open_studio(folder, training):
    """Run a studio on `folder`, and yield a function that calls its routes."""
    ready = Future()
    options = {"browser": False, "training": training, "on_ready": ready.set_result}
    thread = threading.Thread(target=boxwood.run_studio, args=[folder], kwargs=options, daemon=True)
    thread.start()
    server = ready.result(timeout=120)

    def call(method, path, body=None):
        with closing(HTTPConnection(urlsplit(server.url).netloc, timeout=60)) as connection:
            headers = {"Authorization": f"Bearer {server.token}"}
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            answer = json.load(response)
        assert response.status == 200, answer
        return answer

    try:
        yield call
    finally:
        server.stop()
        thread.join()


def wait_for_model(call):
    while (status := call("GET", "/api/loop"))["state"] in ("training", "proposing"):
        time.sleep(0.1)
    return status


def label_all(call, classes, truths, pace):
    """Label every image, and return a count of the edits for each."""
    for name in classes:
        project = call("POST", "/api/classes", {"name": name})
    class_ids, tallies = [one["id"] for one in project["classes"]], []
    while offered := call("GET", "/api/next?count=1")["images"]:
        address = f"/api/images/{offered[0]['id']}"
        call("POST", f"/api/loop/propose/{offered[0]['id']}")
        if pace:
            time.sleep(pace)
        else:
            wait_for_model(call)
        image = call("GET", address)
        truth = truths[image["name"]]
        boxes, tally = correct(image["boxes"], truth.boxes, [class_ids[n] for n in truth.labels])
        time.sleep(pace * edits(tally))
        call("PUT", address, {"revision": image["revision"], "boxes": boxes, "done": True})
        tallies.append(tally)
        if not pace:
            wait_for_model(call)
    return tallies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--pace", type=float, default=0, metavar="SECONDS")
    arguments = parser.parse_args()
    training = {"method": arguments.method, "threads": 1, "niceness": 0}
    shares = []
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / name
            folder.mkdir()
            classes, truths = true_labels(name, arguments.images, folder)
            started, cpu = time.monotonic(), sum(os.times()[2:4])
            with open_studio(folder, training) as call:
                tallies = label_all(call, classes, truths, arguments.pace)
                status = wait_for_model(call)
        total, late = sum(tallies, Counter()), sum(tallies[len(tallies) // 2 :], Counter())
        shares.append(edits(total) / total["boxes"])
        print(
            f"{name}: {edits(total)} edits, {shares[-1]:.3f} of drawing; "
            f"{edits(late) / late['boxes']:.3f} in the second half; {dict(total)}; "
            f"{time.monotonic() - started:.0f} s, and {sum(os.times()[2:4]) - cpu:.0f} s of CPU "
            f"in the background; error: {status['error']}"
        )
        for point in status["curve"]:
            print(f"  {point}", flush=True)
    print(f"Mean: {np.mean(shares):.3f}")


if __name__ == "__main__":
    main()
