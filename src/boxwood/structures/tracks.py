"""Objects with identities: those of one frame, and those of a whole sequence."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.detections import Boxes, Detections
from boxwood.structures.fields import Rows


@dataclass(frozen=True, slots=True, eq=False)
class TrackedObjects:
    """The tracked objects of one frame, one row each, in ascending order of id."""

    ids: NDArray[np.int64]  # (N,) from 1; an id is never used again
    found: Detections  # the box, score and class of each, and its detection's other fields
    # The ids that may yet come back, and the first box of each id that is shown later than that.
    living: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64), repr=False)
    origins: dict[int, Boxes] = field(default_factory=dict, repr=False)


def with_detected_fields(
    tracked: Detections, latest: Detections, is_detected: NDArray[np.bool_]
) -> Detections:
    """Tracked objects with the optional fields, such as masks, of each one's `latest` detection.

    Where that detection is from an earlier frame, its fields move onto the tracked box.
    """
    moved = latest.move_to(np.where(is_detected[:, None], latest.boxes, tracked.boxes))
    return Detections.from_table(moved, **{name: values for name, _, values in tracked.fields()})


@dataclass(frozen=True, slots=True, eq=False)
class Tracks:
    """The boxes of a sequence, one row for each object in each frame."""

    frames: NDArray[np.int64]  # (N,) from 0
    ids: NDArray[np.int64]  # (N,)
    boxes: Boxes  # (N, 4) x0, y0, x1, y1; pixels

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.frames[rows], self.ids[rows], self.boxes[rows])

    def rows_by_frame(self) -> dict[int, NDArray[np.intp]]:
        """The rows of each frame that has any, in order of frame and then of row."""
        order = np.argsort(self.frames, kind="stable")
        frames, starts = np.unique(self.frames[order], return_index=True)
        return dict(zip(frames.tolist(), np.split(order, starts)[1:], strict=True))

    def first_repeat(self) -> int | None:
        """The first row whose frame and id an earlier row has too, if there is one."""
        order = np.lexsort((self.ids, self.frames))
        repeats = order[1:][(np.diff(self.frames[order]) == 0) & (np.diff(self.ids[order]) == 0)]
        return int(repeats.min()) if len(repeats) else None
