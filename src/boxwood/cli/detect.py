import json
import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from boxwood.cli import options
from boxwood.cli.process import stdout_has_failed
from boxwood.cli.terminal import say, say_json

if TYPE_CHECKING:
    from boxwood.workflows.running import Result


def detect(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Pictures, videos, folders or patterns; or camera:0, or a stream's URL.",
        ),
    ],
    model: Annotated[str, Option("--model", metavar="MODEL", help=options.MODEL_HELP)] = "people",
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write every box: .json (COCO), .csv or .jsonl.")
    ] = None,
    counts: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write a row a picture, a column a class.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the boxes into this folder.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, metavar="X", help="The least score.  [default: the model's own]"),
    ] = None,
    every: options.Every = 1,
    frames: options.Frames = None,
    changes: options.Changes = None,
    threads: options.Threads = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Find objects in pictures and video."""
    from boxwood.workflows.cluster.detecting import remotely
    from boxwood.workflows.detection import Outputs, detect_in
    from boxwood.workflows.loading import ModelSource

    wanted = options.frame_choice(frames, every)
    source = ModelSource(model, options.pairs(changes), device)
    with ExitStack() as stack:
        remote = stack.enter_context(remotely(source, cluster, threads))
        detector = source.detector(threads)
        outputs, tally = Outputs(out, counts, draw, force), _Tally(detector.classes)
        run = detect_in(
            detector,
            inputs,
            outputs,
            threshold=threshold,
            frames=wanted,
            remote=remote,
            protected=source.files,
        )
        stack.enter_context(closing(run))
        if as_json and not (out or counts):
            _say_detections(run, tally)
            return
        for result in run:
            names = tally.add(result)
            if not (out or counts):
                say(f"{_place(result)}: {_in_words(Counter(names))}")
                sys.stdout.flush()  # another program may be following a camera through a pipe
                if stdout_has_failed() and not draw:
                    break

    if as_json:
        say_json(tally.summary())
        return
    if tally.seen.total() > 1 or out or counts:
        seen = " and ".join(f"{n} {kind}{'s' * (n != 1)}" for kind, n in tally.seen.items())
        say(f"Found {_in_words(tally.totals)} in {seen}.")
    for written in outputs.written:
        say(f"Wrote {written}")


class _Tally:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self.totals = Counter(dict.fromkeys(classes, 0))
        self.seen: Counter[str] = Counter()

    def add(self, result: "Result") -> list[str]:
        """Count a result, and give the class of each of its boxes."""
        names = [self._classes[label] for label in result.found.labels.tolist()]
        self.totals.update(names)
        self.seen["picture" if result.frame is None else "frame"] += 1
        return names

    def summary(self) -> dict[str, object]:
        return {"images": self.seen.total(), "counts": self.totals}


def _say_detections(results: Iterator["Result"], tally: _Tally) -> None:
    """Rows wait on disk: memory stays flat, and a failure prints no half of a JSON value."""
    from boxwood.formats.writing import rows_of
    from boxwood.storage import writing

    with writing(Path(gettempdir())), TemporaryFile("w+", encoding="ascii") as rows:
        separator = "\n"
        for result in results:
            name, found, frame, time = result
            where = {"file_name": name} | ({} if frame is None else {"frame": frame, "time": time})
            for label, (_, score, box, mask) in zip(tally.add(result), rows_of(found), strict=True):
                row = {**where, "class": label, "score": score, "box": box, **mask}
                rows.write(f"{separator}  {json.dumps(row)}")
                separator = ",\n"
        rows.seek(0)
        sys.stdout.write(json.dumps(tally.summary()).removesuffix("}") + ', "detections": [')
        shutil.copyfileobj(rows, sys.stdout)
        sys.stdout.write("\n]}\n")


def _place(result: "Result") -> str:
    if result.frame is None:
        return result.name
    return f"{result.name}, frame {result.frame} at {result.time:.2f} s"


def _in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count) or "nothing"
