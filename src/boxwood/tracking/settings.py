"""The tracker's settings. Times are in seconds, so they hold at any frame rate."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta


@dataclass(frozen=True, slots=True)
class TrackerSettings:
    """What `boxwood track --set` changes."""

    max_gap: Annotated[
        float, Meta(gt=0, le=60, description="Seconds for which a lost object keeps its id.")
    ] = 3.0
    still_gap: Annotated[
        float,
        Meta(ge=0, le=3600, description="Seconds for which a still object keeps its id."),
    ] = 30.0
    max_step: Annotated[
        float,
        Meta(gt=0, le=10, description="The most that an object moves in a frame, in its own size."),
    ] = 3.0
    lookahead: Annotated[
        float,
        Meta(
            ge=0,
            le=120,
            description="Seconds of a recording that are read ahead, to join fragments, fill gaps "
            "and smooth boxes. 0 tracks it as a live source.",
        ),
    ] = 6.0
    appearance: Annotated[
        bool, Meta(description="Tell objects apart by their colours, where there are frames.")
    ] = True
    skip_still: Annotated[
        bool, Meta(description="Run no detector on a video's frames in which nothing moves.")
    ] = True
    weak: Annotated[
        float,
        Meta(
            gt=0,
            le=1,
            description="Detections down to this share of the threshold may continue a track.",
        ),
    ] = 0.3
