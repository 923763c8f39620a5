"""Tasks for Label Studio, with a model's labels as predictions, and an interface for them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

from boxwood.data.dataset import Sample
from boxwood.data.formats.export.target import rows_of, write_text, write_xml
from boxwood.data.formats.label_studio import IGNORED
from boxwood.structures.detections import BoxFlag


def write_tasks(
    path: Path, samples: Sequence[Sample], classes: Sequence[str], teacher: str
) -> None:
    """Images are named for Label Studio's local storage, with the data set as its root."""
    tasks = [
        {
            "data": {"image": f"/data/local-files/?d={quote(sample.name)}"},
            "predictions": [{"model_version": teacher, "result": _results(sample, classes)}],
        }
        for sample in samples
    ]
    write_text(path, json.dumps(tasks))


def write_interface(path: Path, classes: Sequence[str]) -> None:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in classes:
        SubElement(labels, "Label", value=name)
    SubElement(labels, "Label", value=IGNORED, background="gray")
    write_xml(path, view)


def _results(sample: Sample, classes: Sequence[str]) -> list[dict[str, Any]]:
    across, down = 100 / sample.width, 100 / sample.height
    return [
        {
            "id": f"box{number}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": sample.width,
            "original_height": sample.height,
            "value": {
                "x": x0 * across,
                "y": y0 * down,
                "width": min((x1 - x0) * across, 100),
                "height": min((y1 - y0) * down, 100),
                "rotation": 0,
                "rectanglelabels": [classes[label] if mark == BoxFlag.OBJECT else IGNORED],
            },
        }
        for number, (label, (x0, y0, x1, y1), mark, _) in enumerate(rows_of(sample))
    ]
