"""The method `unet`: a U-Net, fine-tuned on crops from the built-in `everyday`."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.label_maps import read_label_map
from boxwood.data.region_crops import CropAugmentation, CropStore
from boxwood.data.regions import region_widths
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import Graph
from boxwood.io.resuming import run_identity
from boxwood.methods.segmenters.settings import UnetSettings
from boxwood.metrics.segmentation import PixelCounts, SegmentationScores
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.label_tiles import predict_labels
from boxwood.models.letterbox import PAD_VALUE, SIZE_DIVISOR, Letterbox
from boxwood.models.source import BUILT_IN
from boxwood.models.timing import seconds_per_image
from boxwood.models.trained_view import fitted_size, scaled_side
from boxwood.nn.backbone import Backbone, find_weights
from boxwood.nn.checkpoint import export_weights, load_weights, saved_weights
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.settings import without_paths
from boxwood.nn.tracing import trace_graph
from boxwood.nn.trainer import DataLoader, Trainer, Validation
from boxwood.nn.transfer import StartModel
from boxwood.nn.unet import STRIDES, Unet, segmentation_loss
from boxwood.runtime.devices import get_device, seeded, torch_threads
from boxwood.runtime.threads import ordered_map, threads_for_call
from boxwood.structures.affine import Size
from boxwood.structures.label_maps import LabelMap

log = logging.getLogger(__name__)

_FINE = 0.04  # of the longer side: regions under this width are details of a surface, not a scene
_MIN_WIDTH = 4.0  # input pixels, that the narrowest class keeps when images are shrunk
_MIN_SIZE, _USUAL_SIZE, _MAX_SIZE = 128, 320, 1024  # pixels
_SCALE_JITTER = 0.4
_UPRIGHT_DEGREES = 10
_VALIDATION_PIXELS = 8e6  # at the network's scale, that are scored while training
_CLOSING_SECONDS = 3.0  # to trace the network and calibrate int8


class _Network(Unet):
    """A U-Net with what the `Trainer` needs."""

    def __init__(self, settings: UnetSettings, num_classes: int, weights: Path | None) -> None:
        name, pretrained = settings.backbone, settings.pretrained
        backbone = Backbone(name, STRIDES, pretrained=pretrained, weights=weights)
        super().__init__(backbone, settings.width, num_classes)
        self.settings = settings

    def loss(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return segmentation_loss(self(images), labels.to(self.backbone.device))

    def param_groups(self) -> list[ParamGroup]:
        settings = self.settings
        share = settings.backbone_rate if settings.pretrained else 1
        hidden = [*self.neck.parameters(), *self.decoder.parameters()]
        return [
            ParamGroup(hidden, settings.rate, use_muon=True),
            ParamGroup([*self.predictor.parameters()], 5 * settings.rate),
            ParamGroup([*self.backbone.parameters()], share * settings.rate),
        ]


@dataclass(frozen=True, eq=False)
class TorchSegmenter:
    """A `SemanticBackend` on PyTorch."""

    saves_graph = True
    takes_any_size = True

    network: _Network
    settings: UnetSettings
    letterbox: Letterbox
    threads: int

    def logits(self, rgb: Rgb) -> NDArray[np.float32]:
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            return np.ascontiguousarray(self.network(torch.tensor(rgb[None]))[0].cpu().numpy())

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        return export_weights(self.network), {"plan": {"frame": self.letterbox}}

    def export_graph(self) -> tuple[Graph, Arrays]:
        return self._graph

    @cached_property
    def _graph(self) -> tuple[Graph, Arrays]:
        return trace_graph(
            self.network,
            lambda network, image: {"logits": network(image)},
            input_size=self.letterbox,
            num_classes=self.network.predictor.values - 1,
            checked_output="logits",
            any_size=True,
        )


@dataclass(frozen=True, eq=False)
class _CropLoader(DataLoader):
    store: CropStore
    augmentation: CropAugmentation
    batch_size: int

    def __next__(self) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        crops = [self.augmentation.crop(self.store, rng) for _ in range(self.batch_size)]
        images, labels = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        return images, labels


def train(
    train: Dataset, val: Dataset, settings: UnetSettings, context: TrainContext
) -> tuple[TorchSegmenter, History]:
    """Choose the scale, and train the network; in mixed precision on CPUs that have it."""
    device = get_device(context.hardware.device)
    start = StartModel.read(settings.start) if settings.start else None
    if start:  # `crop` shapes the layers of `rcnn`, but not these
        settings = replace(start.with_architecture(settings), crop=settings.crop)
    settings = _choose_unset(train, settings)
    letterbox = _input_size(train, settings)
    crop = min(settings.crop, letterbox.width), min(settings.crop, letterbox.height)
    degrees = 180 if settings.rotate else _UPRIGHT_DEGREES
    augmentation = CropAugmentation(crop, _SCALE_JITTER, settings.mirror, degrees, PAD_VALUE)
    with TemporaryDirectory(prefix="boxwood-") as folder, torch_threads(context.threads):
        fitted = partial(_fitted, settings)
        store = CropStore(train, fitted, Path(folder, "crops"), context.threads)
        with seeded(context.seed):
            network = _pretrained_network(settings, train.classes, store, start).to(device)
        backend = TorchSegmenter(network, without_paths(settings), letterbox, context.threads)
        loader = _CropLoader(store, augmentation, context.distributed.part_of(settings.batch))
        run_id = run_identity(
            "unet", train.classes, store.checksum, val.digest(), backend.settings, context.seed
        )
        validation, bfloat16 = _validation(backend, val), settings.pretrained
        trainer = Trainer(network, loader, validation, context, run_id, cpu_bfloat16=bfloat16)
        return backend, trainer.fit()


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: UnetSettings,
    classes: int,
    hardware: Hardware,
) -> TorchSegmenter:
    """Undo `TorchSegmenter.export`."""
    letterbox = msgspec.convert(structure["plan"]["frame"], Letterbox)
    with seeded(0), torch_threads(hardware.threads):
        network = _Network(settings, classes, None)
        load_weights(network, saved_weights(arrays))
    network.to(get_device(hardware.device)).eval()
    return TorchSegmenter(network, settings, letterbox, hardware.threads)


def _choose_unset(data: Dataset, settings: UnetSettings) -> UnetSettings:
    """Shrink images as far as the narrowest class allows.

    Fine regions, such as cracks, look the same in any part of an image and at any angle. So they
    keep one scale, and larger images are tiled. A scene is fitted into the input as a whole.
    """
    widths = region_widths(data) or [(math.inf, 1.0)]
    is_fine = max(share for _, share in widths) < _FINE
    side = float(np.median([scaled_side((sample.width, sample.height)) for sample in data]))
    scale = min(max(_MIN_WIDTH / min(pixels for pixels, _ in widths), _USUAL_SIZE / side), 1)
    size, tile = settings.size, settings.tile
    if size is None:
        needed = max(scale * (tile or side), _MIN_SIZE)
        size = min(_round_up(needed), _MAX_SIZE)
        if tile is None and (is_fine or needed > _MAX_SIZE):
            tile = round(size * side / needed)
    rotate = is_fine if settings.rotate is None else settings.rotate
    if tile:
        log.info("Images are scaled by %.2g, and tiled where they are large.", size / tile)
    else:
        log.info("Images are scaled to %d pixels.", size)
    return replace(settings, size=size, tile=tile or 0, rotate=rotate)


def _fitted(settings: UnetSettings, size: Size) -> Size:
    assert settings.size
    return fitted_size(settings.size, settings.tile or 0, size)


def _input_size(data: Dataset, settings: UnetSettings) -> Letterbox:
    """The graph's own input, which holds nearly every training image. An export has no other."""
    sizes = [_fitted(settings, (sample.width, sample.height)) for sample in data]
    sides = np.quantile(sizes, 0.9, axis=0, method="higher").clip(2 * SIZE_DIVISOR, settings.size)
    return Letterbox(*map(_round_up, sides))


def _round_up(side: float) -> int:
    return SIZE_DIVISOR * math.ceil(round(side) / SIZE_DIVISOR)


def _pretrained_network(
    settings: UnetSettings, classes: tuple[str, ...], store: CropStore, start: StartModel | None
) -> _Network:
    """With the weights of `start`, or of `everyday` where they fit, or else of the backbone."""
    weights = None
    if settings.pretrained and not start:
        if settings.backbone == UnetSettings().backbone and not settings.weights:
            start = StartModel.read(str(BUILT_IN["everyday"]))
        else:
            weights = find_weights(settings.backbone, settings.weights)
    network = _Network(settings, len(classes), weights)
    network.set_priors(store.counts[: len(classes) + 1].tolist())
    if start:
        # The background is the first output, under a name that no class has.
        replace(start, classes=["", *start.classes]).copy_weights(network, ["", *classes])
    return network


def _validation(backend: TorchSegmenter, val: Dataset) -> Validation:
    pixels = sum(math.prod(_fitted(backend.settings, (s.width, s.height))) for s in val)
    scored = val.samples[:: math.ceil(pixels / _VALIDATION_PIXELS)]

    def predict(rgb: Rgb) -> LabelMap:
        return predict_labels(backend, rgb, _fitted(backend.settings, (rgb.shape[1], rgb.shape[0])))

    def count(sample: Sample) -> PixelCounts:
        return PixelCounts.of(read_label_map(sample), predict(sample.read()), len(val.classes))

    def mean_iou() -> float:
        counts = list(ordered_map(count, scored, backend.threads))
        return round(SegmentationScores.of(counts, val.classes).miou, 4)

    def closing_seconds() -> float:
        seconds = seconds_per_image(predict, val.samples, backend.threads)
        return _CLOSING_SECONDS + seconds * (len(scored) + 2 * len(val))

    return Validation("mIoU", mean_iou, closing_seconds)
