"""Running a detector over files on a cluster."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from boxwood.errors import UsageError
from boxwood.io.inputs import InputFile
from boxwood.io.source import ImageSource
from boxwood.io.video.sources import is_video
from boxwood.models.card import ModelCard
from boxwood.models.detector import Detector
from boxwood.models.source import BUILT_IN, ModelSource
from boxwood.pipeline.detection import DetectOptions
from boxwood.results import DetectionResult
from boxwood.runtime.events import track
from boxwood.tasks.loading import as_detector, load_model

if TYPE_CHECKING:
    from boxwood.cluster.nodes import Cluster

_LARGEST_SHARD = 64  # images in one task, which are repeated if its worker dies
_SHARDS_PER_WORKER = 8  # at least, so that all workers finish together


def detect_on_cluster(
    cluster: "Cluster",
    detectors: Sequence[Detector],
    options: DetectOptions,
    source: ImageSource,
    threads: int | None,
) -> Generator[DetectionResult, None, None]:
    """The results of `options.pipeline(*detectors).run(source)`, in the same order.

    Args:
        threads: The cores of each worker; 1 by default.
    """
    models = [replace(one.source, device="cpu") for one in detectors if one.source]
    if len(models) < len(detectors):
        raise UsageError("A cluster's workers open the model from its file. Save it, and load it.")
    files, threads = source.files, threads or 1
    if not files:
        return
    model_files = [path for one in models for path in one.files if path not in BUILT_IN.values()]
    examples = [file.path for file in (files[0], files[-1]) if file.path.exists()]
    cluster.require_shared([*model_files, *examples], options.draw)
    if options.crop:
        cluster.require_shared([], options.crop)
    size = len(files) * threads // (_SHARDS_PER_WORKER * cluster.cores)
    shards = list(_shards(files, min(max(size, 1), _LARGEST_SHARD)))
    worker = _Worker(models, [one.card for one in detectors], options, source.frames, threads)
    with closing(cluster.stream(worker, shards, threads)) as results:
        yield from track(results, "Detecting", None if source.has_video else len(files))


@dataclass(frozen=True)
class _Worker:
    """Opens the models once, and runs the pipeline on each shard that it is given."""

    models: Sequence[ModelSource]
    cards: Sequence[ModelCard]  # a zero-shot detector's thresholds are in no file
    options: DetectOptions
    frames: range
    threads: int

    def __call__(self, files: list[InputFile]) -> Iterator[DetectionResult]:
        white = self._detectors[0].card.white
        source = ImageSource(files, None, self.frames, white, self.threads)
        return self.options.pipeline(*self._detectors).run(source)

    @cached_property
    def _detectors(self) -> list[Detector]:
        return [
            replace(as_detector(load_model(model, self.threads)), card=card)
            for model, card in zip(self.models, self.cards, strict=True)
        ]


def _shards(files: Sequence[InputFile], size: int) -> Iterator[list[InputFile]]:
    """Lists of `size` images. A video is a shard of its own, since it is decoded from its start."""
    for are_videos, group in groupby(files, lambda file: is_video(file.path)):
        members, step = list(group), 1 if are_videos else size
        yield from (members[start : start + step] for start in range(0, len(members), step))
