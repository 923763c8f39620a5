"""What a user may change about the sliding-window methods."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

Speed = Annotated[
    float,
    Meta(
        ge=-1, le=1, description="Higher drops doubtful windows sooner: faster, with less recall."
    ),
]


@dataclass(frozen=True, slots=True)
class SlidingSettings:
    AT_LOAD: ClassVar[tuple[str, ...]] = ("overlap", "overlap_of")

    window: Annotated[
        int, Meta(ge=16, le=192, description="The most pixels a side at which an object is seen.")
    ] = 48
    context: Annotated[
        float, Meta(ge=0, le=1, description="Surroundings on each side, as a share of the object.")
    ] = 0.2
    mirror: Annotated[bool, Meta(description="Also learn from mirror images.")] = True
    stages: Annotated[
        int, Meta(ge=1, le=10, description="Rounds of training, each on new hard negatives.")
    ] = 4
    overlap: Annotated[
        float,
        Meta(gt=0, le=1, description="A box is dropped above this overlap with a better one."),
    ] = 0.3
    overlap_of: Annotated[
        Literal["smaller", "union"], Meta(description="The area that overlap is a share of.")
    ] = "union"


@dataclass(frozen=True, slots=True)
class BoostedSettings(SlidingSettings):
    AT_LOAD: ClassVar[tuple[str, ...]] = (*SlidingSettings.AT_LOAD, "speed", "leaf_offset")

    trees: Annotated[int, Meta(ge=1, le=16384, description="Trees in the last stage.")] = 1024
    depth: Annotated[int, Meta(ge=1, le=12, description="Levels of each tree.")] = 2
    boosting: Annotated[
        Literal["real", "discrete"], Meta(description="The kind of AdaBoost: real or discrete.")
    ] = "real"
    rate: Annotated[float, Meta(gt=0, le=1, description="Shrinks each tree's vote.")] = 0.2
    speed: Speed = 0.0
    leaf_offset: Annotated[
        float, Meta(ge=-1, le=1, description="Added to every leaf; a .mat detector's calibration.")
    ] = 0.0
