"""The data loader of detection networks: augmented crops, and data echoing on a frozen backbone."""

import itertools
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import torch

from boxwood.data.rotation import Rotation, canvas_before_rotation, rotate
from boxwood.data.tile_cache import AnnotatedImage, TileCache, TileSample, shuffled_epochs
from boxwood.data.transforms import crop_to_image, warp_to_canvas
from boxwood.models.context import DistributedContext
from boxwood.models.letterbox import PAD_VALUE, SIZE_DIVISOR, Letterbox
from boxwood.nn.matching import Targets
from boxwood.nn.network import DetectionNetwork
from boxwood.nn.trainer import DataLoader
from boxwood.runtime.devices import seeded
from boxwood.runtime.threads import ordered_map
from boxwood.structures import boxes as geometry
from boxwood.structures.affine import Affine
from boxwood.structures.detections import Annotations, Boxes
from boxwood.structures.keypoints import Keypoints
from boxwood.structures.masks import BoxMask

Batch = tuple[torch.Tensor, list[Targets]]  # (B, H, W, 3) RGB bytes, and each image's targets
Batches = Generator[Batch, None, None]

_ASPECT_JITTER = 0.1  # as a power of two
_MAX_BACKGROUND_SHARE = 0.3  # of images without objects, however many the data has
_MAX_PADDING = 0.15  # of a crop's side, where the image could fill the crop
_MIN_BOX_SIDE = 1.0  # pixels
_CACHE_BYTES = 768 * 2**20  # of recent batches and their features
_MIN_SHARD_IMAGES = 16
_WHOLE = DistributedContext()
_ECHO_FACTOR = 3  # uses of a batch on a frozen backbone, on average


@dataclass(frozen=True, slots=True, eq=False)
class CropSampler:
    """Samples random crops around objects, with scale jitter, flips and colour jitter."""

    cache: TileCache
    letterbox: Letterbox
    is_tiled: bool  # the cache's tiles have the input's scale already
    crop: tuple[int, int]  # width and height
    size_jitter: int  # see `Recipe`
    scale_jitter: float
    flip: bool
    mosaic: float  # the probability that a crop is made of four images
    mosaic_scale: float  # shrinks the images of a mosaic, so that their objects fit
    class_weights: np.ndarray  # (classes,) how often a crop is placed around each class's objects
    proposals: Mapping[TileSample, Boxes]  # empty unless the network uses selective search
    blank: float = 0.0  # the probability that a crop is only its image's median colour
    rotation: Rotation = Rotation.NONE
    mirrored_order: tuple[int, ...] = ()  # of the key points, which a flip puts in this order
    aspect_jitter: float = _ASPECT_JITTER
    weak_share: float = 0.0  # of the training: its end, which has weak augmentation

    def with_weak_augmentation(self) -> Self:
        """With half the scale jitter, and no aspect jitter, which gives tighter boxes.

        Still less jitter would lose objects whose size differs from that in training.
        """
        return replace(self, scale_jitter=self.scale_jitter / 2, aspect_jitter=0.0)

    def batches(
        self,
        batch_size: int,
        seed: list[int],
        threads: int,
        skip: int = 0,
        shard: DistributedContext = _WHOLE,
    ) -> Batches:
        """Endless batches from number `skip` on, which do not depend on `threads`."""
        if shard.rank:
            seed = [*seed, 0, 2, shard.rank]
        items = self._items(np.random.default_rng(seed), shard)
        is_mosaic = np.random.default_rng([*seed, 0, 1])

        def choose() -> list[TileSample]:
            return list(itertools.islice(items, 4 if is_mosaic.random() < self.mosaic else 1))

        numbered = ((n, [choose() for _ in range(batch_size)]) for n in itertools.count(1))

        def load(job: tuple[int, list[list[TileSample]]]) -> Batch:
            number, chosen = job
            rng = np.random.default_rng([*seed, number])
            change = SIZE_DIVISOR * int(rng.integers(-self.size_jitter, self.size_jitter + 1))
            width, height = (max(side + change, 2 * SIZE_DIVISOR) for side in self.crop)
            crops = [self.augment(group, (width, height), rng) for group in chosen]
            images = torch.from_numpy(np.stack([view.rgb for view, _ in crops]))
            return images, [as_targets(*crop) for crop in crops]

        return ordered_map(load, itertools.islice(numbered, skip, None), threads)

    def _items(self, rng: np.random.Generator, shard: DistributedContext) -> Iterator[TileSample]:
        positive = [item for item in self.cache.tiles if item.truth.is_object.any()]
        negative = [item for item in self.cache.tiles if not item.truth.is_object.any()]
        share = len(negative) / len(self.cache.tiles)
        if positive:
            share = min(share, _MAX_BACKGROUND_SHARE)
        positives = shuffled_epochs(_shard_of(positive, shard), rng)
        negatives = shuffled_epochs(_shard_of(negative, shard), rng)
        while True:
            yield next(negatives if rng.random() < share else positives)

    def augment(
        self, items: list[TileSample], canvas: tuple[int, int], rng: np.random.Generator
    ) -> tuple[AnnotatedImage, Boxes]:
        """A crop of one tile or a mosaic of four, and its (P, 4) region proposals."""
        no_proposals = np.empty((0, 4))
        if self.blank and rng.random() < self.blank:
            colour = np.median(self.cache.read(items[0]).rgb[::8, ::8], axis=(0, 1))
            rgb = np.full((*canvas[::-1], 3), colour, np.uint8)
            return AnnotatedImage(rgb, Annotations.of()), no_proposals
        scale = max(canvas) / max(self.crop)
        if len(items) > 1:
            return self._mosaic(items, canvas, scale * self.mosaic_scale, rng), no_proposals
        view, affine = self._random_crop(items[0], canvas, scale, rng)
        proposals = affine.apply_to_boxes(self.proposals.get(items[0], no_proposals))
        return view, geometry.clip(proposals, *canvas)

    def _mosaic(
        self,
        items: list[TileSample],
        canvas: tuple[int, int],
        scale: float,
        rng: np.random.Generator,
    ) -> AnnotatedImage:
        width, height = canvas
        x, y = (rng.uniform(0.35, 0.65, 2) * canvas).astype(int).tolist()
        quadrants = (0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)
        rgb, truths = np.empty((height, width, 3), np.uint8), []
        for item, (x0, y0, x1, y1) in zip(items, quadrants, strict=True):
            part, _ = self._random_crop(item, (x1 - x0, y1 - y0), scale, rng)
            rgb[y0:y1, x0:x1] = part.rgb
            truths.append(part.truth.transform(Affine((1, 1), (x0, y0), canvas)))
        return AnnotatedImage(rgb, Annotations.concatenate(truths))

    def _random_crop(
        self, item: TileSample, canvas: tuple[int, int], base_scale: float, rng: np.random.Generator
    ) -> tuple[AnnotatedImage, Affine]:
        view = self.cache.read(item)
        zoom, stretch = rng.uniform(-1, 1, 2) * (self.scale_jitter, self.aspect_jitter)
        scale = 2 ** np.array([zoom + stretch, zoom - stretch]) * base_scale
        if not self.is_tiled:
            scale *= self.letterbox.scale_for(*view.size)
        # Place the crop around an object, and shift it back so that little of it is padding.
        focus, objects = rng.random(2) * view.size, view.truth[view.truth.is_object]
        if len(objects):
            weights = self.class_weights[objects.labels]
            row = rng.choice(len(objects), p=weights / weights.sum())
            focus = geometry.centres(objects.boxes)[row]
        room = canvas - scale * view.size
        padding = rng.uniform(0, _MAX_PADDING, 2) * canvas
        shift = rng.uniform(0.15, 0.85, 2) * canvas - focus * scale
        shift = shift.clip(np.minimum(room, 0) - padding, np.maximum(room, 0) + padding)
        degrees = 0.0 if self.rotation is Rotation.NONE else self.rotation.draw(rng)
        unrotated = canvas_before_rotation(canvas, degrees) if degrees else canvas
        affine = Affine(tuple(scale), tuple(shift + np.subtract(unrotated, canvas) / 2), unrotated)
        if self.flip and rng.random() < 0.5:
            affine, view = affine.flipped(), self._swap_left_and_right(view)
        view = warp_to_canvas(view, affine, rng, PAD_VALUE)
        return (crop_to_image(rotate(view, degrees, canvas)) if degrees else view), affine

    def _swap_left_and_right(self, view: AnnotatedImage) -> AnnotatedImage:
        if not (self.mirrored_order and view.truth.has_shape("keypoints").any()):
            return view
        keypoints = np.take(cast(Keypoints, view.truth.keypoints), self.mirrored_order, axis=1)
        return replace(view, truth=replace(view.truth, keypoints=keypoints))


def _shard_of(items: list[TileSample], shard: DistributedContext) -> list[TileSample]:
    """The tiles of one process's images, so that only it decodes them. Few images are not split."""
    images = list(dict.fromkeys(item.sample for item in items))
    if len(images) < _MIN_SHARD_IMAGES * shard.size:
        return items
    own = set(images[shard.rank :: shard.size])
    return [item for item in items if item.sample in own]


def as_targets(view: AnnotatedImage, proposals: Boxes) -> Targets:
    """A view's annotations and proposals as tensors."""
    truth = view.truth
    is_object = truth.is_object & (geometry.sizes(truth.boxes).min(axis=1) >= _MIN_BOX_SIDE)
    objects = truth[is_object]
    proposals = proposals[geometry.sizes(proposals).min(axis=1) >= _MIN_BOX_SIDE]
    return Targets(
        boxes=torch.tensor(objects.boxes).float(),
        labels=torch.tensor(objects.labels),
        ignored=torch.tensor(truth.boxes[~is_object]).float(),
        proposals=torch.tensor(proposals).float(),
        masks=tuple(one if isinstance(one, BoxMask) else None for one in objects.outlines or ()),
        rotated_boxes=torch.tensor(objects.values_of("rotated_boxes")).float(),
        keypoints=torch.tensor(objects.values_of("keypoints")).float(),
    )


class DetectionLoader(DataLoader):
    """Gives a network its batches.

    For the first `frozen` share of the training, it freezes the backbone and repeats recent batches
    (data echoing), whose features the backbone has cached. For the sampler's last `weak_share`, it
    takes batches with weak augmentation.
    """

    def __init__(
        self,
        network: DetectionNetwork,
        sampler: CropSampler,
        batch_size: int,
        seed: list[int],
        threads: int,
        cache_bytes: int = _CACHE_BYTES,
    ) -> None:
        self._network, self._sampler, self._cache_bytes = network, sampler, cache_bytes
        self._batching = batch_size, seed, threads
        self._shard, self._is_weak = _WHOLE, False
        self._batches = sampler.batches(*self._batching)
        self._recent: list[Batch] = []
        self._loaded = self._frozen_steps = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._network, self._sampler, *self._batching, self._cache_bytes)

    def __next__(self) -> Batch:
        if not self._network.backbone.is_frozen:
            self._recent.clear()
            return self._load()
        is_echo = self._frozen_steps % _ECHO_FACTOR and self._recent
        self._frozen_steps += 1
        if is_echo:
            return self._recent[int(torch.randint(len(self._recent), ()))]
        return self._load_and_keep()

    def set_progress(self, progress: float) -> None:
        self._freeze(progress < (self._network.settings.frozen or 0))
        if self._is_weak != (progress > 1 - self._sampler.weak_share):
            self._is_weak = not self._is_weak
            self._recent.clear()
            self._reopen()

    def set_shard(self, shard: DistributedContext) -> None:
        self._shard = shard
        self._reopen()

    def state_dict(self) -> dict[str, int]:
        return {
            "loaded": self._loaded,
            "recent": len(self._recent),
            "steps": self._frozen_steps,
            "weak": int(self._is_weak),
        }

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._loaded, self._frozen_steps = state["loaded"] - state["recent"], state["steps"]
        self._is_weak = bool(state["weak"])
        self._reopen()
        self._freeze(True)
        for _ in range(state["recent"]):
            self._network.backbone(self._load_and_keep()[0])  # fills the feature cache

    def close(self) -> None:
        """Stop the loading threads, and unfreeze the backbone."""
        self._batches.close()
        self._freeze(False)

    @property
    def used_bytes(self) -> int:
        """The memory of the recent batches and their cached features."""
        total = 0
        for images, targets in self._recent:
            total += images.nbytes + self._network.backbone.cache_bytes(images)
            total += sum(target.proposals.nbytes for target in targets)
        return total

    def _reopen(self) -> None:
        self._batches.close()
        sampler = self._sampler.with_weak_augmentation() if self._is_weak else self._sampler
        self._batches = sampler.batches(*self._batching, self._loaded, self._shard)

    def _freeze(self, is_frozen: bool) -> None:
        backbone = self._network.backbone
        if backbone.is_frozen != is_frozen:
            backbone.is_frozen = is_frozen
            backbone.train(self._network.training)

    def _load_and_keep(self) -> Batch:
        self._recent.append(batch := self._load())
        while self.used_bytes > self._cache_bytes / self._shard.size:
            self._recent.pop(0)
        return batch

    def _load(self) -> Batch:
        with seeded(self._loaded):  # `collate` may sample regions, which resuming must repeat
            images, targets = self._network.collate(*next(self._batches))
        self._loaded += 1
        return images, [target.to(self._network.backbone.device) for target in targets]
