"""The settings of the anomaly methods. Each extends `AnomalySettings`."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from msgspec import Meta

from boxwood.models.settings import AnomalySettings, Precision
from boxwood.nn.settings import DEFAULT_BACKBONE, BackboneName, Batch, Pretrained, Rate, Weights

_Memory = Annotated[
    int, Meta(ge=16, le=2**20, description="Megabytes of features to learn from, at most.")
]


@dataclass(frozen=True, slots=True)
class PatchSettings(AnomalySettings):
    """The settings that `patchcore` and `flow` share."""

    backbone: BackboneName = DEFAULT_BACKBONE
    pretrained: Pretrained = True
    weights: Weights = None
    memory: _Memory = 256


@dataclass(frozen=True, slots=True)
class PatchCoreSettings(PatchSettings):
    """The settings of `patchcore`."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ("precision",)
    CROSS_VALIDATES: ClassVar[bool] = True
    TAKES_WHOLE_IMAGE: ClassVar[bool] = True

    size: Annotated[
        int, Meta(ge=32, le=1024, multiple_of=32, description="The side that an image shrinks to.")
    ] = 224
    backbone: BackboneName = "resnet18.a1_in1k"
    memory: _Memory = 1024
    patches: Annotated[int, Meta(ge=16, le=16384, description="The size of the coreset.")] = 2048
    precision: Precision = "auto"
    start: Annotated[
        str | None, Meta(description="An earlier model, to which the images are added as good.")
    ] = None


@dataclass(frozen=True, slots=True)
class FlowSettings(PatchSettings):
    """The settings of `flow`."""

    layers: Annotated[int, Meta(ge=2, le=32, description="Coupling layers at each scale.")] = 4
    hidden: Annotated[int, Meta(ge=8, le=1024, description="Hidden units of each layer.")] = 128
    batch: Annotated[int, Meta(ge=16, le=65536, description="Patches of each scale a step.")] = 256
    rate: Rate = 2e-3


@dataclass(frozen=True, slots=True)
class GenerativeSettings(AnomalySettings):
    """The settings that `vae` and `gan` share."""

    GENERATES: ClassVar[bool] = True
    LARGEST_CHOSEN_SIZE: ClassVar[int] = 256

    size: Annotated[
        int, Meta(ge=32, le=256, multiple_of=32, description="The side of the square input.")
    ] = 128
    latent: Annotated[int, Meta(ge=1, le=256, description="The length of the latent code.")] = 32
    width: Annotated[int, Meta(ge=4, le=64, description="Channels of the finest layers.")] = 16
    batch: Batch = 8
    rate: Rate = 2e-3


@dataclass(frozen=True, slots=True)
class VaeSettings(GenerativeSettings):
    """The settings of `vae`."""

    beta: Annotated[
        float, Meta(gt=0, le=1e4, description="The weight of the KL term; 1 gives the plain ELBO.")
    ] = 10.0


@dataclass(frozen=True, slots=True)
class GanSettings(GenerativeSettings):
    """The settings of `gan`."""
