"""The outputs of `segment`: a file of measurements, and a folder of masks."""

import os
import re
from collections import defaultdict
from pathlib import Path

from boxwood.data.formats.class_results import check_class_results_name
from boxwood.data.formats.region_results import REGION_RESULTS, csv_header, csv_rows
from boxwood.data.formats.rows import Write, open_records, with_utc
from boxwood.io.drawing import MASK, save_mask
from boxwood.io.images import Rgb
from boxwood.io.label_images import palette_image
from boxwood.io.names import name_key, video_frame_name
from boxwood.io.origin import drawing_path
from boxwood.io.source import ImageSource, SourceImage
from boxwood.pipeline.sinks import OriginSink, PlannedFiles, RowSink
from boxwood.results import SegmentationResult

_FRAME_STEM = re.compile(r"(?P<video>.+)_frame\d{6,}(-[0-9a-f]+)?")


def measurement_sink(path: Path, pixel_size: float | None) -> RowSink[SegmentationResult, Write]:
    """A CSV file with a row for each class of each result, or JSON with a record for each."""
    is_csv = path.suffix.lower() == ".csv"

    def write_rows(write: Write, result: SegmentationResult) -> None:
        write(csv_rows(result.to_dict(masks=False)) if is_csv else [result.to_dict()])

    return RowSink(
        path,
        REGION_RESULTS,
        check_class_results_name,
        open_writer=lambda file, source: open_records(
            file, with_utc(csv_header(pixel_size), source.is_live), live=source.is_live
        ),
        write_rows=write_rows,
    )


class MaskSink(OriginSink[SegmentationResult]):
    """A PNG of each label map: `NAME.png`, or `NAME_frame000250.png` for a video."""

    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """One file for each image, and the existing files that a video's frames could replace."""
        self._bind(source)
        videos = [name for name in source.output_names if name.suffix == ".mp4"]
        images = {n: self._path_of(n, None) for n in source.output_names if n.suffix != ".mp4"}
        self._report_renamed([path for name, path in images.items() if path.stem != name.stem])
        frames = self._list_frames({name.parent for name in videos})
        keys = (name_key(str(self._output_name(name).with_suffix(""))) for name in videos)
        paths = [*images.values(), *(path for key in keys for path in frames[key])]
        return [(path, MASK) for path in paths]

    def _list_frames(self, parents: set[Path]) -> dict[str, list[Path]]:
        frames = defaultdict(list)
        for parent in parents:
            for file in (self.path / parent).glob("*_frame*.png"):
                if parts := _FRAME_STEM.fullmatch(file.stem):
                    frames[name_key(str(parent / parts["video"]))].append(file)
        return frames

    def _path_of(self, name: Path, frame: int | None) -> Path:
        mask = self._output_name(name)
        if frame is not None:
            mask = video_frame_name(mask, frame)
        path = self.path / mask.with_suffix(".png")
        if self._source.is_live or not os.path.lexists(path.parent):
            return path
        return drawing_path(path, self._origin(name))

    def render(self, image: SourceImage, rgb: Rgb, result: SegmentationResult) -> None:
        """Save an image's or a frame's mask."""
        path = self._path_of(image.output_name, result.frame)
        save_mask(palette_image(result.labels), path, self._origin(image.output_name))
