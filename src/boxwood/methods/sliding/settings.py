"""What a user may change about the sliding-window methods."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from boxwood.models.settings import DetectorSettings, Mirror


@dataclass(frozen=True, slots=True)
class SlidingSettings(DetectorSettings):
    AT_LOAD: ClassVar[tuple[str, ...]] = (*DetectorSettings.AT_LOAD, "voting")

    mirror: Mirror = None
    voting: Annotated[bool, Meta(description="Average the boxes that nearly agree.")] = True
    window: Annotated[
        int,
        Meta(
            ge=16,
            le=192,
            description="The most pixels at which an object is seen: its area's root.",
        ),
    ] = 48
    context: Annotated[
        float, Meta(ge=0, le=1, description="Surroundings on each side, as a share of the object.")
    ] = 0.3
    shapes: Annotated[
        int, Meta(ge=1, le=8, description="The most windows for a class whose boxes vary in shape.")
    ] = 3
    stages: Annotated[
        int, Meta(ge=1, le=10, description="Rounds of training, each on new hard negatives.")
    ] = 5
    samples: Annotated[
        int, Meta(ge=100, le=10**5, description="Positives, and new negatives a stage, at most.")
    ] = 6000


@dataclass(frozen=True, slots=True)
class BoostedSettings(SlidingSettings):
    AT_LOAD: ClassVar[tuple[str, ...]] = (*SlidingSettings.AT_LOAD, "speed", "leaf_offset")

    trees: Annotated[int, Meta(ge=1, le=16384, description="Trees in the last stage.")] = 1024
    depth: Annotated[int, Meta(ge=1, le=12, description="Levels of each tree.")] = 3
    boosting: Annotated[
        Literal["real", "discrete"], Meta(description="The kind of AdaBoost: real or discrete.")
    ] = "real"
    rate: Annotated[float, Meta(gt=0, le=1, description="Shrinks each tree's vote.")] = 0.2
    speed: Annotated[
        float,
        Meta(ge=0, le=1, description="Higher drops doubtful windows sooner, and loses recall."),
    ] = 0.4
    leaf_offset: Annotated[
        float, Meta(ge=-1, le=1, description="Added to every leaf; a .mat detector's calibration.")
    ] = 0.0


@dataclass(frozen=True, slots=True)
class LdcfSettings(BoostedSettings):
    filters: Annotated[int, Meta(ge=1, le=9, description="Filters for each channel.")] = 4
    reach: Annotated[int, Meta(ge=3, le=9, description="A filter's side, in cells.")] = 3


@dataclass(frozen=True, slots=True)
class CheckerboardsSettings(BoostedSettings):
    reach: Annotated[
        int, Meta(ge=2, le=4, description="The largest side in cells: 7, 25 or 61 filters.")
    ] = 2


@dataclass(frozen=True, slots=True)
class HogSvmSettings(SlidingSettings):
    cost: Annotated[
        float,
        Meta(gt=0, le=1000, description="The SVM's C: higher fits the examples more closely."),
    ] = 0.01
