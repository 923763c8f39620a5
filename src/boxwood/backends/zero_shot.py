"""Opening a zero-shot detector of the transformers library, for the names that it is to find.

On a CPU, one with separate towers runs on ONNX Runtime. A GPU, or any other model, takes PyTorch.
"""

import logging

from boxwood.errors import TracingError
from boxwood.learning.calibration import PlattScaling
from boxwood.learning.name_thresholds import DEFAULT_THRESHOLD
from boxwood.models.backends import DetectorBackend
from boxwood.models.card import ModelCard
from boxwood.models.context import Hardware
from boxwood.models.detector import Detector
from boxwood.models.pretrained import PretrainedFiles
from boxwood.models.settings import apply_changes
from boxwood.models.source import ModelSource
from boxwood.models.zero_shot import ZeroShotBackend, ZeroShotSettings
from boxwood.nn.towers import Towers
from boxwood.runtime.gpu import uses_gpu
from boxwood.runtime.onnx_sessions import has_fast_int8

log = logging.getLogger(__name__)


def load_zero_shot(source: ModelSource, hardware: Hardware) -> Detector:
    """The detector of a repository or a folder, with a class for each of the source's queries."""
    settings = apply_changes(ZeroShotSettings(), source.changes, allowed=ZeroShotSettings.AT_LOAD)
    files = PretrainedFiles(source)
    backend: DetectorBackend | None = None
    if not uses_gpu(hardware.device):
        try:
            backend = _open_towers(source, settings, hardware.threads)
        except TracingError as cause:
            log.info("%s runs on PyTorch, since it cannot be converted (%s).", files.name, cause)
    if not backend:
        files.folder()  # names the missing extra, if there is one
        from boxwood.backends.zero_shot_torch import TorchZeroShot  # loads PyTorch

        backend = TorchZeroShot.open(files, settings, hardware)
    classes = tuple(query.name for query in source.queries)
    calibrations = (PlattScaling(threshold=DEFAULT_THRESHOLD),) * len(classes)
    return Detector(backend, ModelCard(files.name, classes, calibrations), hardware.threads)


def _open_towers(source: ModelSource, settings: ZeroShotSettings, threads: int) -> ZeroShotBackend:
    is_int8 = has_fast_int8() if settings.precision == "auto" else settings.precision == "int8"
    towers = Towers.open(source, threads, is_int8=is_int8)
    queries = towers.embed_texts([query.prompt for query in source.queries])
    return ZeroShotBackend(towers.embed_image, queries, settings)
