"""Train an object detector or an image classifier from your own pictures, on a CPU, in minutes.

    data = boxwood.read_dataset("blood-cells/")
    model = boxwood.train(data)
    found = model.detect("slide.jpg")

Each name is imported on first use, so `import boxwood` costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boxwood.data.dataset import Dataset as Dataset
    from boxwood.errors import BoxwoodError as BoxwoodError
    from boxwood.formats import read_dataset as read_dataset
    from boxwood.media.video import read_video as read_video
    from boxwood.metrics import Scores as Scores
    from boxwood.model.classifier import Classifier as Classifier
    from boxwood.model.detector import Detector as Detector
    from boxwood.results import Detections as Detections
    from boxwood.workflows.checking import check as check
    from boxwood.workflows.comparing.contest import compare as compare
    from boxwood.workflows.converting import convert as convert
    from boxwood.workflows.evaluation import evaluate as evaluate
    from boxwood.workflows.exporting import export as export
    from boxwood.workflows.indexing import index as index
    from boxwood.workflows.indexing import load_index as load_index
    from boxwood.workflows.labelling.teaching import label as label
    from boxwood.workflows.loading import load as load
    from boxwood.workflows.training import train as train

__version__ = "0.1.0"

_HOMES = {
    "BoxwoodError": "errors",
    "Classifier": "model.classifier",
    "Dataset": "data.dataset",
    "Detections": "results",
    "Detector": "model.detector",
    "Scores": "metrics",
    "check": "workflows.checking",
    "compare": "workflows.comparing.contest",
    "convert": "workflows.converting",
    "evaluate": "workflows.evaluation",
    "export": "workflows.exporting",
    "index": "workflows.indexing",
    "label": "workflows.labelling.teaching",
    "load": "workflows.loading",
    "load_index": "workflows.indexing",
    "read_dataset": "formats",
    "read_video": "media.video",
    "train": "workflows.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'boxwood' has no attribute {name!r}")
    return getattr(importlib.import_module(f"boxwood.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
