"""COCO: `annotations/instances_<split>.json` and `images/<split>/`."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.export.target import (
    DECIMALS,
    Losses,
    Target,
    by_split,
    rows_of,
    write_text,
)
from boxwood.structures.boxes import areas
from boxwood.structures.detections import BoxFlag
from boxwood.structures.outlines import Outline, Polygons

Id = int | str


def write(data: Dataset, folder: Path, losses: Losses) -> None:
    class_ids = _ids([data.class_ids.get(name) for name in data.classes], "class", losses)
    categories = [{"id": id, "name": n} for id, n in zip(class_ids, data.classes, strict=True)]
    numbers = itertools.count(1)  # pycocotools takes a match to annotation 0 for no match
    for split, samples in by_split(data).items():
        ids = _ids([sample.source_id for sample in samples], "image", losses)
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
                for annotation in _annotations(sample, class_ids)
            ],
        }
        # Escaped to ASCII, since pycocotools opens it in the system's encoding.
        write_text(folder / "annotations" / f"instances_{split}.json", json.dumps(document))


def _ids(own: Sequence[Id | None], what: str, losses: Losses) -> list[Id]:
    """The source's ids, if all have their own and none is 0, which many tools reserve."""
    usable = [id for id in own if id]
    if len(set(map(str, usable))) == len(own):
        return usable
    losses[f"{what} ids that include 0, repeat or are incomplete; numbered from 1"] += sum(
        id is not None for id in own
    )
    return list(range(1, len(own) + 1))


def _annotations(sample: Sample, class_ids: list[Id]) -> Iterator[dict[str, Any]]:
    truth = sample.truth
    own_areas = (areas(truth.boxes) if truth.areas is None else truth.areas).tolist()
    for (label, box, mark, outline), area in zip(rows_of(sample), own_areas, strict=True):
        x0, y0, x1, y1 = box
        yield {
            "category_id": class_ids[label],
            "bbox": [round(value, DECIMALS) for value in (x0, y0, x1 - x0, y1 - y0)],
            "area": area,
            "iscrowd": int(mark == BoxFlag.REGION),
            "segmentation": _segmentation(outline),
            **({"ignore": 1} if mark == BoxFlag.DIFFICULT else {}),
        }


def _segmentation(outline: Outline | None) -> object:
    if outline is None:
        return []
    if isinstance(outline, Polygons):
        return outline.rings
    return {"size": [outline.height, outline.width], "counts": outline.counts}


TARGET = Target(write, "images/{split}", (BoxFlag.DIFFICULT, BoxFlag.REGION), keeps_ids=True)
