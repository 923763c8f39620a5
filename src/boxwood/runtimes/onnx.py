"""Running an exported network with ONNX Runtime alone."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, NoReturn

import msgspec
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from boxwood.container import FORMAT_VERSION
from boxwood.data.fingerprints import FINGERPRINT_BYTES
from boxwood.errors import ModelError, UsageError
from boxwood.learning.calibration import Calibration
from boxwood.machine.threads import cores_here
from boxwood.media.pictures import Rgb
from boxwood.model.card import Card
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.model.family import Hardware
from boxwood.model.framing import Frame, stretched, tiles_of
from boxwood.model.scale_search import FixedInput, TrainedScale
from boxwood.results import Detections
from boxwood.runtimes.onnx_file import verify_checksum
from boxwood.settings import ClassifierSettings, DetectorSettings, changed, values_of
from boxwood.tiles import Scope, Tiling

_NO_SAVING = "A model from an .onnx file cannot be saved again. Copy that file."


@dataclass(frozen=True, slots=True)
class OnnxSettings(DetectorSettings):
    AT_LOAD: ClassVar[tuple[str, ...]] = ("min_size", "max_size", "tile")  # the graph suppresses

    proposals: Annotated[int | None, msgspec.Meta(description="Regions that it judges.")] = None


@dataclass(frozen=True, slots=True)
class _Notes:
    """What Boxwood keeps in a file's metadata for itself."""

    format_version: int
    card: Card
    settings: dict[str, Any]
    fingerprints: str  # base64
    trained_scale: TrainedScale | None = None


def metadata_of(model: Detector | Classifier) -> dict[str, str]:
    """For a graph whose scores are calibrated already."""
    thresholds = [fit.threshold for fit in model.card.calibrations]
    card = replace(model.card, calibrations=tuple(Calibration(threshold=t) for t in thresholds))
    settings = {k: v for k, v in values_of(model.settings).items() if hasattr(OnnxSettings(), k)}
    prints = base64.b64encode(model.fingerprints.tobytes()).decode()
    scale = model.learnt.trained_scale if isinstance(model.learnt, FixedInput) else None
    notes = _Notes(FORMAT_VERSION, card, settings, prints, scale)
    return {
        "classes": json.dumps(model.classes),
        "thresholds": json.dumps(thresholds),
        "boxwood": json.dumps(msgspec.to_builtins(notes)),
    }


@dataclass(frozen=True, eq=False)
class Graph:
    """An ONNX file's contents. A session's threads are fixed, so each count has its own."""

    contents: bytes
    _sessions: dict[int, Any] = field(default_factory=dict)

    def session(self, threads: int) -> Any:
        if threads not in self._sessions:
            onnxruntime.disable_telemetry_events()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 3
            self._sessions[threads] = onnxruntime.InferenceSession(
                self.contents, options, ["CPUExecutionProvider"]
            )
        return self._sessions[threads]


@dataclass(frozen=True, eq=False)
class OnnxFinder:
    graph: Graph
    frame: Frame
    settings: DetectorSettings
    threads: int
    trained_scale: TrainedScale | None

    @property
    def tiling(self) -> Tiling:
        return tiles_of(self.settings.tile)

    def find(self, rgb: Rgb, scope: Scope) -> Detections:
        session = self.graph.session(cores_here(self.threads))
        return self.frame.find(lambda one: session.run(None, {"picture": one}), rgb, self.settings)

    def export(self) -> NoReturn:
        raise UsageError(_NO_SAVING)


@dataclass(frozen=True, eq=False)
class OnnxRecogniser:
    graph: Graph
    side: int
    settings: ClassifierSettings
    threads: int

    def logits(self, rgb: Rgb) -> NDArray[np.float32]:
        return np.asarray(np.log(self._run("probabilities", rgb) + 1e-30))

    def heat(self, rgb: Rgb, label: int) -> NDArray[np.float32]:
        return np.asarray(self._run("heat", rgb)[label])

    def export(self) -> NoReturn:
        raise UsageError(_NO_SAVING)

    def _run(self, output: str, rgb: Rgb) -> Any:
        session = self.graph.session(cores_here(self.threads))
        return session.run([output], {"picture": stretched(rgb, self.side)[None]})[0]


def load_onnx(
    path: Path, changes: Mapping[str, object], hardware: Hardware
) -> Detector | Classifier:
    if hardware.device not in (None, "cpu"):
        raise UsageError(f"{path}: Boxwood runs an .onnx file on the CPU. Leave out --device.")
    try:
        graph = Graph(path.read_bytes())
        session = graph.session(hardware.threads)
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise ModelError(
            f"{path}: is not a whole ONNX file ({error}). Copy it again, or export it again."
        ) from error
    verify_checksum(path, graph.contents)
    try:
        saved = json.loads(session.get_modelmeta().custom_metadata_map["boxwood"])
        if saved["format_version"] > FORMAT_VERSION:
            raise ModelError(f"{path}: was exported by a later Boxwood. Upgrade Boxwood.")
        notes = msgspec.convert(saved, _Notes)
        if notes.trained_scale:
            notes.trained_scale.check(len(notes.card.classes))
        settings = msgspec.convert(notes.settings, OnnxSettings)
        _, height, width, _ = session.get_inputs()[0].shape
        frame = msgspec.convert({"width": width, "height": height}, Frame)
        prints = np.frombuffer(base64.b64decode(notes.fingerprints), np.uint8)
        prints = prints.reshape(-1, FINGERPRINT_BYTES)
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: lacks the metadata that `boxwood export` writes ({error}). "
            "Only its files can be run; for another tool's, score its output with --predictions."
        ) from error
    if notes.card.task == "classify":
        recogniser = OnnxRecogniser(
            graph, width, changed(ClassifierSettings(), changes), hardware.threads
        )
        return Classifier(recogniser, notes.card, hardware.threads, prints)
    settings = changed(settings, changes, allowed=OnnxSettings.AT_LOAD)
    finder = OnnxFinder(graph, frame, settings, hardware.threads, notes.trained_scale)
    return Detector(finder, notes.card, hardware.threads, prints)
