"""Reading and changing settings, which are frozen dataclasses with annotated fields."""

import dataclasses
import difflib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar, get_type_hints

import msgspec
from msgspec import Meta

from boxwood.errors import UsageError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Settings = TypeVar("Settings")

Overlap = Annotated[
    float, Meta(gt=0, le=1, description="The NMS IoU threshold: more overlap suppresses a box.")
]
Mirror = Annotated[
    bool | None,
    Meta(description="Augment with horizontal flips. Unset: on, unless all objects face one way."),
]
MaxNovelty = Annotated[
    Annotated[float, Meta(gt=0, le=1e6)] | None,
    Meta(description="An image that is more unlike the training images is unsure. none: never."),
]
Passes = Annotated[
    int, Meta(ge=0, le=1000, description="Passes of Monte Carlo dropout, such as 30; 0 for none.")
]
Precision = Annotated[
    Literal["auto", "int8", "float32"],
    Meta(description="The arithmetic on a CPU. auto: int8 where it is faster and as accurate."),
]
_Pixels = Annotated[float, Meta(ge=1, le=1e6)]


def _check_tile(tile: int | None) -> None:
    if tile and tile < 64:
        raise UsageError(f"tile={tile} is too small. Give 64 or more, or 0 for no tiles.")


@dataclasses.dataclass(frozen=True, slots=True)
class DetectorSettings:
    """The settings of every detector. `AT_LOAD` names those that can change after training."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ("min_size", "max_size", "tile", "overlap", "overlap_of")

    min_size: Annotated[
        _Pixels | None,
        Meta(description="The smallest object to detect: its longer side, in pixels."),
    ] = None
    max_size: Annotated[
        _Pixels | None,
        Meta(description="The largest object to detect: its longer side, in pixels."),
    ] = None
    tile: Annotated[
        Annotated[int, Meta(ge=0, le=2**20)] | None,
        Meta(description="The tile size in pixels; 0 turns tiling off. Unset: as needed."),
    ] = None
    overlap: Overlap = 0.45
    overlap_of: Annotated[
        Literal["smaller", "union"],
        Meta(
            description="What NMS divides the intersection by: the union (IoU), or the smaller box."
        ),
    ] = "union"

    def __post_init__(self) -> None:
        if self.min_size and self.max_size and self.min_size > self.max_size:
            raise UsageError(f"min_size={self.min_size:g} is above max_size={self.max_size:g}.")
        _check_tile(self.tile)


@dataclasses.dataclass(frozen=True, slots=True)
class ClassifierSettings:
    """The settings of every classifier. `AT_LOAD` names those that can change after training."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ("max_novelty",)

    max_novelty: MaxNovelty = dataclasses.field(default=1.0, kw_only=True)


AnomalySize = Annotated[
    int,
    Meta(
        ge=32,
        le=1024,
        multiple_of=32,
        description="The side of the square input. The default grows for large images.",
    ),
]


@dataclasses.dataclass(frozen=True, slots=True)
class AnomalySettings:
    """The settings of every anomaly detector. `AT_LOAD` names those that can change later."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ()
    # Whether `train` scores each image as if it were unseen, so that none need be held out.
    CROSS_VALIDATES: ClassVar[bool] = False
    GENERATES: ClassVar[bool] = False  # whether its PyTorch backend is a `GenerativeBackend`
    TAKES_WHOLE_IMAGE: ClassVar[bool] = False  # whether its network needs no tiles cut for it
    LARGEST_CHOSEN_SIZE: ClassVar[int] = 832  # to which the default `size` grows for large images

    false_positive_rate: Annotated[
        float, Meta(gt=0, le=0.5, description="The share of good images that may be rejected.")
    ] = 0.05
    size: AnomalySize = 256
    examples: Annotated[
        int, Meta(ge=0, le=256, description="Small good images to keep, to show beside rejects.")
    ] = dataclasses.field(default=32, kw_only=True)
    tile: Annotated[
        Annotated[int, Meta(ge=0, le=2**20)] | None,
        Meta(description="The tile size in pixels; 0 turns tiling off. Unset: as needed."),
    ] = None

    def __post_init__(self) -> None:
        _check_tile(self.tile)


@dataclasses.dataclass(frozen=True, slots=True)
class SemanticSettings:
    """The settings of every semantic segmenter. `AT_LOAD` names those that can change later."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ("tile",)

    size: Annotated[
        Annotated[int, Meta(ge=64, le=2048, multiple_of=32)] | None,
        Meta(description="The input's longer side, a multiple of 32. Unset: to suit your regions."),
    ] = None
    tile: Annotated[
        Annotated[int, Meta(ge=0, le=2**20)] | None,
        Meta(description="The pixels that `size` spans; 0 for the whole image. Unset: as needed."),
    ] = None

    def __post_init__(self) -> None:
        _check_tile(self.tile)


ClipSize = Annotated[
    int, Meta(ge=16, le=512, description="The side of the square that frames are stretched to.")
]
ClipRate = Annotated[
    float, Meta(ge=0.01, le=240, description="The frames a second that video is resampled to.")
]
ClipWindow = Annotated[
    int, Meta(ge=1, le=256, description="The frames that the network sees at once, at that rate.")
]


@dataclasses.dataclass(frozen=True, slots=True)
class ClipSettings:
    """The settings of every clip classifier. None of them can change after training."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ()

    size: ClipSize = 112
    fps: ClipRate = 15.0
    window: ClipWindow = 16
    memory: Annotated[
        int, Meta(ge=1, le=2**20, description="Megabytes of frames and features to cache, at most.")
    ] = 1024

    def preprocess(self, frames: "Iterator[NDArray[np.uint8]]") -> "Iterator[NDArray[np.uint8]]":
        """Yield (H, W, C) bytes for each (size, size, 3) RGB frame of one clip or stream.

        Training and prediction both call this, so it must not use PyTorch. A stream may have no
        end, so it may remember or read ahead only a few frames.
        """
        return frames


def settings_as_dict(settings: Any) -> dict[str, Any]:
    """Each setting's value, by name."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}


def describe_settings(settings: Any) -> dict[str, str]:
    """Each setting's help text, by name."""
    hints = get_type_hints(type(settings), include_extras=True)
    return {name: hints[name].__metadata__[-1].description for name in settings_as_dict(settings)}


class SettingNameError(UsageError):
    """A name is not among the settings that can be changed."""

    choices: Sequence[str] = ()
    fixed: Collection[str] = ()


def check_setting_names(
    names: Iterable[str], choices: Sequence[str], fixed: Collection[str] = ()
) -> None:
    """Refuse a name that is not among `choices`. `fixed` are the settings that training fixes."""
    for name in names:
        if name not in choices:
            cause = "is fixed once a model is trained" if name in fixed else "is not a setting"
            remedy = f"Choose from: {', '.join(choices)}." if choices else "Set it when you train."
            if close := difflib.get_close_matches(name, choices, n=1):
                remedy = f"Did you mean {close[0]}?"
            error = SettingNameError(f"{name} {cause}. {remedy}")
            error.choices, error.fixed = choices, fixed
            raise error


def apply_changes(
    settings: Settings, changes: Mapping[str, object], *, allowed: Collection[str] | None = None
) -> Settings:
    """`settings` with `changes`, whose values may be text, as they are on a command line.

    Args:
        allowed: The settings that may still change, where the others are fixed by training.
    """
    values = settings_as_dict(settings)
    check_setting_names(changes, list(values if allowed is None else allowed), fixed=values)
    hints = get_type_hints(type(settings), include_extras=True)
    for name, value in changes.items():
        try:
            values[name] = msgspec.convert(_to_builtin(value), hints[name], strict=False)
        except msgspec.ValidationError as error:
            meaning = describe_settings(settings)[name]
            raise UsageError(
                f"{name}={value} is not allowed: {error}. {name}: {meaning}"
            ) from error
    return type(settings)(**values)


def _to_builtin(value: object) -> object:
    """Convert NumPy scalars, paths and text such as ".5" or "None" to what msgspec accepts."""
    if isinstance(value, str) and re.fullmatch(r"[+-]?(\.\d+|\d+\.)", value):
        return float(value)
    if isinstance(value, str) and value.lower() == "none":
        return None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if hasattr(value, "item") else value
