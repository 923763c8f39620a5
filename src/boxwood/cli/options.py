"""Arguments and options that several commands share, and their parsing."""

import inspect
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

import boxwood
from boxwood.api.frontend import UsageError, log_dataset_summary, read_training_data

Data = Annotated[Path, Argument(metavar="DATA", help="A labelled folder, or a label file.")]
Format = Annotated[
    str | None, Option(metavar="NAME", help="The label format, where it is not recognised.")
]
ReadOptions = Annotated[
    list[str] | None,
    Option("--read", metavar="KEY=VALUE", help="A label reading option, as an error may suggest."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting; see `boxwood methods NAME`."),
]
Find = Annotated[
    str | None,
    Option(metavar="NAME,NAME", help='Objects to find by name, or as in "cap=black plastic cap".'),
]
ZeroShotModel = Annotated[
    str | None,
    Option("--model", metavar="MODEL", help="The zero-shot detector of --find, as hf:OWNER/NAME."),
]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="Cores to use.  [default: all]")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu or cuda, for a network.  [default: a GPU if any]")
]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write an HTML report.")]
Force = Annotated[
    bool, Option("--force", help="Replace files that are not earlier output of the same kind.")
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON value.")]

Every = Annotated[int, Option(min=1, metavar="N", help="Take every Nth frame of a video.")]
Frames = Annotated[
    str | None, Option(metavar="A:B", help="Take frames from A to before B; the first is 0.")
]
Regions = Annotated[
    list[str] | None,
    Option("--region", metavar="X,Y,X,Y,...", help="Look only in this polygon or rectangle."),
]
Ignore = Annotated[
    list[str] | None, Option(metavar="X,Y,X,Y,...", help="Leave out this polygon or rectangle.")
]
PixelSize = Annotated[
    float | None, Option(metavar="MM", help="Measure in millimetres: the side of one pixel.")
]
TrainSplit = Annotated[
    str | None, Option(metavar="S", help="The split, or a list of images, to train on.")
]
ValSplit = Annotated[
    str | None, Option(metavar="S", help="The split, or a list of images, to validate on.")
]
Steps = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Train a network for N steps, without a time limit."),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="The random seed.")]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread the work over a Ray cluster: HOST:PORT, auto or local."),
]

MODEL_HELP = (
    "A .boxwood, .onnx, .mat or cascade .xml file; `everyday`; `people`; `faces`; `coco`; "
    "or hf:OWNER/NAME or its folder."
)
DEFAULT_MODEL_NOTE = (
    "Model: everyday, which finds people, vehicles and some animals. --model chooses another."
)
Threshold = Annotated[
    float | None,
    Option(min=0, max=1, metavar="X", help="The confidence threshold.  [default: the model's own]"),
]

_NOT_READ_OPTIONS = ("path", "format", "need_pictures", "strict")  # the commands set these


class StrictCommand(TyperCommand):
    """Refuses a second value for an option that takes one. Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments, after which `--help` has had its turn, and check for repeats."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        remaining = super().parse_args(ctx, args)
        for option, times in Counter(given).items():
            takes_one = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if takes_one and times > 1:
                name = option.opts[0]
                ctx.fail(f"{name} is given {times} times, but {self.name} takes one. Give it once.")
        return remaining


def parse_pairs(given: list[str] | None) -> dict[str, Any]:
    """KEY=VALUE arguments, by key."""
    values: dict[str, Any] = {}
    for text in given or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"{text!r} must be written KEY=VALUE.")
        key, value = key.strip().replace("-", "_"), value.strip()
        if values.setdefault(key, value) != value:
            raise UsageError(f"{key} is given as {values[key]} and as {value}. Give it once.")
    return values


def parse_named(given: list[str] | None, option: str, form: str) -> dict[str, str]:
    """Arguments whose key is the user's own name for something, such as NAME=FILE."""
    values = {}
    for text in given or ():
        name, _, value = map(str.strip, text.partition("="))
        if not (name and value) or name in values:
            raise UsageError(f"Write each {option} as {form}, with a name of its own.")
        values[name] = value
    return values


def parse_settings(given: list[str] | None, function: Callable[..., object]) -> dict[str, Any]:
    """The --set options, as keywords for `function`, whose own arguments are not settings."""
    settings = parse_pairs(given)
    if clashes := settings.keys() & inspect.signature(function).parameters.keys():
        raise UsageError(
            f"{min(clashes)} is not a setting. See the command's --help for its options, and "
            "`boxwood methods NAME` for the settings."
        )
    return settings


def parse_frames(text: str | None, every: int) -> range:
    """The frames that --frames and --every choose."""
    ends = re.fullmatch(r"\s*(\d{0,15})\s*:\s*(\d{0,15})\s*", text or ":")
    if not ends:
        raise UsageError(f"--frames {text}: write it as 100:200, 100: or :200.")
    return boxwood.frame_range(int(ends[1] or 0), int(ends[2]) if ends[2] else None, every)


def parse_names(text: str | None) -> list[str] | None:
    """The names in A,B,C, each once."""
    if text is None:
        return None
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def load_model(
    model: str | None,
    settings: list[str] | None,
    threads: int | None,
    device: str | None,
    find: str | None = None,
) -> "boxwood.Model":
    """Open a model as the options say."""
    changes = parse_settings(settings, boxwood.load)
    return boxwood.load(model, find=find, threads=threads, device=device, **changes)


def read_data(
    path: Path, format: str | None, read: list[str] | None, **fixed: Any
) -> "boxwood.Dataset":
    """Read a data set as the options say."""
    return boxwood.read_dataset(path, format=format, **parse_read_options(read), **fixed)


def parse_read_options(read: list[str] | None) -> dict[str, Any]:
    """The --read options, as keywords for `read_dataset`."""
    parameters = inspect.signature(boxwood.read_dataset).parameters
    keys = [key for key in parameters if key not in _NOT_READ_OPTIONS]
    choices = parse_pairs(read)
    if unknown := choices.keys() - keys:
        raise UsageError(f"--read has no {min(unknown)}. Choose from: {', '.join(keys)}.")
    return choices


def open_training_data(
    path: Path, method: str, format: str | None, read: list[str] | None
) -> "boxwood.Dataset":
    """As `open_data`, but for a method that may need no labels."""
    data = read_training_data(path, method, format=format, **parse_read_options(read))
    log_dataset_summary(data, path)
    return data


def open_data(
    path: Path, format: str | None, read: list[str] | None, **fixed: Any
) -> "boxwood.Dataset":
    """Read a data set, and log its size and its problems in short."""
    data = read_data(path, format, read, **fixed)
    log_dataset_summary(data, path)
    return data
