"""Writing COCO: one JSON file per split."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.coco import Id
from boxwood.data.formats.exporting import (
    DECIMALS,
    ExportFormat,
    LostCounts,
    by_split,
    object_rows,
    write_text,
)
from boxwood.structures import masks
from boxwood.structures.detections import NO_TRACK, SHAPES, BoxFlag
from boxwood.structures.keypoints import Skeleton, coco_visibility
from boxwood.structures.outlines import Outline, Polygons


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write `annotations/instances_<split>.json` for each split."""
    class_ids = _ids_to_write([data.class_ids.get(name) for name in data.classes], "class", lost)
    categories = [
        {"id": id, "name": name, **_skeleton_fields(data.skeleton)}
        for id, name in zip(class_ids, data.classes, strict=True)
    ]
    numbers = itertools.count(1)  # from 1: pycocotools treats annotation id 0 as unmatched
    for split, samples in by_split(data).items():
        ids = _ids_to_write([sample.source_id for sample in samples], "image", lost)
        images = list(zip(ids, samples, strict=True))
        document = {
            "info": {},
            "images": [
                {"id": id, "file_name": Path(s.name).name, "width": s.width, "height": s.height}
                for id, s in images
            ],
            "categories": categories,
            "annotations": [
                {"id": next(numbers), "image_id": id, **annotation}
                for id, sample in images
                for annotation in _annotations(sample, class_ids, data.skeleton)
            ],
        }
        # Escaped to ASCII, since pycocotools opens it in the system's encoding.
        write_text(folder / "annotations" / f"instances_{split}.json", json.dumps(document))


def _ids_to_write(source_ids: Sequence[Id | None], what: str, lost: LostCounts) -> list[Id]:
    """The source's ids if they are complete, unique and not 0, which many tools reserve."""
    usable = [id for id in source_ids if id]
    if len(set(map(str, usable))) == len(source_ids):
        return usable
    given = sum(id is not None for id in source_ids)
    lost[f"{what} ids that include 0, repeat or are incomplete; numbered from 1"] += given
    return list(range(1, len(source_ids) + 1))


def _skeleton_fields(skeleton: Skeleton | None) -> dict[str, object]:
    if skeleton is None:
        return {}
    edges = [(start + 1, end + 1) for start, end in skeleton.edges]
    stated = {"flip_idx": skeleton.flip_indices, "sigmas": skeleton.sigmas}
    return {"keypoints": skeleton.names, "skeleton": edges} | {k: v for k, v in stated.items() if v}


def _annotations(
    sample: Sample, class_ids: list[Id], skeleton: Skeleton | None
) -> Iterator[dict[str, Any]]:
    truth = sample.truth
    areas = masks.object_areas(truth.boxes, truth.outlines) if truth.areas is None else truth.areas
    for row, area in zip(object_rows(sample, skeleton), areas.tolist(), strict=True):
        x0, y0, x1, y1 = row.box
        annotation = {
            "category_id": class_ids[row.label],
            "bbox": [round(value, DECIMALS) for value in (x0, y0, x1 - x0, y1 - y0)],
            "area": area,
            "iscrowd": int(row.flag == BoxFlag.REGION),
            "segmentation": _segmentation(row.outline),
        }
        if row.flag == BoxFlag.DIFFICULT:
            annotation["ignore"] = 1
        if row.track != NO_TRACK:
            annotation |= {"track_id": row.track, "attributes": {"track_id": row.track}}
        # With CVAT's `rotation`, `bbox` would be the box before rotation: wrong for other tools.
        if row.rotated:
            annotation["rotated_box"] = [round(value, DECIMALS) for value in row.rotated]
            if not row.outline:
                annotation["segmentation"] = [[round(value, DECIMALS) for value in row.corners]]
        if row.keypoints is not None:
            flags = coco_visibility(row.keypoints).tolist()
            points = zip(row.keypoints[:, :2].round(DECIMALS).tolist(), flags, strict=True)
            annotation["keypoints"] = [value for point, flag in points for value in (*point, flag)]
            annotation["num_keypoints"] = sum(map(bool, flags))
        yield annotation


def _segmentation(outline: Outline | None) -> object:
    if outline is None:
        return []
    if isinstance(outline, Polygons):
        return outline.rings
    return {"size": [outline.height, outline.width], "counts": outline.counts}


EXPORT = ExportFormat(
    write,
    "images/{split}",
    (BoxFlag.DIFFICULT, BoxFlag.REGION),
    SHAPES,
    keeps_ids=True,
    keeps_tracks=True,
)
