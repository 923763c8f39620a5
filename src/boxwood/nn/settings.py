"""The settings of the neural methods."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from boxwood.models.settings import (
    ClassifierSettings,
    DetectorSettings,
    Mirror,
    Overlap,
    Passes,
    Precision,
)
from boxwood.models.source import ZERO_SHOT_MODEL

Size = Annotated[
    Annotated[int, Meta(ge=64, le=2048, multiple_of=32)] | None,
    Meta(description="The input's longer side, a multiple of 32. Unset: to suit your boxes."),
]
Width = Annotated[int, Meta(ge=8, le=1024, description="Channels of the neck and the head.")]
Tower = Annotated[int, Meta(ge=1, le=8, description="Convolutions before each prediction.")]
Rate = Annotated[float, Meta(gt=0, le=1e6, description="The peak learning rate.")]
Batch = Annotated[int, Meta(ge=2, le=1024, description="The batch size.")]


BackboneName = Annotated[str, Meta(description="A timm model, by name.")]
Pretrained = Annotated[bool, Meta(description="Start from pretrained weights.")]
Weights = Annotated[str | None, Meta(description="A folder with the backbone's model.safetensors.")]
BackboneRate = Annotated[
    float, Meta(ge=0, le=1, description="The backbone's learning rate over `rate`.")
]

MIN_PROPOSALS = 100
# These shape a network's layers, so they are taken from the model that `start` names.
ARCHITECTURE_SETTINGS = (
    *("backbone", "pretrained", "width", "tower", "stride"),
    *("hidden", "fpn", "grid", "boxes", "bins", "crop"),
)
DEFAULT_BACKBONE = "mobilenetv3_large_100.ra_in1k"


def without_paths(settings: Any) -> Any:
    """The settings as a model keeps them, with file names in place of the user's paths."""
    paths = {key: getattr(settings, key, None) for key in ("weights", "start", "unlabelled")}
    return replace(settings, **{key: Path(path).name for key, path in paths.items() if path})


@dataclass(frozen=True, slots=True)
class CnnSettings(ClassifierSettings):
    """The settings of `cnn`."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (*ClassifierSettings.AT_LOAD, "passes")

    backbone: BackboneName = DEFAULT_BACKBONE
    pretrained: Pretrained = True
    weights: Weights = None
    size: Annotated[
        int, Meta(ge=32, le=1024, multiple_of=32, description="The side of the square input.")
    ] = 224
    mirror: Annotated[bool, Meta(description="Augment by horizontal flips.")] = False
    batch: Batch = 8
    rate: Rate = 1e-3
    backbone_rate: BackboneRate = 0.1
    passes: Passes = 0


@dataclass(frozen=True, slots=True)
class NeuralSettings(DetectorSettings):
    """The settings that every neural detector has."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (*DetectorSettings.AT_LOAD, "precision")

    overlap: Overlap = 0.5
    backbone: BackboneName = DEFAULT_BACKBONE
    pretrained: Pretrained = True
    weights: Weights = None
    start: Annotated[str | None, Meta(description="An earlier model to continue from.")] = None
    drop_classes: Annotated[
        bool, Meta(description="With start: drop its classes that the data has no boxes of.")
    ] = False
    size: Size = None
    mirror: Mirror = None
    batch: Batch = 4
    rate: Rate = 2e-3
    backbone_rate: BackboneRate = 0.125
    frozen: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Meta(description="The share of training before the backbone learns. Unset: up to 0.6."),
    ] = None
    precision: Precision = "auto"


@dataclass(frozen=True, slots=True)
class AnchorFreeSettings(NeuralSettings):
    """The settings of `anchor-free`."""

    overlap: Overlap = 0.6
    backbone: BackboneName = "mobilenetv4_conv_small.e2400_r224_in1k"
    batch: Annotated[
        Annotated[int, Meta(ge=2, le=1024)] | None,
        Meta(description="The batch size. Unset: 4, or 8 if the crops are small."),
    ] = None  # type: ignore[assignment]
    backbone_rate: BackboneRate = 0.1
    width: Width = 64
    tower: Tower = 1
    stride: Annotated[
        Literal[8, 16], Meta(description="The finest level's stride. 16 makes a faster network.")
    ] = 8
    shapes: Annotated[
        Literal["auto", "boxes", "masks", "rotated_boxes", "keypoints"],
        Meta(description="What to learn. auto: all that the labels hold."),
    ] = "auto"


@dataclass(frozen=True, slots=True)
class RetinaNetSettings(NeuralSettings):
    """The settings of `retinanet`."""

    width: Width = 64
    tower: Tower = 2


@dataclass(frozen=True, slots=True)
class SsdSettings(NeuralSettings):
    """The settings of `ssd`."""

    overlap: Overlap = 0.45
    width: Width = 128
    rate: Rate = 1e-3


@dataclass(frozen=True, slots=True)
class YoloSettings(NeuralSettings):
    """The settings of `yolo-v2` and `yolo-v3`."""

    overlap: Overlap = 0.45
    width: Width = 192


@dataclass(frozen=True, slots=True)
class YoloV1Settings(YoloSettings):
    """The settings of `yolo-v1`."""

    grid: Annotated[int, Meta(ge=1, le=32, description="Cells along each side: S.")] = 7
    boxes: Annotated[int, Meta(ge=1, le=8, description="Boxes that a cell predicts: B.")] = 2


Hidden = Annotated[int, Meta(ge=8, le=4096, description="Units in the box head's layers.")]
Proposals = Annotated[int, Meta(ge=1, le=10_000, description="Region proposals per image.")]
_Float = Annotated[Literal["auto", "float32"], Meta(description="This method runs in float32.")]


@dataclass(frozen=True, slots=True)
class RcnnSettings(NeuralSettings):
    """The settings of `rcnn`."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (*NeuralSettings.AT_LOAD, "proposals")

    overlap: Overlap = 0.3
    rate: Rate = 1e-3
    proposals: Proposals = 400
    precision: _Float = "auto"
    crop: Annotated[
        int, Meta(ge=32, le=512, multiple_of=32, description="The side that a region is warped to.")
    ] = 64


@dataclass(frozen=True, slots=True)
class RoiSettings(NeuralSettings):
    """The settings of the methods that pool regions from a feature map."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (*NeuralSettings.AT_LOAD, "proposals")

    proposals: Annotated[
        Annotated[int, Meta(ge=1, le=10_000)] | None,
        Meta(description="Region proposals per image. Unset: to suit your fullest image."),
    ] = None
    width: Width = 64

    @property
    def num_proposals(self) -> int:
        """`proposals`, or the minimum if it is unset."""
        return MIN_PROPOSALS if self.proposals is None else self.proposals


@dataclass(frozen=True, slots=True)
class FastRcnnSettings(RoiSettings):
    """The settings of `fast-rcnn`."""

    overlap: Overlap = 0.3
    batch: Batch = 2
    proposals: Proposals = 1000
    precision: _Float = "auto"
    hidden: Hidden = 128


@dataclass(frozen=True, slots=True)
class RpnSettings(RoiSettings):
    """The settings of the methods with a region proposal network."""


@dataclass(frozen=True, slots=True)
class FasterRcnnSettings(RpnSettings):
    """The settings of `faster-rcnn`."""

    hidden: Hidden = 128
    fpn: Annotated[bool, Meta(description="Use a feature pyramid, and not one level.")] = True


@dataclass(frozen=True, slots=True)
class RfcnSettings(RpnSettings):
    """The settings of `rfcn`."""

    overlap: Overlap = 0.4
    width: Width = 96
    bins: Annotated[int, Meta(ge=1, le=9, description="Along each side of a region: k.")] = 5


@dataclass(frozen=True, slots=True)
class MaskRcnnSettings(FasterRcnnSettings):
    """The settings of `mask-rcnn`."""

    tower: Tower = 3


@dataclass(frozen=True, slots=True)
class OwlVitSettings(DetectorSettings):
    overlap: Overlap = 0.5
    start: Annotated[
        str, Meta(description="hf:OWNER/NAME, or a folder, with OWL-ViT or OWLv2.")
    ] = ZERO_SHOT_MODEL
    descriptions: Annotated[
        str, Meta(description="Words for classes whose names say little, as in cap=bottle cap.")
    ] = ""
    int8: Annotated[
        bool | None, Meta(description="Matrix products in int8. Unset: if this CPU gains by it.")
    ] = None


@dataclass(frozen=True, slots=True)
class DetrSettings(DetectorSettings):
    AT_LOAD: ClassVar[tuple[str, ...]] = NeuralSettings.AT_LOAD

    overlap: Overlap = 0.6
    start: Annotated[
        str, Meta(description="hf:OWNER/NAME, a folder with such a detector, or a detr model.")
    ] = "hf:facebook/detr-resnet-50"
    drop_classes: Annotated[
        bool, Meta(description="From a detr model: drop its classes that the data has no boxes of.")
    ] = False
    size: Size = None
    mirror: Mirror = None
    views: Annotated[
        int, Meta(ge=1, le=1000, description="The most views of an image; the first is unchanged.")
    ] = 8
    fine_tune: Annotated[
        bool | None,
        Meta(description="Train the decoder too. Unset: if time and validation images allow."),
    ] = None
    batch: Batch = 4
    rate: Rate = 4e-5
    precision: Precision = "auto"
