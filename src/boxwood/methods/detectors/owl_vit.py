"""Refining a zero-shot detector on a few labelled images, after Minderer et al., OWL-ViT (2022).

The towers never learn, and the image tower runs once on each image. A `Head` starts from the class
names, and is fitted to the cached patches. Training and the model both run on ONNX Runtime.
"""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import msgspec
import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.tile_cache import TileSample, shuffled_epochs, useful_tiles
from boxwood.errors import ModelError, TracingError, UsageError
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import INPUT_NAME, Graph, GraphBuilder, TensorType
from boxwood.methods.detectors.owl_vit_head import (
    PENALTIES,
    Head,
    LabelledPatches,
    cross_validate,
    fit_heads,
)
from boxwood.models.backends import TrainedGraph
from boxwood.models.context import History, TrainContext
from boxwood.models.detector import labels_of
from boxwood.models.letterbox import PAD_VALUE, Letterbox
from boxwood.models.pretrained import graph_runner
from boxwood.models.queries import Query, parse_queries
from boxwood.models.source import ModelSource
from boxwood.models.time_budget import Share
from boxwood.models.zero_shot import Floats, Patches
from boxwood.nn.input_size import choose_input, letterbox_tiles
from boxwood.nn.settings import OwlVitSettings
from boxwood.nn.towers import Towers
from boxwood.runtime.events import track
from boxwood.runtime.onnx_sessions import has_fast_int8
from boxwood.runtime.text import plural

log = logging.getLogger(__name__)

_MIN_VIEWS = 4  # images or tiles that are encoded however short the time is
_MAX_PATCHES = 150_000  # 300 MB of embeddings
_TOLERANCE = 0.01  # of AP; a weaker penalty must gain more than this
_TO_INT64, _TO_UINT8 = 7, 2  # ONNX's numbers of the types


def train(
    train: Dataset, val: Dataset, settings: OwlVitSettings, context: TrainContext
) -> tuple[TrainedGraph, History]:
    """Refine the zero-shot detector named by `start` on the boxes of `train`."""
    queries = _queries(train.classes, settings.descriptions)
    source = ModelSource(settings.start, queries=queries)
    is_int8 = has_fast_int8() if settings.int8 is None else settings.int8
    towers = _open_towers(source, context.threads, is_int8)
    names = towers.embed_texts([query.prompt for query in queries], truncate=True)
    tower = _LetterboxedTower.of(towers.image.conversion.graph, towers.image.arrays)
    del towers  # and its session

    _, tile = choose_input(train, max(tower.letterbox.size), settings.tile)
    settings = replace(settings, start=source.name, tile=tile or settings.tile, int8=is_int8)
    views = _encode(tower, train, settings, context.phase(Share.OWL_VIT_ENCODING))
    images = len({view.image_name for view in views if view.truth.is_object.any()})
    if images < sum(sample.truth.is_object.any() for sample in train):
        seen = plural(images, "image")
        log.info("There is time and memory for owl-vit to learn from %s of %d.", seen, len(train))
    head, chosen = _fit(views, names, queries, settings.overlap)
    return tower.with_head(head, settings), History(chosen={"images": images, **chosen})


def load(*_: Any) -> NoReturn:
    """Refuse a file without a graph, which is this method's only form."""
    raise ValueError("its graph is missing")


def _queries(classes: Sequence[str], descriptions: str) -> tuple[Query, ...]:
    """A query for each class. No class name is refused, since boxes can make up for any."""
    words = [" ".join(name.replace("_", " ").split()) for name in classes]
    for query in parse_queries(descriptions) if descriptions else ():
        (label,) = labels_of([query.name], classes, "descriptions: the data set")
        words[label] = query.description
    return tuple(map(Query, classes, words))


def _open_towers(source: ModelSource, threads: int, is_int8: bool) -> Towers:
    remedy = "start= takes hf:OWNER/NAME or a folder, with OWL-ViT or OWLv2."
    if not source.repository and source.path.is_file():
        raise UsageError(f"{source.path}: owl-vit continues no model, but fits anew. {remedy}")
    try:
        return Towers.open(source, threads, is_int8=is_int8)
    except TracingError as cause:
        raise ModelError(f"{source.name}: cannot be refined ({cause}). {remedy}") from cause


@dataclass(frozen=True, eq=False)
class _LetterboxedTower:
    """An image tower that takes a letterboxed image as every network does, and gives pixels."""

    graph: Graph
    arrays: Arrays

    @classmethod
    def of(cls, graph: Graph, arrays: Arrays) -> "_LetterboxedTower":
        """Add nodes that stretch the image over its padding, which would waste patches."""
        tower = GraphBuilder(graph, {})
        tower.rename({INPUT_NAME: "stretched", "boxes": "fractions"})
        builder = GraphBuilder(msgspec.structs.replace(graph, nodes=[]), arrays)
        op, grey = builder.add_node, np.array([PAD_VALUE], np.uint8)
        is_image = op("Cast", op("Not", op("Equal", INPUT_NAME, grey)), to=_TO_UINT8)

        def extent(side: int, other_axes: list[int]) -> str:
            is_used = op("ReduceMax", is_image, np.array(other_axes), keepdims=0)
            ends = op("Mul", op("Cast", is_used, to=_TO_INT64), np.arange(side))
            return op("Add", op("ReduceMax", ends), np.array([1]))

        size = op("Concat", extent(graph.width, [0, 1, 3]), extent(graph.height, [0, 2, 3]), axis=0)
        unpadded = op("Slice", INPUT_NAME, np.array([0, 0]), size, np.array([2, 1]))
        shape = np.array([1, graph.height, graph.width, 3])
        stretched = op("Resize", unpadded, "", "", shape, mode="linear")
        builder.nodes += tower.nodes
        corner = op("CastLike", op("Concat", size, size, axis=0), "fractions")
        builder.rename({stretched: "stretched", op("Mul", "fractions", corner): "boxes"})
        return cls(_built(graph, builder), builder.arrays)

    @property
    def letterbox(self) -> Letterbox:
        return Letterbox(self.graph.width, self.graph.height)

    def with_head(self, head: Head, settings: OwlVitSettings) -> TrainedGraph:
        """The whole network, as a model file holds it."""
        builder, fields = GraphBuilder(self.graph, self.arrays), self.graph.outputs
        renamed = {name: f"patches.{name}" for name in fields}
        builder.rename(renamed)
        outputs = head.append_to(builder, renamed)
        builder.rename({value: name for name, value in outputs.items()})
        graph = msgspec.structs.replace(
            _built(self.graph, builder),
            num_classes=len(head.queries),
            outputs=list(outputs),
            settings={"overlap": "float32"},
        )
        arrays = {name: np.ascontiguousarray(array) for name, array in builder.arrays.items()}
        structure = msgspec.to_builtins({"plan": {"frame": self.letterbox}})
        return TrainedGraph(graph, arrays, structure, settings)


def _built(graph: Graph, builder: GraphBuilder) -> Graph:
    """The graph with the builder's nodes, and with the constants that it has added."""
    known = graph.weights | graph.constants
    added = {k: TensorType.of(array) for k, array in builder.arrays.items() if k not in known}
    return msgspec.structs.replace(graph, nodes=builder.nodes, constants=graph.constants | added)


def _encode(
    tower: _LetterboxedTower, data: Dataset, settings: OwlVitSettings, context: TrainContext
) -> list[LabelledPatches]:
    """The patches of each image or tile, or of as many as the time and the memory allow."""
    letterbox, rng = tower.letterbox, np.random.default_rng(context.seed)
    runner = graph_runner(settings.start, tower.graph, tower.arrays, context.threads)
    side = max(letterbox.size)
    cache = letterbox_tiles(data, letterbox, settings.tile)

    def encode(tile: TileSample) -> LabelledPatches:
        view = cache.read(tile)
        rgb, to_image = letterbox.apply(view.rgb, side if settings.tile else None)
        patches = Patches(**runner.run(tuple(tower.graph.outputs), {INPUT_NAME: rgb[None]}))
        truth = view.truth.transform(to_image.inverse(letterbox.size))
        return LabelledPatches.match(tile.sample.name, patches, truth)

    tiles, views = useful_tiles(cache, rng), []
    for tile in track(
        itertools.islice(shuffled_epochs(tiles, rng), len(tiles)), "Encoding", len(tiles)
    ):
        views.append(encode(tile))
        is_full = len(views) * len(views[0].patches.boxes) > _MAX_PATCHES
        if len(views) >= _MIN_VIEWS and (is_full or context.is_out_of_time()):
            break
    return views


def _fit(
    views: Sequence[LabelledPatches], names: Floats, queries: Sequence[Query], overlap: float
) -> tuple[Head, dict[str, object]]:
    """The head with the strongest penalty that cross-validates well, and what was chosen."""
    penalties = PENALTIES
    # Such as class_0. On a few images they can do well by chance, so they are never kept.
    if all(any(map(str.isdigit, query.description)) for query in queries):
        penalties = PENALTIES[1:]
    chosen: dict[str, object] = {}
    classes, row = [query.name for query in queries], len(penalties) // 2
    if aps := cross_validate(views, names, classes, penalties, overlap):
        row = next(row for row, ap in enumerate(aps) if ap >= max(aps) - _TOLERANCE)
        chosen["cross_validated_ap"] = round(aps[row], 4)
    is_refined = penalties[row] != PENALTIES[0]
    if not is_refined:
        log.info("The boxes do not improve on the class names, so those are kept as they are.")
    chosen["penalty"] = penalties[row] if is_refined else None
    return fit_heads(views, names, penalties[: row + 1])[-1], chosen
