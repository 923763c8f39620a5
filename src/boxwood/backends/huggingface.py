"""Running a pretrained detector of the transformers library, from the hub or from a folder.

On a CPU it is converted once, and then runs from the cached graph without PyTorch. A GPU, or a
network that cannot be traced, takes PyTorch.
"""

import logging
from pathlib import Path

import msgspec

from boxwood.backends.huggingface_backend import Conversion, GraphRunner, HubDetector, HubSettings
from boxwood.errors import TracingError
from boxwood.io.conversion_cache import Contents
from boxwood.io.model_file import Arrays
from boxwood.learning.calibration import PlattScaling
from boxwood.models.card import ModelCard
from boxwood.models.context import Hardware
from boxwood.models.detector import Detector
from boxwood.models.pretrained import PretrainedFiles
from boxwood.models.settings import apply_changes
from boxwood.models.source import HUB_NAMES, ModelSource
from boxwood.runtime.gpu import uses_gpu
from boxwood.runtime.onnx_sessions import has_fast_int8

log = logging.getLogger(__name__)

_CONVERSION_VERSION = 2  # raise it with any change to what `convert` gives
_THRESHOLD = 0.5  # as in the library's own pipeline
# The models whose accuracy has been measured in int8 and on a smaller input, and that input's area.
# Others keep their own size, and float32 by default, since there are no images to check on.
_MEASURED_PIXELS = {HUB_NAMES["coco"]: 853 * 640}


def load_pretrained(source: ModelSource, hardware: Hardware) -> Detector:
    """Open the detector of a repository or a folder."""
    settings = apply_changes(HubSettings(), source.changes, allowed=HubSettings.AT_LOAD)
    model, backend = PretrainedFiles(source), None
    if not uses_gpu(hardware.device):
        try:
            backend = _open_graph(model, settings, hardware.threads)
        except TracingError as cause:
            log.info("%s runs on PyTorch, since it cannot be converted (%s).", model.name, cause)
    if not backend:
        folder = model.folder()
        from boxwood.backends.huggingface_torch import TorchRunner  # loads PyTorch

        runner = TorchRunner.open(folder, model.name, settings.size, hardware)
        backend = HubDetector(runner, runner.names, settings)
    calibrations = (PlattScaling(threshold=_THRESHOLD),) * len(backend.classes)
    return Detector(backend, ModelCard(model.name, backend.classes, calibrations), hardware.threads)


def _open_graph(model: PretrainedFiles, settings: HubSettings, threads: int) -> HubDetector:
    pixels = _MEASURED_PIXELS.get(model.source.repository or "")
    is_int8 = settings.precision == "int8"
    if settings.precision == "auto":
        is_int8 = pixels is not None and has_fast_int8()
    conversion, arrays = _converted(model, None, threads, is_int8=is_int8)
    sizing = conversion.sizing
    if settings.size and sizing.fixed:  # its graph takes no other size
        conversion, arrays = _converted(model, settings.size, threads, is_int8=is_int8)
        sizing = conversion.sizing
    elif settings.size:
        sizing = sizing.with_shorter_side(settings.size)
    elif pixels:
        sizing = sizing.with_area(pixels)
    runner = GraphRunner(model.name, conversion.graph, arrays, sizing, threads)
    return HubDetector(runner, conversion.names, settings)


def _converted(
    model: PretrainedFiles, size: int | None, threads: int, *, is_int8: bool
) -> tuple[Conversion, Arrays]:
    def convert(folder: Path) -> Contents:
        from boxwood.backends import huggingface_conversion  # loads PyTorch

        conversion, arrays = huggingface_conversion.convert(
            folder, model.name, size, threads, is_int8=is_int8
        )
        return arrays, msgspec.to_builtins(conversion)

    arrays, stored = model.converted(f"detector {_CONVERSION_VERSION} {size=} {is_int8=}", convert)
    return msgspec.convert(stored, Conversion, str_keys=True), arrays
