"""What `detect` returns for one image."""

import base64
import html
import io
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from boxwood.errors import PictureError, UsageError
from boxwood.io.drawing import blur_boxes, crop_boxes, draw_detections
from boxwood.io.files import expand_home
from boxwood.io.images import ImageLike, Rgb, as_rgb
from boxwood.io.kept_image import KeptImage
from boxwood.runtime.extras import import_optional
from boxwood.runtime.text import format_utc, list_counts
from boxwood.structures.detections import Detections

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
        """A copy of the image with the boxes, masks and captions on it.

        Args:
            image: The image that was searched. By default it is read again from `source`, or is
                the result's own copy of an image that was passed in.
            bgr: The array is in OpenCV's channel order.
        """
        return draw_detections(self.read_image(image, bgr), self, self.classes)

    def crop(self, image: ImageLike | None = None, *, bgr: bool = False) -> list[Image.Image]:
        """Each object, cut out of the image along its box. The arguments are those of `draw`."""
        return crop_boxes(self.read_image(image, bgr), self.boxes)

    def blur(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the image with every object blurred. The arguments are those of `draw`."""
        return blur_boxes(self.read_image(image, bgr), self.boxes)

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dictionary of plain values for each object, as `boxwood detect --json` prints it."""
        origin: dict[str, Any] = {} if self.source is None else {"file_name": self.source}
        if self.frame is not None:
            origin |= {"frame": self.frame, "time": self.time}
        if self.utc:
            origin["utc"] = format_utc(self.utc)
        return [origin | row for row in self.as_rows(self.classes)]

    def to_pandas(self) -> "pd.DataFrame":
        """A table with a row for each object and the columns of `boxwood detect --out FILE.csv`."""
        corners = dict(zip(("x0", "y0", "x1", "y1"), self.boxes.T, strict=True))
        columns = {"file_name": self.source, "class": self.names, "score": self.scores, **corners}
        pandas = import_optional("pandas", "to_pandas")
        return pandas.DataFrame(columns | {"frame": self.frame, "time": self.time})

    def to_supervision(self) -> "supervision.Detections":
        """The same objects for the annotators and trackers of the supervision library."""
        return import_optional("supervision", "to_supervision").Detections(
            xyxy=self.boxes.astype(np.float32),
            mask=np.stack([np.asarray(mask) for mask in self.masks]) if self.masks else None,
            confidence=self.scores.astype(np.float32),
            class_id=self.labels.copy(),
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
        drawing.thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
        jpeg = io.BytesIO()
        drawing.save(jpeg, "JPEG", quality=90)
        return f'<img src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'
