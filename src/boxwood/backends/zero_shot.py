"""Opening a zero-shot detector of the transformers library, for the names that it is to find."""

from boxwood.learning.calibration import PlattScaling
from boxwood.learning.name_thresholds import DEFAULT_THRESHOLD
from boxwood.models.card import ModelCard
from boxwood.models.context import Hardware
from boxwood.models.detector import Detector
from boxwood.models.settings import apply_changes
from boxwood.models.source import ModelSource
from boxwood.models.zero_shot import ZeroShotBackend, ZeroShotSettings
from boxwood.nn.towers import Towers
from boxwood.runtime.onnx_sessions import has_fast_int8


def load_zero_shot(source: ModelSource, hardware: Hardware) -> Detector:
    """The detector of a repository or a folder, with a class for each of the source's queries."""
    settings = apply_changes(ZeroShotSettings(), source.changes, allowed=ZeroShotSettings.AT_LOAD)
    is_int8 = has_fast_int8() if settings.precision == "auto" else settings.precision == "int8"
    towers = Towers.open(source, hardware.threads, is_int8=is_int8)
    queries = towers.embed_texts([query.prompt for query in source.queries])
    classes = tuple(query.name for query in source.queries)
    calibrations = (PlattScaling(threshold=DEFAULT_THRESHOLD),) * len(classes)
    card = ModelCard(towers.files.name, classes, calibrations)
    return Detector(ZeroShotBackend(towers.embed_image, queries, settings), card, hardware.threads)
