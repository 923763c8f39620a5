"""Settings of the sliding-window detectors."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from boxwood.models.settings import DetectorSettings, Mirror

Context = Annotated[
    float, Meta(ge=0, le=1, description="Padding on each side, as a fraction of the object.")
]


@dataclass(frozen=True, slots=True)
class SlidingSettings(DetectorSettings):
    """Settings that all sliding-window methods share."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (*DetectorSettings.AT_LOAD, "voting", "skip_octave_above")

    mirror: Mirror = None
    voting: Annotated[bool, Meta(description="Box voting: average overlapping boxes.")] = True
    skip_octave_above: Annotated[
        Annotated[float, Meta(gt=0, le=1000)] | None,
        Meta(description="Megapixels above which objects must be twice as large, if no min_size."),
    ] = None
    window: Annotated[
        int, Meta(ge=16, le=192, description="The largest window size in pixels: sqrt(area).")
    ] = 48
    context: Context = 0.3
    shapes: Annotated[
        int, Meta(ge=1, le=8, description="The most windows for a class whose boxes vary in shape.")
    ] = 3
    stages: Annotated[
        int, Meta(ge=1, le=10, description="Rounds of training, each on new hard negatives.")
    ] = 5
    samples: Annotated[
        int, Meta(ge=100, le=10**5, description="The most positives, and new negatives per stage.")
    ] = 6000
    box_penalty: Annotated[
        float, Meta(ge=0.001, le=1000, description="The ridge penalty of the box regression.")
    ] = 1.0


@dataclass(frozen=True, slots=True)
class BoostedSettings(SlidingSettings):
    """Settings of `acf`."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (
        *SlidingSettings.AT_LOAD, "speed", "crosstalk", "leaf_offset",
    )  # fmt: skip

    trees: Annotated[int, Meta(ge=1, le=16384, description="Trees in the last stage.")] = 1024
    depth: Annotated[int, Meta(ge=1, le=12, description="The depth of each tree.")] = 3
    boosting: Annotated[
        Literal["real", "discrete"], Meta(description="The kind of AdaBoost: real or discrete.")
    ] = "real"
    rate: Annotated[float, Meta(gt=0, le=1, description="The learning rate (shrinkage).")] = 0.2
    speed: Annotated[
        float, Meta(ge=0, le=1, description="Higher rejects windows sooner, and loses recall.")
    ] = 0.4
    crosstalk: Annotated[
        bool,
        Meta(description="Scan a coarse grid, then only near its best. May miss weak objects."),
    ] = False
    leaf_offset: Annotated[
        float, Meta(ge=-1, le=1, description="Added to every leaf; a .mat detector's calibration.")
    ] = 0.0


@dataclass(frozen=True, slots=True)
class LdcfSettings(BoostedSettings):
    """Settings of `ldcf`."""

    filters: Annotated[int, Meta(ge=1, le=9, description="Filters for each channel.")] = 4
    reach: Annotated[int, Meta(ge=3, le=9, description="A filter's side, in cells.")] = 3


@dataclass(frozen=True, slots=True)
class CheckerboardsSettings(BoostedSettings):
    """Settings of `checkerboards`."""

    reach: Annotated[
        int, Meta(ge=2, le=4, description="The largest side in cells: 7, 25 or 61 filters.")
    ] = 2


@dataclass(frozen=True, slots=True)
class HogSvmSettings(SlidingSettings):
    """Settings of `hog-svm`."""

    cost: Annotated[
        float, Meta(gt=0, le=1000, description="The SVM's C: higher regularises less.")
    ] = 0.01


@dataclass(frozen=True, slots=True)
class HaarSettings(SlidingSettings):
    """Settings of `haar`."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (*SlidingSettings.AT_LOAD, "neighbours", "dense")

    window: Annotated[
        int, Meta(ge=16, le=40, description="The largest window size in pixels: sqrt(area).")
    ] = 24
    context: Context = 0.15
    stages: Annotated[int, Meta(ge=1, le=40, description="The most stages in the cascade.")] = 14
    detection_rate: Annotated[
        float, Meta(ge=0.9, le=1, description="The share of the objects that each stage passes.")
    ] = 0.99
    false_positive_rate: Annotated[
        float, Meta(gt=0, lt=1, description="The share of its negatives that a stage may pass.")
    ] = 0.4
    neighbours: Annotated[
        int,
        Meta(ge=0, le=1000, description="A detection needs more hits than this: minNeighbors."),
    ] = 0
    dense: Annotated[
        bool,
        Meta(description="From half the image's size on, try every position, as OpenCV does."),
    ] = False
