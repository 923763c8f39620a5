"""How many edits the studio's proposals save: a scripted user labels 100 images of each set.

The user takes the image that the studio offers next, and corrects it to the true boxes. Drawing,
deleting or changing a box is one edit. A proposal is kept as it is from IoU 0.7, and so later
rounds learn from it and not from the true box. One with IoU 0.3 or more is moved, and the others
are deleted. A wrong class is a further edit.

The user has agreed to proposals by name, takes 2 s to look at an image and 2 s for each edit, and
never waits. The clock is simulated, so a busy machine gives the same result: the studio's jobs
share one core, proposals first, and each ends once it has had the CPU time that it really took.
"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import DATA
from msgspec.structs import replace
from scipy.optimize import linear_sum_assignment

import boxwood
from boxwood.data.project.records import Box, Edit
from boxwood.errors import BoxwoodError, Cancelled
from boxwood.labelling import by_name
from boxwood.labelling.loop import Loop
from boxwood.labelling.project import open_project
from boxwood.labelling.rounds import LoopSettings
from boxwood.runtime.worker import Job
from boxwood.structures.boxes import iou

SETS = "bccd", "pennfudan", "thermal_dogs_people", "glue_tubes"
NAMES = {  # as a user would name the classes
    "Platelets": "platelet",
    "RBC": "red blood cell",
    "WBC": "white blood cell",
    "tube": "glue tube",
}
KEPT_IOU, MOVED_IOU = 0.7, 0.3


def correct(proposals, true_boxes, true_ids):
    """The boxes that the user saves, and a count of what they did."""
    proposed = np.array([one.box for one in proposals], float).reshape(-1, 4)
    overlaps = iou(true_boxes, proposed)
    gains = (overlaps >= KEPT_IOU) + (overlaps >= MOVED_IOU) * (1 + overlaps / 100)
    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    matched = {row: column for row, column in pairs if overlaps[row, column] >= MOVED_IOU}
    boxes, tally = [], Counter(boxes=len(true_boxes), deleted=len(proposals) - len(matched))
    for row, (box, class_id) in enumerate(zip(true_boxes.tolist(), true_ids, strict=True)):
        drawn = Box(tuple(box), class_id)
        if row not in matched:
            tally["drawn"] += 1
            boxes.append(drawn)
            continue
        proposal, is_kept = proposals[matched[row]], overlaps[row, matched[row]] >= KEPT_IOU
        tally["moved"] += int(not is_kept)
        tally["reclassified"] += proposal.class_id != class_id
        boxes.append(replace(proposal, class_id=class_id) if is_kept else drawn)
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


class SimulatedWorker:
    """Stands in for a background process. Its job runs only when `work` gives it time."""

    def __init__(self, niceness=0):
        self.running = self._outcome = None
        self._seconds_left = self.seconds = 0.0

    def submit(self, function, *arguments):
        self.running = job = Job(partial(function, *arguments), self)
        return job

    def work(self, seconds):
        """Spend up to so many seconds on the job, and return those that are left over."""
        if self._outcome is None:
            self._outcome, self._seconds_left = run_timed(self.running)
        spent = min(seconds, self._seconds_left)
        self._seconds_left -= spent
        self.seconds += spent
        if not self._seconds_left:
            self._end(self._outcome)
        return seconds - spent

    def cancel(self, job):
        self._end(partial(job.future.set_exception, Cancelled()))

    def close(self):
        if self.running:
            self.cancel(self.running)

    def _end(self, outcome):
        self.running = self._outcome = None
        outcome()


def run_timed(job):
    """Run a job. Returns a function that hands over its outcome, and its CPU time in seconds."""
    started = time.process_time()
    try:
        outcome = partial(job.future.set_result, job.call())
    except BoxwoodError as error:
        outcome = partial(job.future.set_exception, error)
    return outcome, time.process_time() - started


def pass_time(loop, seconds):
    """Let the studio work for so many simulated seconds."""
    lanes = (loop.proposer.stepper, loop.proposer.worker), (loop.stepper, loop.project.worker)
    while True:
        # The loop wakes the proposer, so it has to come to rest first.
        for stepper, worker in reversed(lanes):
            while stepper.is_busy and not worker.running:
                time.sleep(0.002)
        busy = [worker for _, worker in lanes if worker.running]
        if not (busy and seconds):
            return
        seconds = busy[0].work(seconds)


def label_all(loop, truths, class_ids, pace):
    """Label every image, and return a count of the edits for each."""
    project, tallies = loop.project, []
    while offered := project.next_images():
        loop.proposer.propose_next(offered[0].id)
        pass_time(loop, pace)
        image = project.image(offered[0].id)
        truth = truths[image.name]
        boxes, tally = correct(image.boxes, truth.boxes, [class_ids[n] for n in truth.labels])
        pass_time(loop, pace * edits(tally))
        project.save(image.id, Edit(image.revision, tuple(boxes), done=True))
        pass_time(loop, 0)
        tallies.append(tally)
    return tallies


def measure(name, folder, options):
    """Label one set, print how it went, and return the edits for each box."""
    classes, truths = true_labels(name, options.images, folder)
    names = [NAMES.get(one, one) for one in classes]
    with open_project(folder) as project:
        class_ids = [project.store.add_class(one) for one in names]
        by_name.agree(project.store)
        loop = Loop(project, LoopSettings(method=options.method, threads=1))
        tallies = label_all(loop, truths, class_ids, options.pace)
        history = loop.status().state.history
    total, late = sum(tallies, Counter()), sum(tallies[len(tallies) // 2 :], Counter())
    print(
        f"{name}: {edits(total) / total['boxes']:.3f} edits a box, and "
        f"{edits(late) / late['boxes']:.3f} in the second half; {dict(total)}; "
        f"{options.pace * (len(tallies) + edits(total)):.0f} s, with "
        f"{project.worker.seconds:.0f} s of training and {loop.proposer.worker.seconds:.0f} s of "
        f"proposing; error: {history.error or loop.proposer.state.error}"
    )
    for one in history.rounds:
        print(f"  {one.images} images: {one.method}, held-out AP {one.score:.2f}", flush=True)
    return edits(total) / total["boxes"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--pace", type=float, default=2, metavar="SECONDS")
    options, shares = parser.parse_args(), []
    for name in options.sets:
        with (
            tempfile.TemporaryDirectory() as scratch,
            patch("boxwood.labelling.project.Worker", SimulatedWorker),
            patch("boxwood.labelling.proposer.Worker", SimulatedWorker),
        ):
            folder = Path(scratch) / name
            folder.mkdir()
            shares.append(measure(name, folder, options))
    print(f"Mean: {np.mean(shares):.3f}")


if __name__ == "__main__":
    main()
