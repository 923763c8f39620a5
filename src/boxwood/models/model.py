"""What the models of all tasks share: a card, a backend, and one file."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec

from boxwood.data.dataset import Sample
from boxwood.data.phash import Hashes, no_hashes
from boxwood.errors import TracingError, UsageError
from boxwood.io.files import check_outputs
from boxwood.io.images import ImageLike, Rgb, is_single_image
from boxwood.io.model_file import GRAPH_KEY, model_kind, write_model_file
from boxwood.io.source import PathLike, open_source
from boxwood.models.backends import Backend, HasGraph
from boxwood.models.card import ModelCard
from boxwood.models.own_threshold import BY_CLASS, THRESHOLD, Threshold, card_with_threshold
from boxwood.models.source import ModelSource
from boxwood.results import Result, with_source
from boxwood.runtime.events import Failure
from boxwood.runtime.threads import ordered_map

log = logging.getLogger(__name__)

FOREIGN_SUFFIXES = (".onnx", ".mat", ".xml")  # `load` reads these as other tools' formats
HASHES_KEY = "fingerprints"  # the name of `train_hashes` among a model file's arrays


@dataclass(frozen=True, eq=False, repr=False)
class Model(ABC):
    """A trained model. It may be used from several threads at once."""

    backend: Backend
    card: ModelCard
    threads: int = 1
    # The perceptual hashes of its training images, by which `evaluate` notices them.
    train_hashes: Hashes = field(default_factory=no_hashes)
    source: ModelSource | None = None  # None for a model that is in memory only

    @abstractmethod
    def predict(self, image: ImageLike) -> object:
        """The result for one image, with the model's own thresholds."""

    def read_input(self, sample: Sample) -> Rgb:
        """Decode a data set's sample as `predict` takes it."""
        return sample.read()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(method={self.method!r}, classes={self.classes})"

    @property
    def method(self) -> str:
        """The name of the method that trained it, such as "acf"."""
        return self.card.method

    @property
    def settings(self) -> Any:
        """The method's settings, as a frozen dataclass."""
        return self.backend.settings

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of their labels."""
        return self.card.classes

    @property
    def name(self) -> str:
        """Its file's name or, if it has no file, its method's."""
        return self.source.name if self.source else f"{self.method} model"

    @property
    def files(self) -> list[Path]:
        """The files that it was loaded from, or that `train` saved it to."""
        return self.source.files if self.source else []

    @property
    def device(self) -> str | None:
        """The device that `load` was asked for, if any."""
        return self.source.device if self.source else None

    def with_threshold(self, threshold: Threshold) -> Self:
        """A copy that has this threshold as its own, which `save` and `export` keep.

        Args:
            threshold: A score from 0 to 1. A detector or a multi-label classifier also takes one
                for each of some classes, as in {"car": 0.4}.
        """
        card, source = card_with_threshold(self.card, threshold), self.source
        if source:  # from which a cluster's workers open the model
            kept = card.thresholds if card.task in BY_CLASS else threshold
            source = replace(source, changes={**source.changes, THRESHOLD: kept})
        return replace(self, card=card, source=source)

    def describe(self) -> dict[str, Any]:
        """Its card and settings as plain values, as `boxwood info --json` prints them."""
        return {
            "method": self.method,
            "task": self.card.task,
            "classes": list(self.classes),
            "settings": msgspec.to_builtins(self.settings),
            "training": self.card.training,
            "validation": self.card.validation,
        } | ({THRESHOLD: self.card.min_probability} if self.card.min_probability else {})

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the model as one file, conventionally named `*.boxwood`.

        Args:
            force: Replace the file even if it is not a Boxwood model of the same task.
        """
        path = Path(path)
        arrays, structure = self.backend.export()
        check_outputs([(path, model_kind(self.card.task))], force=force)
        check_model_name(path, force=force)
        metadata: dict[str, object] = {
            "card": self.card,
            "settings": self.settings,
            "structure": structure,
        }
        arrays = {**arrays, HASHES_KEY: self.train_hashes}
        if isinstance(self.backend, HasGraph) and self.backend.saves_graph:
            try:
                metadata[GRAPH_KEY], graph_arrays = self.backend.export_graph()
                arrays |= graph_arrays
            except TracingError as cause:
                log.warning("This model will need PyTorch, since it cannot be traced (%s).", cause)
        write_model_file(path, arrays, msgspec.to_builtins(metadata))

    def _predict_many(
        self, predict: Callable[..., Result], images: Iterable[ImageLike] | PathLike, bgr: bool
    ) -> Iterator[Result]:
        if isinstance(images, str | os.PathLike):
            return self._predict_source(predict, images)
        if is_single_image(images):
            raise UsageError("This is one image. Give a list of images, a folder or a video.")
        return ordered_map(partial(predict, bgr=bgr), images, self.threads)

    def _predict_source(
        self, predict: Callable[[ImageLike], Result], inputs: PathLike
    ) -> Iterator[Result]:
        with open_source(inputs, white=self.card.white, threads=self.threads) as source:
            for image, result in source.map_lazily(lambda _, pixels: predict(pixels)):
                if isinstance(result, Failure):
                    raise result.error
                yield with_source(result, image)


def check_model_name(path: Path, *, force: bool) -> None:
    """Refuse an extension that would make `load` mistake a model file for another format."""
    if path.suffix.lower() not in FOREIGN_SUFFIXES:
        return
    message = (
        f"{path}: a model file does not open under a name that ends in {path.suffix}. "
        "End it in .boxwood; `boxwood export` makes an ONNX file of that."
    )
    if not force:
        raise UsageError(message)
    log.warning("%s", message)
