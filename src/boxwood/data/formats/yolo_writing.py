"""Writing YOLO as Ultralytics lays it out, with boxes, polygons, rotated boxes or key points."""

import logging
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.exporting import (
    NO_SPLIT,
    ExportFormat,
    LostCounts,
    by_split,
    count_lost_shapes,
    count_lost_skeleton,
    format_number,
    object_rows,
    write_text,
)
from boxwood.data.formats.tracing import single_polygon
from boxwood.runtime.events import track
from boxwood.structures import polygons
from boxwood.structures.detections import SHAPES, Shape
from boxwood.structures.keypoints import Skeleton, coco_visibility

log = logging.getLogger(__name__)

_DECIMALS = 15  # of a fraction of the image
_TASKS: dict[Shape, str] = {"keypoints": "pose", "masks": "segment", "rotated_boxes": "obb"}


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write `data.yaml` and `labels/<split>/`."""
    import yaml

    shape = _row_shape(data)
    others = [other for other in SHAPES if other != shape]
    count_lost_shapes(data, others, lost, " in the same rows as the other labels")
    parts = by_split(data)
    for split, samples in parts.items():
        if not any(len(sample.truth) for sample in samples):
            lost["a split without any box; its images look unlabelled"] += len(samples)
        for sample in track(samples, "Writing labels", len(samples)):
            text = "".join(_rows(sample, shape, data.skeleton, lost))
            write_text(folder / "labels" / split / f"{Path(sample.name).stem}.txt", text)
    lost["class ids; numbered from 0"] += sum(
        data.class_ids.get(name, label) != label for label, name in enumerate(data.classes)
    )
    project: dict[str, object] = {**_split_folders([*parts])}
    project["names"] = dict(enumerate(data.classes))
    if shape:
        project["task"] = _TASKS[shape]
    if shape == "keypoints" and (skeleton := data.skeleton):
        count_lost_skeleton(data, lost, keeps_flips=True)
        project["kpt_shape"] = [len(skeleton.names), 3]
        if flips := skeleton.mirrored_order():
            project["flip_idx"] = [*flips]
        project["kpt_names"] = {label: [*skeleton.names] for label in range(len(data.classes))}
    write_text(folder / "data.yaml", yaml.safe_dump(project, allow_unicode=True, sort_keys=False))


def _row_shape(data: Dataset) -> Shape | None:
    """Ultralytics wants rows of one kind: that of the commonest shape."""
    counts = data.shape_counts()
    # Each object without a mask would get its box for one.
    if 2 * counts.get("masks", 0) <= data.object_counts().sum():
        counts.pop("masks", None)
    return max((one for one in _TASKS if one in counts), key=counts.__getitem__, default=None)


def _rows(
    sample: Sample, shape: Shape | None, skeleton: Skeleton | None, lost: LostCounts
) -> Iterator[str]:
    size = sample.width, sample.height
    for row in object_rows(sample, skeleton):
        x0, y0, x1, y1 = row.box
        values = [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
        if shape == "rotated_boxes":
            values = row.corners
        elif shape == "masks":
            ring = single_polygon(row.outline, size) if row.outline else np.empty((0, 2))
            if not len(ring):
                lost["objects without a mask among polygons; their boxes are written as such"] += 1
                ring = polygons.rectangle(np.reshape(row.box, (2, 2)))
            values = ring.clip(0, size).ravel().tolist()
        cells = [
            format_number(v / side, _DECIMALS) for v, side in zip(values, cycle(size), strict=False)
        ]
        if shape == "keypoints" and row.keypoints is not None:
            fractions = (row.keypoints[:, :2] / size).tolist()
            for point, flag in zip(fractions, coco_visibility(row.keypoints), strict=True):
                cells += [*(format_number(value, _DECIMALS) for value in point), str(flag)]
        yield f"{row.label} {' '.join(cells)}\n"


def _split_folders(splits: list[str]) -> dict[str, str]:
    """Ultralytics needs `train` and `val`. A missing one is replaced by another split."""
    train = next(name for name in ("train", NO_SPLIT, "val", "test") if name in splits)
    folders = {"train": train, "val": "val" if "val" in splits else train}
    if folders["val"] == train:
        log.warning(
            "data.yaml gives images/%s as both train and val, because the data lacks one of them. "
            "Ultralytics will validate on its training images until you set some aside.",
            train,
        )
    if "test" in splits:
        folders["test"] = "test"
    return {split: f"images/{folder}" for split, folder in folders.items()}


EXPORT = ExportFormat(write, "images/{split}", shapes=SHAPES)
