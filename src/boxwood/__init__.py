"""Train an object detector or an image classifier from your own images, on a CPU, in minutes.

    model = boxwood.train("blood-cells/")
    for found in model.detect("slide.jpg"):
        print(found.name, found.score, found.box)

Each name is imported on first use, so `import boxwood` costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boxwood.api.check import check as check
    from boxwood.api.classify import classify as classify
    from boxwood.api.compare import compare as compare
    from boxwood.api.convert import convert as convert
    from boxwood.api.demo import demo as demo
    from boxwood.api.detect import detect as detect
    from boxwood.api.evaluate import evaluate as evaluate
    from boxwood.api.export import export as export
    from boxwood.api.index import index as index
    from boxwood.api.index import load_index as load_index
    from boxwood.api.label import label as label
    from boxwood.api.load import load as load
    from boxwood.api.search import search as search
    from boxwood.api.train import train as train
    from boxwood.data.dataset import Dataset as Dataset
    from boxwood.data.formats.reading import read_dataset as read_dataset
    from boxwood.data.merging import merge as merge
    from boxwood.errors import BoxwoodError as BoxwoodError
    from boxwood.errors import Cancelled as Cancelled
    from boxwood.errors import NothingLearntError as NothingLearntError
    from boxwood.io.video.reader import frame_range as frame_range
    from boxwood.io.video.reader import read_video as read_video
    from boxwood.metrics import Scores as Scores
    from boxwood.models.classifier import Classifier as Classifier
    from boxwood.models.detector import Detector as Detector
    from boxwood.models.model import Model as Model
    from boxwood.pipeline.run import Run as Run
    from boxwood.results import ClassificationResult as ClassificationResult
    from boxwood.results import DetectionResult as DetectionResult
    from boxwood.runtime.events import Failure as Failure
    from boxwood.runtime.events import Progress as Progress
    from boxwood.structures.detections import Detection as Detection
    from boxwood.structures.detections import Detections as Detections

__version__ = "0.1.0"

_MODULES = {
    "BoxwoodError": "errors",
    "Cancelled": "errors",
    "ClassificationResult": "results",
    "Classifier": "models.classifier",
    "Dataset": "data.dataset",
    "Detection": "structures.detections",
    "DetectionResult": "results",
    "Detections": "structures.detections",
    "Detector": "models.detector",
    "Failure": "runtime.events",
    "Model": "models.model",
    "NothingLearntError": "errors",
    "Progress": "runtime.events",
    "Run": "pipeline.run",
    "Scores": "metrics",
    "check": "api.check",
    "classify": "api.classify",
    "compare": "api.compare",
    "convert": "api.convert",
    "demo": "api.demo",
    "detect": "api.detect",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "frame_range": "io.video.reader",
    "index": "api.index",
    "label": "api.label",
    "load": "api.load",
    "load_index": "api.index",
    "merge": "data.merging",
    "read_dataset": "data.formats.reading",
    "read_video": "io.video.reader",
    "search": "api.search",
    "train": "api.train",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'boxwood' has no attribute {name!r}")
    return getattr(importlib.import_module(f"boxwood.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
