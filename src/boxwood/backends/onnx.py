"""Running an exported network with ONNX Runtime alone."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, NoReturn

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx_file import verify_checksum
from boxwood.data.phash import HASH_BYTES, Hashes
from boxwood.errors import ModelError, UsageError
from boxwood.io.images import Rgb
from boxwood.learning.calibration import PlattScaling
from boxwood.learning.thresholds import from_unit_scale
from boxwood.models.backends import ANOMALY_OUTPUTS, AnomalyMap, ClassifierOutput
from boxwood.models.card import ModelCard
from boxwood.models.context import Hardware
from boxwood.models.letterbox import Letterbox, network_tiling, resize_to_square
from boxwood.models.model import Model
from boxwood.models.scale_search import FixedInput, TrainedScale
from boxwood.models.settings import (
    AnomalySettings,
    ClassifierSettings,
    DetectorSettings,
    apply_changes,
    settings_as_dict,
)
from boxwood.runtime.onnx_sessions import Sessions
from boxwood.runtime.threads import threads_for_call
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling

_EXPORT_VERSION = 1
_NO_SAVING = "A model from an .onnx file cannot be saved again. Copy that file."


@dataclass(frozen=True, slots=True)
class OnnxSettings(DetectorSettings):
    """The settings that an exported detector keeps."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ("min_size", "max_size", "tile")  # NMS is in the graph

    proposals: Annotated[int | None, msgspec.Meta(description="Proposals per image.")] = None


@dataclass(frozen=True, slots=True)
class _Metadata:
    """The JSON under the metadata key `boxwood`, which only Boxwood reads."""

    format_version: int
    card: ModelCard
    settings: dict[str, Any]
    fingerprints: str  # the training images' perceptual hashes, in base64
    trained_scale: TrainedScale | None = None


def metadata_of(model: Model) -> dict[str, str]:
    """An export's metadata. The graph's scores are calibrated already."""
    thresholds = [fit.threshold for fit in model.card.calibrations]
    card = replace(model.card, calibrations=tuple(PlattScaling(threshold=t) for t in thresholds))
    kept = {*settings_as_dict(OnnxSettings()), "max_novelty", "false_positive_rate"}
    settings = {k: v for k, v in settings_as_dict(model.settings).items() if k in kept}
    hashes = base64.b64encode(model.train_hashes.tobytes()).decode()
    scale = model.backend.trained_scale if isinstance(model.backend, FixedInput) else None
    metadata = _Metadata(_EXPORT_VERSION, card, settings, hashes, scale)
    return {
        "classes": json.dumps(model.classes),
        "thresholds": json.dumps(thresholds),
        "boxwood": json.dumps(msgspec.to_builtins(metadata)),
    }


@dataclass(frozen=True, eq=False)
class OnnxDetector:
    """A detector backend on ONNX Runtime."""

    sessions: Sessions
    letterbox: Letterbox
    settings: DetectorSettings
    threads: int
    trained_scale: TrainedScale | None

    @property
    def tiling(self) -> Tiling:
        return network_tiling(self.settings.tile)

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        session = self.sessions.get(threads_for_call(self.threads))
        return self.letterbox.predict(
            lambda image: session.run(None, {"picture": image}), rgb, self.settings
        )

    def export(self) -> NoReturn:
        raise UsageError(_NO_SAVING)


@dataclass(frozen=True, eq=False)
class OnnxClassifier:
    """A classifier backend on ONNX Runtime."""

    sessions: Sessions
    side: int
    settings: ClassifierSettings
    threads: int
    has_novelty: bool  # whether the graph has that output

    def predict(self, rgb: Rgb) -> ClassifierOutput:
        names = ["probabilities", "novelty"] if self.has_novelty else ["probabilities"]
        probabilities, *novelty = self._run(names, rgb)
        return ClassifierOutput(
            np.log(probabilities + 1e-30), novelty[0].item() if novelty else None
        )

    def heat(self, rgb: Rgb, label: int) -> NDArray[np.float32]:
        return np.asarray(self._run(["heat"], rgb)[0][label])

    def export(self) -> NoReturn:
        raise UsageError(_NO_SAVING)

    def _run(self, outputs: list[str], rgb: Rgb) -> Any:
        session = self.sessions.get(threads_for_call(self.threads))
        return session.run(outputs, {"picture": resize_to_square(rgb, self.side)[None]})


@dataclass(frozen=True, eq=False)
class OnnxAnomalyDetector:
    """An anomaly detector's backend on ONNX Runtime."""

    sessions: Sessions
    settings: AnomalySettings
    threads: int

    def anomaly_map(self, rgb: Rgb) -> AnomalyMap:
        session = self.sessions.get(threads_for_call(self.threads))
        scores, maps = map(from_unit_scale, session.run(ANOMALY_OUTPUTS, {"picture": rgb[None]}))
        return AnomalyMap(float(scores[0]), maps[0].astype(np.float32))

    def export(self) -> NoReturn:
        raise UsageError(_NO_SAVING)


@dataclass(frozen=True, eq=False)
class OnnxExport:
    """An exported model's graph and metadata. Its task chooses the backend that runs it."""

    sessions: Sessions
    card: ModelCard
    train_hashes: Hashes
    letterbox: Letterbox  # the graph's input
    settings: OnnxSettings
    classifier_settings: ClassifierSettings
    trained_scale: TrainedScale | None
    threads: int
    false_positive_rate: float  # of an anomaly detector

    def detector_backend(self, changes: Mapping[str, object]) -> OnnxDetector:
        """The graph as a detector's backend, with `changes` to its settings."""
        settings = apply_changes(self.settings, changes, allowed=OnnxSettings.AT_LOAD)
        return OnnxDetector(
            self.sessions, self.letterbox, settings, self.threads, self.trained_scale
        )

    def classifier_backend(self, changes: Mapping[str, object]) -> OnnxClassifier:
        """The graph as a classifier's backend, with `changes` to its settings."""
        settings = apply_changes(self.classifier_settings, changes)
        has_novelty = any(one.name == "novelty" for one in self.sessions.get(1).get_outputs())
        return OnnxClassifier(
            self.sessions, self.letterbox.width, settings, self.threads, has_novelty
        )

    def anomaly_backend(self, changes: Mapping[str, object]) -> OnnxAnomalyDetector:
        """The graph as an anomaly detector's backend. Its settings cannot change."""
        settings = AnomalySettings(
            self.false_positive_rate, self.letterbox.width, self.settings.tile
        )
        settings = apply_changes(settings, changes, allowed=())
        return OnnxAnomalyDetector(self.sessions, settings, self.threads)


def read_export(path: Path, hardware: Hardware) -> OnnxExport:
    """Open and check a file that `boxwood export` wrote."""
    if hardware.device not in (None, "cpu"):
        raise UsageError(f"{path}: Boxwood runs an .onnx file on the CPU. Leave out --device.")
    try:
        contents = path.read_bytes()
        sessions = Sessions(lambda: contents)
        session = sessions.get(1)  # a pool's threads reuse this one
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise ModelError(
            f"{path}: is not a whole ONNX file ({error}). Copy it again, or export it again."
        ) from error
    verify_checksum(path, contents)
    try:
        saved = json.loads(session.get_modelmeta().custom_metadata_map["boxwood"])
        if saved["format_version"] > _EXPORT_VERSION:
            raise ModelError(f"{path}: was exported by a later Boxwood. Upgrade Boxwood.")
        metadata = msgspec.convert(saved, _Metadata)
        if metadata.trained_scale:
            metadata.trained_scale.check(len(metadata.card.classes))
        settings = msgspec.convert(metadata.settings, OnnxSettings)
        classifier_settings = msgspec.convert(metadata.settings, ClassifierSettings)
        _, height, width, _ = session.get_inputs()[0].shape
        letterbox = msgspec.convert({"width": width, "height": height}, Letterbox)
        hashes = np.frombuffer(base64.b64decode(metadata.fingerprints), np.uint8)
        hashes = hashes.reshape(-1, HASH_BYTES)
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: lacks the metadata that `boxwood export` writes ({error}). "
            "Boxwood runs only its own exports. Score another tool's results with --predictions."
        ) from error
    return OnnxExport(
        sessions,
        metadata.card,
        hashes,
        letterbox,
        settings,
        classifier_settings,
        metadata.trained_scale,
        hardware.threads,
        metadata.settings.get("false_positive_rate", 0.0),
    )
