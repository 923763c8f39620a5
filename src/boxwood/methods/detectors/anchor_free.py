"""The default detector: an anchor-free network, fine-tuned from the built-in `everyday`."""

import logging
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
from torch import nn

from boxwood.data.dataset import Dataset
from boxwood.methods.detectors.known_classes import known_class
from boxwood.models.context import History, TrainContext
from boxwood.models.source import BUILT_IN
from boxwood.nn.backend import TorchDetector, load_network
from boxwood.nn.heads.anchor_free import AnchorFreeHead, ObjectnessHead
from boxwood.nn.heads.angle import AngleHead
from boxwood.nn.heads.base import ObjectHead
from boxwood.nn.heads.blend_mask import BlendMaskHead
from boxwood.nn.heads.keypoints import KeypointHead
from boxwood.nn.layers import FeaturePyramid, TopDownNeck
from boxwood.nn.loader import CropSampler
from boxwood.nn.network import DetectionNetwork, NetworkSpec
from boxwood.nn.settings import (
    AnchorFreeSettings,
)
from boxwood.nn.training import (
    Recipe,
    TrainingPlan,
    backbone_weights,
    build_backend,
    open_trainer,
    plan_training,
)
from boxwood.nn.transfer import StartModel
from boxwood.structures.blending import PROTOTYPE_STRIDE
from boxwood.structures.detections import SHAPE_NOUNS, Shape

log = logging.getLogger(__name__)

_OTHER = "other"  # the hidden class of `everyday` for objects of any other kind
_PRETRAINED_SETTINGS = "backbone", "width", "tower"  # those weights fit only their defaults
_PRETRAINED_FROZEN_SHARE = 0.05  # only the class predictors start from random weights
_KNOWN_CLASS_SIZE = 384  # pixels; the input of `everyday`, whose classes lose AP in a smaller one
_WEAK_AUGMENTATION_SHARE = 0.25  # of fine-tuning; random weights keep the full augmentation
_MOSAIC_SHARE = 0.5
_MOSAIC_OBJECT = 1 / 3  # of the crop; larger objects would mostly be cut
_BLANK_SHARE = 0.05  # of crops; without them, random weights learn to detect any flat area
_SMALL_CROP = 224  # pixels a side


def build(spec: NetworkSpec[AnchorFreeSettings]) -> DetectionNetwork:
    """A top-down neck and an objectness head, or the parts of the first release's network."""
    settings = spec.settings
    strides = tuple(stride for stride in (8, 16, 32) if stride >= settings.stride)
    has_masks = "masks" in spec.config.shapes
    backbone = spec.backbone(PROTOTYPE_STRIDE, *strides) if has_masks else spec.backbone(*strides)
    channels = backbone.channels[-len(strides) :]
    neck: nn.Module
    if spec.config.top_down_neck:
        neck, strides = TopDownNeck(channels, settings.width), strides[::-1]
    else:
        neck = FeaturePyramid(channels, settings.width)
    shape = settings.width, settings.tower, strides, spec.num_classes
    context_channels = backbone.channels[-1] if settings.pretrained else None
    box_head: AnchorFreeHead
    if spec.config.has_objectness:
        box_head = ObjectnessHead(*shape, context_channels, len(spec.config.hidden_classes))
    else:
        box_head = AnchorFreeHead(*shape)
    heads: dict[str, ObjectHead] = {}
    if has_masks:
        heads["masks"] = BlendMaskHead(backbone.channels[0], settings.width, strides)
    if "rotated_boxes" in spec.config.shapes:
        heads["rotated_boxes"] = AngleHead(settings.width)
    if "keypoints" in spec.config.shapes:
        heads["keypoints"] = KeypointHead(settings.width, spec.config.num_keypoints)
    return DetectionNetwork(spec, backbone, neck, box_head, **heads)


def prepare(
    train: Dataset, settings: AnchorFreeSettings, context: TrainContext
) -> tuple[TorchDetector, CropSampler]:
    """The network before training, and the sampler of its crops."""
    recipe = Recipe(build, min_crop=160, shapes=_shapes_to_learn(train, settings))
    everyday = StartModel.read(str(BUILT_IN["everyday"]))
    are_known = all(known_class(name, everyday.classes) for name in train.classes)
    if are_known and (settings.start or _fits_pretrained(settings)):
        recipe = replace(recipe, min_size=_KNOWN_CLASS_SIZE)
    plan = plan_training(recipe, train, settings, context)
    settings, sampler = plan.settings, plan.sampler
    if settings.pretrained:
        sampler = replace(sampler, weak_share=_WEAK_AUGMENTATION_SHARE)
    if not settings.batch:
        is_small = max(sampler.crop) < min(_SMALL_CROP, *sampler.letterbox.size)
        settings = replace(settings, batch=8 if is_small else 4)
    # A start without objectness continues as the first release's network, which its weights fit.
    is_current = plan.start is None or "box_head.objectness.weight" in plan.start.weights
    has_same_classes = plan.start and set(plan.classes) == set(plan.start.classes)
    hidden = plan.start.hidden_classes if plan.start and has_same_classes else ()
    config = msgspec.structs.replace(
        plan.config, top_down_neck=is_current, has_objectness=is_current, hidden_classes=hidden
    )
    plan = replace(plan, settings=settings, config=config)

    if not _fits_pretrained(settings):
        backend = build_backend(build, plan, backbone_weights(settings), context)
        return backend, replace(sampler, blank=0.0 if settings.pretrained else _BLANK_SHARE)
    if settings.frozen is None and settings.backbone_rate:
        plan = replace(plan, settings=replace(settings, frozen=_PRETRAINED_FROZEN_SHARE))
    backend = build_backend(build, _from_everyday(plan, everyday), None, context)
    suits_mosaics = np.median(plan.sizes.max(axis=1)) < _MOSAIC_OBJECT * max(sampler.crop)
    return backend, replace(sampler, mosaic=_MOSAIC_SHARE if suits_mosaics else 0.0)


def train(
    train: Dataset, val: Dataset, settings: AnchorFreeSettings, context: TrainContext
) -> tuple[TorchDetector, History]:
    """Train the network; from pretrained weights, in mixed precision on CPUs that have it."""
    backend, sampler = prepare(train, settings, context)
    bfloat16 = backend.settings.pretrained
    with open_trainer(backend, sampler, train, val, context, cpu_bfloat16=bfloat16) as trainer:
        return backend, trainer.fit()


def _shapes_to_learn(train: Dataset, settings: AnchorFreeSettings) -> tuple[Shape, ...]:
    if settings.shapes != "auto":
        return () if settings.shapes == "boxes" else (settings.shapes,)
    if shapes := tuple(train.shape_counts()):
        log.info(
            "The labels hold %s, so those are learnt too. For plain boxes, add --set shapes=boxes.",
            " and ".join(SHAPE_NOUNS[shape] for shape in shapes),
        )
    return shapes


def _fits_pretrained(settings: AnchorFreeSettings) -> bool:
    if settings.start or settings.weights or not settings.pretrained:
        return False
    defaults = AnchorFreeSettings()
    return all(getattr(settings, key) == getattr(defaults, key) for key in _PRETRAINED_SETTINGS)


def _from_everyday(
    plan: TrainingPlan[AnchorFreeSettings], start: StartModel
) -> TrainingPlan[AnchorFreeSettings]:
    """The plan, with `everyday` as its start and each class under the name that it has there.

    If all classes are known, the rest stay as hidden ones, since the objectness alone would
    detect objects of every kind. If none is known, the class predictors start at random.
    """
    classes = tuple(known_class(name, start.all_classes) or _OTHER for name in plan.classes)
    if set(classes) == {_OTHER}:
        return replace(plan, start=replace(start, classes=[], hidden_classes=()))
    rest = tuple(name for name in start.all_classes if name not in classes)
    config = msgspec.structs.replace(plan.config, hidden_classes=() if _OTHER in classes else rest)
    return replace(plan, start=start, classes=classes, config=config)


load = partial(load_network, build)
