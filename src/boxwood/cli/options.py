"""Arguments and options that several commands share."""

import logging
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from boxwood.errors import UsageError

if TYPE_CHECKING:
    from boxwood.data.dataset import Dataset

log = logging.getLogger(__name__)

Data = Annotated[Path, Argument(metavar="DATA", help="A labelled folder, or a label file.")]
Format = Annotated[
    str | None, Option(metavar="NAME", help="The label format, where it is not recognised.")
]
Reading = Annotated[
    list[str] | None,
    Option(
        "--read", metavar="KEY=VALUE", help="Settle a doubt about the labels when one is named."
    ),
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting; see `boxwood methods NAME`."),
]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="Cores to use.  [default: all]")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu or cuda, for a network.  [default: a GPU if any]")
]
Minutes = Annotated[
    float | None,
    Option(metavar="N", help="The most time to train for.  [default: 5 for a network]"),
]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Also write a page with charts and pictures.")
]
Force = Annotated[
    bool, Option("--force", help="Replace files that are not earlier output of the same kind.")
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON value.")]

Inputs = Annotated[
    list[str], Argument(metavar="INPUT...", help="Pictures, videos, folders or patterns.")
]
Every = Annotated[int, Option(min=1, metavar="N", help="Take every Nth frame of a video.")]
Frames = Annotated[
    str | None, Option(metavar="A:B", help="Take frames from A to before B; the first is 0.")
]
Learnt = Annotated[
    str | None, Option(metavar="S", help="The split, or list of pictures, to learn from.")
]
Validated = Annotated[
    str | None, Option(metavar="S", help="The split, or list of pictures, to validate on.")
]
Steps = Annotated[
    int | None, Option(min=1, metavar="N", help="Train a network for N steps, not by the clock.")
]
Seed = Annotated[int, Option(min=0, metavar="N", help="Fixes every random choice.")]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread the work over a Ray cluster: HOST:PORT, auto or local."),
]

MODEL_HELP = "A .boxwood, .onnx or .mat file; `people`; or a pretrained hf:OWNER/NAME or folder."

_READING_KEYS = (
    "pictures",
    "voc_pixels",
    "boxes_on",
    "wrong_size",
    "subset",
    "every",
    "point_size",
    "unlabelled",
    "class_field",
    "box_layout",
    "yolo_rows",
    "mask_values",
)


def pairs(given: list[str] | None) -> dict[str, Any]:
    """KEY=VALUE arguments by key."""
    values = {}
    for text in given or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"{text!r} must be written KEY=VALUE.")
        values[key.strip().replace("-", "_")] = value.strip()
    return values


def frame_choice(text: str | None, every: int) -> range:
    from boxwood.media.video import frame_range

    if not (ends := re.fullmatch(r"\s*(\d{0,15})\s*:\s*(\d{0,15})\s*", text or ":")):
        raise UsageError(f"--frames {text}: write it as 100:200, 100: or :200.")
    return frame_range(int(ends[1] or 0), int(ends[2]) if ends[2] else None, every)


def names(text: str | None) -> list[str] | None:
    """Those of A,B,C, each once."""
    if text is None:
        return None
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def read_data(path: Path, format: str | None, reading: list[str] | None, **fixed: Any) -> "Dataset":
    """Read a data set as the options say."""
    from boxwood.formats import read_dataset

    choices = pairs(reading)
    if unknown := choices.keys() - _READING_KEYS:
        raise UsageError(f"--read has no {min(unknown)}. Choose from: {', '.join(_READING_KEYS)}.")
    return read_dataset(path, format=format, **choices, **fixed)


def open_data(path: Path, format: str | None, reading: list[str] | None, **fixed: Any) -> "Dataset":
    """Read a data set, and give the short form of `check`, which decodes no picture."""
    from boxwood.data.review import describe_unread, label_problems

    data = read_data(path, format, reading, **fixed)
    boxes = sum(len(sample.truth) for sample in data)
    labels = f"{boxes} boxes" if data.task == "detect" else f"{len(data.classes)} classes"
    labels += ", model-labelled" * bool(data.notices)
    log.info("%s: %s, %d pictures, %s.", path, data.format, len(data), labels)
    if data.unread_files:
        log.info("%s", describe_unread(data))
    problems = label_problems(data)
    for kind, count in Counter(problem.kind for problem in problems).items():
        first = next(problem for problem in problems if problem.kind == kind)
        log.warning("%s (%d), such as %s", kind, count, first)
    if problems:
        log.info("`boxwood check` lists every problem.")
    return data
