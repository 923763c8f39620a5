"""Adding good images to a trained anomaly detector, such as those that it falsely rejected."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from boxwood.catalog import Method
from boxwood.data.dataset import Dataset
from boxwood.data.loading import map_readable
from boxwood.errors import DataError, UsageError
from boxwood.io.images import Rgb
from boxwood.models.anomaly_detector import AnomalyDetector
from boxwood.models.context import TrainContext
from boxwood.models.source import ModelSource
from boxwood.results import Verdict
from boxwood.runtime.text import abbreviate, plural
from boxwood.tasks.anomaly_examples import choose_examples
from boxwood.tasks.anomaly_training import in_its_precision
from boxwood.tasks.splits import Splits

log = logging.getLogger(__name__)

_MAX_ADDED = 200  # images at a time
_STALE_SCORES = "These scores are from before images were added. Run `boxwood eval` on new ones."


class _Images(Sequence[Rgb]):
    """A data set's images, which are decoded when they are asked for."""

    def __init__(self, data: Dataset) -> None:
        self._samples = data.samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [sample.read() for sample in self._samples[row]]
        return self._samples[row].read()


def add_good_images(
    splits: Splits, method: Method, settings: Any, context: TrainContext
) -> AnomalyDetector:
    """The model `settings.start`, which also passes the training images. Its threshold stays."""
    from boxwood.methods.anomaly.patchcore import add_images  # loads PyTorch

    started = time.monotonic()
    if splits.roi:
        raise UsageError("With start, the model keeps its region. Leave out --region and --ignore.")
    model = _load_start(method, settings, context)
    if len(splits.train) > _MAX_ADDED:
        raise DataError(
            f"{splits.train.root}: has {len(splits.train)} images, and start adds at most "
            f"{_MAX_ADDED} at a time. Train a new model on all the good images."
        )
    given = splits.train.with_white(model.card.white)
    verdicts = _verdicts(model, given)
    is_usable = np.array(
        [verdicts.get(one.name, Verdict.UNUSABLE) is not Verdict.UNUSABLE for one in given]
    )
    if not is_usable.any():
        raise DataError(
            f"{given.root}: every image is blank or badly exposed for {model.name}. "
            "Restore the light, or train a new model."
        )
    if unusable := [sample.name for sample in compress(given, ~is_usable)]:
        log.warning("Left out, as blank or badly exposed: %s.", abbreviate(unusable))
    added = given.subset(compress(given, is_usable))

    backend = add_images(model.backend, _Images(added), context)
    hashes = np.vstack([model.train_hashes, splits.train_hashes[is_usable]])
    updated = in_its_precision(replace(model, backend=backend, train_hashes=hashes, source=None))
    rejected = [
        name for name, verdict in _verdicts(updated, added).items() if verdict is not Verdict.GOOD
    ]
    passed = len(added) - len(rejected)
    before = sum(verdict is Verdict.GOOD for verdict in verdicts.values())
    log.info("Added %s: %d passed before, and %d now.", plural(len(added), "image"), before, passed)
    if rejected:
        log.warning(
            "Still rejected: %s. If they are good, train a new model.", abbreviate(rejected)
        )

    card = model.card.with_note(_STALE_SCORES)
    examples = choose_examples(added, model.settings.examples, context.threads, card.examples)
    count = card.training["images"] + len(added)
    seconds = round(card.training["seconds"] + time.monotonic() - started, 1)
    objects = {Verdict.GOOD.value: count}
    facts = card.training | {"images": count, "objects": objects, "seconds": seconds}
    return replace(updated, card=replace(card, examples=examples, training=facts))


def _load_start(method: Method, settings: Any, context: TrainContext) -> AnomalyDetector:
    from boxwood.tasks.loading import load_model  # which imports every task

    path = Path(settings.start).expanduser()
    if replace(settings, start=None) != method.defaults:
        raise UsageError(
            f"With start, the settings are those of {path.name}. Leave out the others."
        )
    model = load_model(ModelSource(path, device=context.hardware.device), context.threads)
    if model.method != method.name or path.suffix.lower() == ".onnx":
        raise UsageError(f"{path}: only a {method.name} .boxwood file can take more images.")
    assert isinstance(model, AnomalyDetector)
    return model


def _verdicts(model: AnomalyDetector, data: Dataset) -> dict[str, Verdict]:
    """By name, for the images that can be read."""
    readable, verdicts = map_readable(
        data, lambda rgb: model.inspect(rgb, keep_image=False).verdict, "Inspecting", model.threads
    )
    return {sample.name: verdict for sample, verdict in zip(readable, verdicts, strict=True)}
