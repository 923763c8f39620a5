"""What `detect` returns for one image."""

import base64
import html
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import PictureError, UsageError
from boxwood.io.cropping import blur_boxes, crop_boxes, crop_rotated_boxes
from boxwood.io.drawing import draw_detections
from boxwood.io.files import expand_home
from boxwood.io.images import ImageLike, Rgb, as_rgb
from boxwood.io.kept_image import KeptImage
from boxwood.io.pixels import shrink_to_fit
from boxwood.runtime.extras import import_optional
from boxwood.runtime.text import format_utc, list_counts
from boxwood.structures import rotated
from boxwood.structures.affine import Affine, Size
from boxwood.structures.detections import Detections
from boxwood.structures.fields import plain_rows
from boxwood.structures.keypoints import is_labelled
from boxwood.structures.measurements import Measurements, measure

if TYPE_CHECKING:
    import pandas as pd
    import supervision

_NOTEBOOK_ROWS = 20
_NOTEBOOK_SIDE = 800  # pixels


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class DetectionResult(Detections):
    """The objects that a detector found in one image, best first.

    Iterating gives a `Detection` for each object. A slice or a mask selects rows.
    """

    classes: tuple[str, ...] = ()  # the names that `labels` index
    source: str | None = None  # the file or stream; None for pixels that were passed in
    frame: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    white: int | None = None  # the model's white level for 16-bit images
    utc: datetime | None = field(default=None, kw_only=True)  # when a live frame arrived
    kept: KeptImage | None = field(default=None, kw_only=True)  # pixels that were passed in
    image_size: Size | None = field(default=None, kw_only=True)  # width and height
    pixel_size: float | None = field(default=None, kw_only=True)  # millimetres, for measurements

    def class_name(self, label: int) -> str:
        """The name of a class index."""
        return self.classes[label]

    def __repr__(self) -> str:
        parts = [list_counts(Counter(self.names).items()) or "nothing"]
        if self.source:
            parts.append(f"in {self.source}")
        if self.frame is not None:
            parts.append(f"at frame {self.frame}")
        return f"<{type(self).__name__}: {' '.join(parts)}>"

    def transform(self, affine: Affine) -> Self:
        """The objects on the transform's canvas, unclipped."""
        return replace(Detections.transform(self, affine), image_size=affine.canvas)

    def measure(self, pixel_size: float | None = None) -> Measurements:
        """Each object's area, length, width and angle, and whether it is at the image's edge.

        They are those of its mask, or else of its rotated box, or else of its upright box.

        Args:
            pixel_size: The side of a pixel, to measure in millimetres. By default the one that
                `boxwood.detect` was given; without one, the unit is the pixel.
        """
        return measure(self, self.image_size, self.pixel_size if pixel_size is None else pixel_size)

    def _measurement_columns(self) -> dict[str, NDArray[Any]]:
        """Upright boxes alone say little, so they are measured only with a pixel size."""
        if self.masks is None and self.rotated_boxes is None and self.pixel_size is None:
            return {}
        return self.measure().columns()

    def shape_columns(self) -> dict[str, NDArray[Any]]:
        """(N,) values for each column of measurements, rotated boxes and key points."""
        return self._measurement_columns() | Detections.shape_columns(self)

    def as_rows(self, classes: Sequence[str]) -> list[dict[str, Any]]:
        """Each row as JSON values: `class`, `score`, `box`, any shapes, and any measurements."""
        rows = Detections.as_rows(self, classes)
        for row, measured in zip(rows, plain_rows(self._measurement_columns()), strict=False):
            row.update(measured)
        return rows

    def read_image(self, image: ImageLike | None = None, bgr: bool = False) -> Rgb:
        """The pixels to draw on: `image`, or else its own copy or its source file."""
        if image is None and self.kept:
            if (rgb := self.kept.read()) is None:
                raise UsageError(
                    "Only the latest results keep a copy of their image, and this one's original "
                    "is gone or has changed. Pass the image, or draw each result as it comes."
                )
            return rgb
        if image is None:
            if self.source is None or self.frame is not None:
                raise UsageError("This result has no image of its own. Pass the image or frame.")
            image = expand_home(self.source)
        return as_rgb(image, bgr=bgr, white=self.white)

    def draw(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the image with each object's box, shapes and caption on it.

        Args:
            image: The image that was searched. By default it is read again from `source`, or is
                the result's own copy of an image that was passed in.
            bgr: The array is in OpenCV's channel order.
        """
        return draw_detections(self.read_image(image, bgr), self, self.classes)

    def crop(self, image: ImageLike | None = None, *, bgr: bool = False) -> list[Image.Image]:
        """Each object, cut out of the image along its box. The arguments are those of `draw`.

        A rotated box is turned so that its longer side is horizontal.
        """
        rgb = self.read_image(image, bgr)
        if self.rotated_boxes is None:
            return crop_boxes(rgb, self.boxes)
        return crop_rotated_boxes(rgb, self.rotated_boxes)

    def blur(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the image with every object blurred. The arguments are those of `draw`."""
        return blur_boxes(self.read_image(image, bgr), self.covering_boxes())

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dictionary of plain values for each object, as `boxwood detect --json` prints it."""
        origin: dict[str, Any] = {} if self.source is None else {"file_name": self.source}
        if self.frame is not None:
            origin |= {"frame": self.frame, "time": self.time}
        if self.utc:
            origin["utc"] = format_utc(self.utc)
        return [origin | row for row in self.as_rows(self.classes)]

    def to_pandas(self, pixel_size: float | None = None) -> "pd.DataFrame":
        """A table with a row for each object and the columns of `boxwood detect --out FILE.csv`.

        Args:
            pixel_size: As for `measure`.
        """
        scaled = self if pixel_size is None else replace(self, pixel_size=pixel_size)
        corners = dict(zip(("x0", "y0", "x1", "y1"), self.boxes.T, strict=True))
        columns = {"file_name": self.source, "class": self.names, "score": self.scores, **corners}
        pandas = import_optional("pandas", "to_pandas")
        return pandas.DataFrame(columns | self._origin_columns() | scaled.shape_columns())

    def _origin_columns(self) -> dict[str, Any]:
        return {"frame": self.frame, "time": self.time}

    def to_supervision(self) -> "supervision.Detections":
        """The same objects for the annotators and trackers of the supervision library."""
        data: dict[str, Any] = {"class_name": np.array(self.names, str)}
        if self.rotated_boxes is not None:  # under supervision's ORIENTED_BOX_COORDINATES
            data["xyxyxyxy"] = rotated.corners(self.rotated_boxes).astype(np.float32)
        return import_optional("supervision", "to_supervision").Detections(
            xyxy=self.boxes.astype(np.float32),
            mask=np.stack([np.asarray(mask) for mask in self.masks]) if self.masks else None,
            confidence=self.scores.astype(np.float32),
            class_id=self.labels.copy(),
            data=data,
        )

    def to_supervision_keypoints(self) -> "supervision.KeyPoints":
        """The key points for supervision, whose annotators skip an unsure one, at (0, 0).

        Its `EdgeAnnotator` counts points from 1, and `skeleton.edges` from 0.
        """
        if self.keypoints is None:
            raise UsageError("This result has no key points. Use to_supervision for its boxes.")
        places = np.where(is_labelled(self.keypoints)[..., None], self.keypoints[..., :2], 0)
        # By position, since supervision has renamed the third argument, each point's confidence.
        return import_optional("supervision", "to_supervision_keypoints").KeyPoints(
            places.astype(np.float32),
            self.labels.copy(),
            self.keypoints[..., 2].astype(np.float32),
            data={"class_name": np.array(self.names, str)},
        )

    def _repr_html_(self) -> str:
        """What a notebook shows: the drawing, if the image is at hand, and the best detections."""
        rows = []
        for found in self[:_NOTEBOOK_ROWS]:
            box = ", ".join(f"{edge:.0f}" for edge in found.box)
            cells = html.escape(found.name), f"{found.score:.2f}", box
            rows.append(f"<tr><td>{'</td><td>'.join(cells)}</td></tr>")
        return (
            f"<p>{html.escape(repr(self)[1:-1])}</p>{self._drawing_as_html()}<table>"
            f"<tr><th>class</th><th>score</th><th>x0, y0, x1, y1</th></tr>{''.join(rows)}</table>"
        )

    def _drawing_as_html(self) -> str:
        try:
            drawing = self.draw()
        except (PictureError, UsageError):
            return ""
        drawing = shrink_to_fit(np.asarray(drawing), (_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
        jpeg = io.BytesIO()
        drawing.save(jpeg, "JPEG", quality=90)
        return f'<img src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'
