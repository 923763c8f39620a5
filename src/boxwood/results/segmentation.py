"""What `segment` returns for one image."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import UsageError
from boxwood.io.images import ImageLike
from boxwood.io.kept_image import KeptImage
from boxwood.io.label_images import draw_regions
from boxwood.results.detection import DetectionResult
from boxwood.runtime.extras import import_optional
from boxwood.runtime.text import abbreviate, format_utc
from boxwood.structures.detections import Detections
from boxwood.structures.label_maps import LabelMap, count_values, run_lengths
from boxwood.structures.regions import RegionMeasurement, measure_regions, region_columns

if TYPE_CHECKING:
    import supervision

_DIGITS = 6  # significant ones, of a measurement in a file


@dataclass(frozen=True, eq=False, repr=False)
class SegmentationResult:
    """The class of each pixel of one image."""

    labels: LabelMap  # (height, width): 0 is the background, and 1 the first of `classes`
    classes: tuple[str, ...]
    pixel_size: float | None = None  # millimetres; if None, measurements are in pixels
    source: str | None = None  # the file or stream; None for pixels that were passed in
    frame: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    white: int | None = None  # the model's white level for 16-bit images
    utc: datetime | None = field(default=None, kw_only=True)  # when a live frame arrived
    kept: KeptImage | None = field(default=None, kw_only=True)  # pixels that were passed in

    def mask(self, name: str) -> NDArray[np.bool_]:
        """(height, width) the pixels of one class."""
        if name not in self.classes:
            raise UsageError(f"{name!r} is no class. Choose from {abbreviate(self.classes)}.")
        return np.asarray(self.labels == self.classes.index(name) + 1)

    @cached_property
    def shares(self) -> dict[str, float]:
        """The share of the image that each class covers, from 0 to 1, for those that occur."""
        counts = zip(self.classes, count_values(self.labels)[1:].tolist(), strict=False)
        return {name: count / self.labels.size for name, count in counts if count}

    @property
    def names(self) -> list[str]:
        """The classes that occur."""
        return list(self.shares)

    @cached_property
    def measurements(self) -> dict[str, RegionMeasurement]:
        """Each class's `area` and `share`, and the `length` and mean `width` of its thin parts."""
        return measure_regions(self.labels, self.classes, self.pixel_size)

    def __repr__(self) -> str:
        shares = ", ".join(f"{name} {share:.1%}" for name, share in self.shares.items())
        origin = f" in {self.source}" if self.source else ""
        return f"<SegmentationResult: {shares or 'nothing'}{origin}>"

    def draw(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the image with each class tinted, and a legend.

        Args:
            image: The image that was segmented. By default it is read again from `source`, or is
                the result's own copy of an image that was passed in.
            bgr: The array is in OpenCV's channel order.
        """
        origin = {"source": self.source, "frame": self.frame, "white": self.white}
        reader = DetectionResult.from_table(Detections.empty(), kept=self.kept, **origin)
        rgb = reader.read_image(image, bgr)
        if rgb.shape[:2] != self.labels.shape:
            raise UsageError("This image is not of the size of the one that was segmented.")
        return draw_regions(rgb, self.labels, self.classes)

    def to_dict(self, *, masks: bool = True) -> dict[str, Any]:
        """Plain values, as one line of `boxwood segment --out FILE.jsonl`.

        Args:
            masks: Give each class its `segmentation`, in COCO's run-length encoding.
        """
        regions = []
        for name, values in self.measurements.items():
            rounded = (float(f"{v:.{_DIGITS}g}") if isinstance(v, float) else v for v in values)
            region: dict[str, Any] = {
                "class": name,
                **dict(zip(region_columns(self.pixel_size), rounded, strict=True)),
            }
            if masks:
                region["segmentation"] = run_lengths(self.mask(name)).as_coco()
            regions.append(region)
        record: dict[str, Any] = {"file_name": self.source, "regions": regions}
        if self.frame is not None:
            record |= {"frame": self.frame, "time": self.time}
        return record | {"utc": format_utc(self.utc)} if self.utc else record

    def to_supervision(self) -> "supervision.Detections":
        """A detection with a mask for each class that occurs, for the supervision library."""
        library, names = import_optional("supervision", "to_supervision"), self.names
        masks = np.array([self.mask(name) for name in names], bool).reshape(-1, *self.labels.shape)
        return library.Detections(
            xyxy=(library.mask_to_xyxy(masks) + np.array([0, 0, 1, 1])).astype(np.float32),
            mask=masks,
            class_id=np.array([self.classes.index(name) for name in names], int),
            data={"class_name": np.array(names, str)},
        )
