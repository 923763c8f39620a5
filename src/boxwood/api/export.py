"""Writing a network as an ONNX file, which is checked against the original before it is kept."""

import os
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from boxwood.api.load import as_model
from boxwood.catalog import METHODS, Method
from boxwood.errors import ModelError, TracingError, UsageError
from boxwood.io.files import atomic_write, check_outputs
from boxwood.io.images import ImageLike, as_rgb
from boxwood.models.model import Model
from boxwood.models.source import ModelSource
from boxwood.runtime.extras import require_extra
from boxwood.tasks import TASKS
from boxwood.tasks.loading import load_model, on_pytorch

_MIN_AGREEMENT = 0.97  # the share of results that must match; rounding can change a few
_REMEDY = "Upgrade torch and onnxruntime, or use the .boxwood file."


@dataclass(frozen=True, slots=True)
class Agreement:
    """How an exported file compares with its original."""

    pictures: int  # the number of images that both were run on
    results: int  # both models' detections at any score, or the values that were compared
    matched: int  # how many of them agree


def export(
    model: Model | str | os.PathLike[str],
    path: str | os.PathLike[str],
    pictures: Iterable[ImageLike] | None = None,
    *,
    plain: bool = False,
    force: bool = False,
) -> Agreement:
    """Write a network as one ONNX file, which runs without PyTorch.

    Args:
        model: A network, or a path or name that `load` opens.
        pictures: Images on which the file must agree with `model`, besides a few stock ones.
        plain: Write a float graph of fixed shapes and ordinary operators, without NMS.
        force: Replace the file even if it is not an export of a model of the same task.
    """
    model = as_model(model)
    model.backend.export()  # refuses a model that Boxwood only runs
    path, method = Path(path), METHODS[model.method].for_task(model.card.task)
    if reason := _obstacle(method, plain):
        others = ", ".join(name for name, other in METHODS.items() if not _obstacle(other, plain))
        how = " as a plain graph" if plain else ""
        raise UsageError(f"{method.name} cannot be exported{how}: {reason}. These can: {others}.")
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"{path}: give the exported file a name that ends in .onnx.")

    require_extra("neural", "Exporting")
    # These load ONNX Runtime.
    from boxwood.backends.onnx_files import export_contents, exports_in_int8
    from boxwood.backends.plain_export import count_candidate_agreement, plain_contents
    from boxwood.io.onnx_file import export_kind

    check_outputs([(path, export_kind(method.task))], model.files, force=force)
    images = [as_rgb(one, white=model.card.white) for one in (*(pictures or ()), *_stock_images())]
    in_int8 = exports_in_int8(model) and not plain
    original = _fully_padded(model) if in_int8 or method.has_only_graph else _on_pytorch_cpu(model)
    task = TASKS[method.task]
    try:
        if plain:
            contents = plain_contents(original, task.onnx_backend)
        else:
            contents = export_contents(model, task.onnx_backend)
    except TracingError as cause:
        raise ModelError(
            f"{path}: was not written, since the network cannot be traced ({cause}). {_REMEDY}"
        ) from cause
    with atomic_write(path) as temporary:
        temporary.write_bytes(contents)
        exported = load_model(ModelSource(temporary), model.threads)
        if plain and method.task == "detect":
            counts = count_candidate_agreement(original, contents, images)
        else:
            counts = [task.count_agreement(original, exported, rgb) for rgb in images]
        results, matched = map(sum, zip(*counts, strict=True))
        if matched < _MIN_AGREEMENT * results - 1:
            raise ModelError(
                f"{path}: was not written, since only {matched} of its {results} results match the "
                f"original's. {_REMEDY}"
            )
    return Agreement(len(images), results, matched)


def _obstacle(method: Method, plain: bool) -> str | None:
    """Why a method has no export of this kind."""
    return method.unexportable or (method.not_plain if plain else None)


def _on_pytorch_cpu(model: Model) -> Model:
    """A copy to compare the export with. A GPU would round differently."""
    backend: Any = on_pytorch(model).backend
    return replace(model, backend=replace(backend, network=deepcopy(backend.network).cpu()))


def _fully_padded(model: Model) -> Model:
    """The model's own graph, to compare an export with. Training compared int8 with float32."""
    backend: Any = model.backend
    network = replace(backend.network, any_size_runner=None)
    return replace(model, backend=type(backend)(network, model.settings))


def _stock_images() -> Iterator[ImageLike]:
    from skimage import data

    yield from (data.astronaut(), data.coffee(), data.coins())
