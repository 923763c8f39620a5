"""What `inspect` returns for one image."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.drawing import draw_beside, draw_inspection, resize_heat
from boxwood.io.images import ImageLike
from boxwood.io.kept_image import KeptImage
from boxwood.results.detection import DetectionResult
from boxwood.results.good_examples import GoodExamples
from boxwood.runtime.text import format_utc
from boxwood.structures.detections import Detections


class Verdict(StrEnum):
    """An anomaly detector's decision about an image."""

    GOOD = "good"
    DEFECTIVE = "defective"
    UNUSABLE = "unusable"  # blank, or badly exposed


class Reason(StrEnum):
    """Why a part is defective."""

    LOCAL = "local defect"  # such as a spot, a scratch or a chip
    LARGE = "large defect"
    LAYOUT = "missing or misplaced"
    COLOUR = "wrong colour"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class InspectionResult:
    """An anomaly detector's verdict on one image. Scores of all images share one scale."""

    verdict: Verdict
    score: float  # from 0 to 1; a typical good image has 0.25, and an unusable one 1
    heat: NDArray[np.float32]  # (rows, columns) scores, evenly over the whole image
    defects: Detections  # the regions that reach the threshold, the worst first
    size: tuple[int, int]  # of the image: width and height in pixels
    reason: str | None = None  # a `Reason`; or if unusable, "blank", "too dark" or "too bright"
    source: str | None = None  # the file or stream; None for pixels that were passed in
    frame: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    white: int | None = None  # the model's white level for 16-bit images
    utc: datetime | None = field(default=None, kw_only=True)  # when a live frame arrived
    kept: KeptImage | None = field(default=None, kw_only=True)  # pixels that were passed in
    examples: GoodExamples | None = field(default=None, kw_only=True)  # the model's good images
    drift: NDArray[np.float32] | None = field(default=None, kw_only=True)  # as in `AnomalyMap`

    @property
    def is_good(self) -> bool:
        """Whether the part passes. An unusable image does not."""
        return self.verdict is Verdict.GOOD

    @property
    def names(self) -> list[str]:
        """The verdict, as a list like `DetectionResult.names`."""
        return [self.verdict.value]

    @property
    def summary(self) -> str:
        """The verdict with its score and its reason, such as "defective 0.83 (local defect)"."""
        score = "" if self.verdict is Verdict.UNUSABLE else f" {self.score:.2f}"
        reason = f" ({self.reason})" if self.reason else ""
        return f"{self.verdict}{score}{reason}"

    def __repr__(self) -> str:
        origin = f" for {self.source}" if self.source else ""
        return f"<InspectionResult: {self.summary}{origin}>"

    def full_heat(self) -> NDArray[np.float32]:
        """(height, width) the score of each pixel."""
        return resize_heat(self.heat, *self.size)

    def draw(
        self, image: ImageLike | None = None, *, bgr: bool = False, nearest_good: bool | None = None
    ) -> Image.Image:
        """A copy of the image with the heat map, the boxes and the verdict on it.

        Args:
            image: The image that was inspected. By default it is read again from `source`, or is
                the result's own copy of an image that was passed in.
            bgr: The array is in OpenCV's channel order.
            nearest_good: Double the width, to show the most similar of the model's good images.
                By default for a reject, and for every frame of a video, whose size must stay.
        """
        rgb = DetectionResult.from_table(
            self.defects, source=self.source, frame=self.frame, white=self.white, kept=self.kept
        ).read_image(image, bgr)
        drawing = draw_inspection(rgb, self.heat, self.defects.boxes, self.summary, self.is_good)
        if nearest_good is None:
            nearest_good = not self.is_good or self.frame is not None
        if not (nearest_good and self.examples):
            return drawing
        return draw_beside(drawing, self.examples.nearest(Image.fromarray(rgb)), "nearest good")

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as one line of `boxwood inspect --out FILE.jsonl`."""
        rows = self.defects.as_rows(list(Verdict))
        record = {
            "file_name": self.source,
            "verdict": self.verdict.value,
            "score": self.score,
            "reason": self.reason,
            "defects": [{"score": row["score"], "box": row["box"]} for row in rows],
        }
        if self.frame is not None:
            record |= {"frame": self.frame, "time": self.time}
        return record | {"utc": format_utc(self.utc)} if self.utc else record
