"""Opening a model of any task from a model file, an ONNX export or a pretrained detector."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from boxwood.backends.onnx import StoredParts
from boxwood.catalog import METHODS, Method
from boxwood.data.phash import HASH_BYTES, no_hashes
from boxwood.errors import MissingExtraError, ModelError, UsageError
from boxwood.io.model_file import GRAPH_KEY, Arrays, read_model_file
from boxwood.io.onnx_graph import Graph
from boxwood.learning.calibration import PlattScaling
from boxwood.models.backends import Backend, RunsOnGraph
from boxwood.models.card import ModelCard
from boxwood.models.context import Hardware
from boxwood.models.detector import Detector
from boxwood.models.model import FOREIGN_SUFFIXES, HASHES_KEY, Model
from boxwood.models.own_threshold import THRESHOLD, card_with_threshold
from boxwood.models.settings import apply_changes
from boxwood.models.source import ModelSource
from boxwood.nn.settings import MIN_PROPOSALS, RpnSettings
from boxwood.runtime.extras import require_extra, require_modules
from boxwood.runtime.gpu import uses_gpu
from boxwood.runtime.threads import thread_count
from boxwood.tasks import TASKS

Kind = TypeVar("Kind", bound=Model)


def load_model(source: ModelSource, threads: int | None = None) -> Model:
    """Open a model, and record where it came from in its `source`."""
    if THRESHOLD in source.changes:
        rest, threshold = _take_threshold(source)
        model = load_model(rest, threads)
        return model if threshold is None else model.with_threshold(threshold)
    source.check_exists()
    hardware = Hardware(thread_count(threads), source.device)
    suffix = source.path.suffix.lower()
    if source.repository or source.path.is_dir():
        model = _load_pretrained(source, hardware)
    elif source.queries:
        raise UsageError(
            f"{source.name}: has classes of its own, and cannot find others by name. "
            "Leave out --model or --find; --classes keeps some of a model's classes."
        )
    elif suffix == ".onnx":
        model = _load_onnx(source.path, source.changes, hardware)
    else:
        read = _CONVERTERS.get(suffix, read_model_file)
        model = _build_model(source.path, *read(source.path), source.changes, hardware)
    return replace(model, source=source)


def describe_model(source: ModelSource) -> dict[str, Any]:
    """`Model.describe`. For a model file it reads only the metadata, so it needs no extra."""
    source.check_exists()
    path = source.path
    if source.repository or path.is_dir() or path.suffix.lower() in FOREIGN_SUFFIXES:
        return load_model(replace(source, device="cpu"), threads=1).describe()
    rest, threshold = _take_threshold(source)
    with _reporting_inconsistency(path):
        card, settings = _read_card(path, read_model_file(path)[1], rest.changes)
    if threshold is not None:
        card = card_with_threshold(card, threshold)
    return TASKS[card.task].model_type(_SettingsOnly(settings), card).describe()


def _take_threshold(source: ModelSource) -> tuple[ModelSource, Any]:
    """The source with only the changes to its method's settings, and any threshold."""
    changes = dict(source.changes)
    threshold = changes.pop(THRESHOLD, None)
    return replace(source, changes=changes), threshold


@dataclass(frozen=True, slots=True)
class _SettingsOnly:
    """The backend of a model that is only described."""

    settings: Any

    def export(self) -> NoReturn:
        raise TypeError("the model's arrays were not loaded")


def on_pytorch(model: Model) -> Model:
    """A network's model on its PyTorch backend, if it runs from its stored graph now."""
    if isinstance(model.backend, RunsOnGraph):
        return replace(model, backend=model.backend.on_pytorch())
    return model


def as_detector(model: Model) -> Detector:
    """`checked_model`, for a detector."""
    return checked_model(model, Detector)


def checked_model(model: Model, kind: type[Kind]) -> Kind:
    """`model`, if it is of this kind; otherwise a `UsageError` that names the right command."""
    if isinstance(model, kind):
        return model
    task = TASKS[model.card.task]
    article = "an" if task.model_noun[0] in "aeiou" else "a"
    raise UsageError(f"{model.name}: is {article} {task.model_noun}. Use `boxwood {task.command}`.")


def _load_pretrained(source: ModelSource, hardware: Hardware) -> Model:
    require_modules(f"{source.model}: a network", "onnxruntime")
    from boxwood.backends.huggingface import load_pretrained  # loads ONNX Runtime
    from boxwood.backends.zero_shot import load_zero_shot

    return (load_zero_shot if source.queries else load_pretrained)(source, hardware)


def _load_onnx(path: Path, changes: Mapping[str, object], hardware: Hardware) -> Model:
    require_modules(f"{path}: a network", "onnxruntime")
    from boxwood.backends.onnx_files import open_export  # loads ONNX Runtime

    network, card, saved, hashes = open_export(path, hardware)
    with _reporting_inconsistency(path):
        task = TASKS[card.task]
        settings = msgspec.convert(saved, task.onnx_backend.EXPORT_SETTINGS)
    backend = task.onnx_backend(network, apply_changes(settings, changes, allowed=settings.AT_LOAD))
    return task.model_type(backend, card, hardware.threads, hashes)


def _build_model(
    path: Path,
    arrays: Arrays,
    metadata: dict[str, Any],
    changes: Mapping[str, object],
    hardware: Hardware,
) -> Model:
    with _reporting_inconsistency(path):
        card, settings = _read_card(path, metadata, changes)
        method, hashes = METHODS[card.method], arrays[HASHES_KEY]
        arrays = {name: array for name, array in arrays.items() if name != HASHES_KEY}
        if hashes.shape[1:] != (HASH_BYTES,) or hashes.dtype != "uint8":
            raise ValueError(f"the array {HASHES_KEY} has the wrong shape")
        structure, classes = metadata["structure"], len(card.classes)
        if GRAPH_KEY in metadata and (method.has_only_graph or not uses_gpu(hardware.device)):
            backend = _load_graph(path, arrays, metadata, card, settings, hardware.threads)
        else:
            if changes.get("precision") == "int8" and method.is_network:
                raise UsageError(f"{path}: int8 needs a calibrated graph, and --device cpu.")
            _require_method(path, method, has_graph=GRAPH_KEY in metadata)
            backend = method.module.load(arrays, structure, settings, classes, hardware)
    return TASKS[card.task].model_type(backend, card, hardware.threads, hashes)


@contextmanager
def _reporting_inconsistency(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: its parts do not fit together ({error}). Copy it again, or train it again."
        ) from error


def _read_card(
    path: Path, metadata: dict[str, Any], changes: Mapping[str, object]
) -> tuple[ModelCard, Any]:
    """A model file's card, and its settings with `changes`."""
    if "index" in metadata:
        raise ModelError(f"{path}: is an index, not a model. Use it with `boxwood search`.")
    card = msgspec.convert(metadata["card"], ModelCard)
    if card.method not in METHODS:
        raise ModelError(f"{path}: needs the method {card.method!r}. Upgrade Boxwood.")
    method = METHODS[card.method].for_task(card.task)
    if card.task != method.task:
        raise ValueError(f"{method.name} is not a method for the task '{card.task}'")
    saved = msgspec.convert(metadata["settings"], type(method.defaults))
    return card, apply_changes(saved, changes, allowed=saved.AT_LOAD)


def _load_graph(
    path: Path,
    arrays: Arrays,
    metadata: dict[str, Any],
    card: ModelCard,
    settings: Any,
    threads: int,
) -> Backend:
    require_modules(f"{path}: a network", "onnxruntime")
    from boxwood.backends.onnx_files import open_stored  # loads ONNX Runtime

    graph, structure = msgspec.convert(metadata[GRAPH_KEY], Graph), metadata["structure"]
    if graph.num_classes != len(card.classes):
        raise ValueError("the graph was made for another number of classes")
    if isinstance(settings, RpnSettings) and settings.proposals is None:
        settings = replace(settings, proposals=MIN_PROPOSALS)

    @cache
    def load_on_pytorch() -> Backend:
        load = METHODS[card.method].module.load
        with _reporting_inconsistency(path):
            return load(arrays, structure, settings, graph.num_classes, Hardware(threads, "cpu"))

    has_pytorch_form = not METHODS[card.method].has_only_graph
    stored = StoredParts(graph, arrays, structure, load_on_pytorch if has_pytorch_form else None)
    return TASKS[card.task].onnx_backend(open_stored(path, stored, settings, threads), settings)


def _require_method(path: Path, method: Method, *, has_graph: bool) -> None:
    """Require PyTorch for a network that is on a GPU, or whose file has no graph."""
    if not method.is_network or method.runs_on_torch:
        return
    if has_graph:
        require_extra(method.extra, f"{path}: a device other than the CPU")
        return
    try:
        require_extra(method.extra, f"{path}: holds no ONNX graph, so it")
    except MissingExtraError as error:
        raise MissingExtraError(
            f"{error}\nOr add the graph on a machine that has the extra: "
            f"boxwood.load({path.name!r}).save({path.name!r})"
        ) from None


def _read_toolbox_detector(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """A `.mat` detector as the contents of a model file, so that it passes the same checks."""
    from boxwood.methods.sliding.toolbox import read_toolbox

    toolbox = read_toolbox(path)
    # There are no images to calibrate on, so scores are only mapped to 0..1, and all are kept.
    calibration = PlattScaling(slope=0.05, bias=-2.0, threshold=0.0)
    name = "person" if toolbox.is_of_people else "object"
    card = ModelCard(toolbox.method, (name,), (calibration,))
    return _as_model_file(toolbox.detector, card)


def _read_opencv_cascade(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """An `.xml` cascade as the contents of a model file. Its name may say that it finds faces."""
    from boxwood.methods.sliding.opencv_cascade import read_cascade

    is_of_faces = "frontalface" in path.stem.lower() or "profileface" in path.stem.lower()
    calibration = PlattScaling(slope=1.0, bias=-5.0, threshold=0.0)
    card = ModelCard("haar", ("face" if is_of_faces else "object",), (calibration,))
    return _as_model_file(read_cascade(path), card)


def _as_model_file(backend: Backend, card: ModelCard) -> tuple[Arrays, dict[str, Any]]:
    arrays, structure = backend.export()
    metadata = {"card": card, "settings": backend.settings, "structure": structure}
    return {**arrays, HASHES_KEY: no_hashes()}, msgspec.to_builtins(metadata)


_CONVERTERS = {".mat": _read_toolbox_detector, ".xml": _read_opencv_cascade}
