"""Opening a model by its path or its name."""

from typing import cast

from boxwood.errors import UsageError
from boxwood.io.source import PathLike
from boxwood.models.anomaly_detector import AnomalyDetector
from boxwood.models.classifier import Classifier, MultiLabelClassifier
from boxwood.models.clip_classifier import ClipClassifier
from boxwood.models.detector import Detector
from boxwood.models.model import Model
from boxwood.models.queries import Find, parse_queries
from boxwood.models.semantic_segmenter import SemanticSegmenter
from boxwood.models.source import ZERO_SHOT_MODEL, ModelSource
from boxwood.tasks.loading import load_model

AnyModel = (
    Detector
    | Classifier
    | MultiLabelClassifier
    | AnomalyDetector
    | ClipClassifier
    | SemanticSegmenter
)


def load(
    model: PathLike | None = None,
    *,
    find: Find | None = None,
    threads: int | None = None,
    device: str | None = None,
    **settings: object,
) -> AnyModel:
    """Open a model.

    Args:
        model: A `.boxwood` or `.onnx` file, a `.mat` detector of Dollár's toolbox, an OpenCV
            cascade's `.xml` file, "everyday", "people", "faces", or a pretrained detector as
            "coco", "hf:OWNER/NAME" or a folder.
        find: Names for a zero-shot detector to find, as in "pallet,cap=black plastic cap", or as
            a list or a dictionary. `model` is then OWL-ViT by default.
        threads: Cores to use; all of them if not given.
        device: Where a network runs, such as "cpu" or "cuda:1". By default a GPU if there is one.
            On the CPU, a model file that holds a graph runs on ONNX Runtime, without PyTorch.
        settings: Changes to the settings that training does not fix; see `boxwood methods NAME`.
            Every model also takes `threshold`, as for its `with_threshold`.
    """
    if model is None and find is None:
        raise UsageError("Give a model (--model), or names to find (--find).")
    queries = () if find is None else parse_queries(find)
    source = ModelSource(ZERO_SHOT_MODEL if model is None else model, settings, device, queries)
    return cast(AnyModel, load_model(source, threads))


def as_model(
    model: Model | PathLike | None, threads: int | None = None, find: Find | None = None
) -> Model:
    """A model as it is, or loaded from its path or name."""
    refuse_names_for_loaded(model, find)
    return model if isinstance(model, Model) else load(model, find=find, threads=threads)


def refuse_names_for_loaded(model: object, find: Find | None) -> None:
    """Refuse `find` beside a model whose classes are fixed already."""
    if find is not None and isinstance(model, Model):
        raise UsageError("This model is loaded already. Give `find` to `load`.")
