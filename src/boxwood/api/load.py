"""Opening a model by its path or its name."""

from typing import cast

from boxwood.io.source import PathLike
from boxwood.models.anomaly_detector import AnomalyDetector
from boxwood.models.classifier import Classifier
from boxwood.models.clip_classifier import ClipClassifier
from boxwood.models.detector import Detector
from boxwood.models.model import Model
from boxwood.models.source import ModelSource
from boxwood.tasks.loading import load_model

AnyModel = Detector | Classifier | AnomalyDetector | ClipClassifier


def load(
    model: PathLike,
    *,
    threads: int | None = None,
    device: str | None = None,
    **settings: object,
) -> AnyModel:
    """Open a model.

    Args:
        model: A `.boxwood` or `.onnx` file, a `.mat` detector of Dollár's toolbox, an OpenCV
            cascade's `.xml` file, "people", "faces", or a pretrained detector as "coco",
            "hf:OWNER/NAME" or a folder.
        threads: Cores to use; all of them if not given.
        device: Where a network runs, such as "cpu" or "cuda:1". By default a GPU if there is one.
            On the CPU, a model file that holds a graph runs on ONNX Runtime, without PyTorch.
        settings: Changes to the settings that training does not fix; see `boxwood methods NAME`.
    """
    return cast(AnyModel, load_model(ModelSource(model, settings, device), threads))


def as_model(model: Model | PathLike, threads: int | None = None) -> Model:
    """A model as it is, or loaded from its path or name."""
    return model if isinstance(model, Model) else load(model, threads=threads)
