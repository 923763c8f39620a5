"""The settings of the anomaly methods. Each extends `AnomalySettings`."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from msgspec import Meta

from boxwood.models.settings import AnomalySettings
from boxwood.nn.settings import DEFAULT_BACKBONE, BackboneName, Pretrained, Rate, Weights


@dataclass(frozen=True, slots=True)
class PatchSettings(AnomalySettings):
    """The settings that `patchcore` and `flow` share."""

    backbone: BackboneName = DEFAULT_BACKBONE
    pretrained: Pretrained = True
    weights: Weights = None
    memory: Annotated[
        int, Meta(ge=16, le=2**20, description="Megabytes of features to learn from, at most.")
    ] = 256


@dataclass(frozen=True, slots=True)
class PatchCoreSettings(PatchSettings):
    """The settings of `patchcore`."""

    CROSS_VALIDATES: ClassVar[bool] = True

    patches: Annotated[
        int, Meta(ge=16, le=16384, description="The size of the coreset at each scale.")
    ] = 1024


@dataclass(frozen=True, slots=True)
class FlowSettings(PatchSettings):
    """The settings of `flow`."""

    layers: Annotated[int, Meta(ge=2, le=32, description="Coupling layers at each scale.")] = 4
    hidden: Annotated[int, Meta(ge=8, le=1024, description="Hidden units of each layer.")] = 128
    batch: Annotated[int, Meta(ge=16, le=65536, description="Patches of each scale a step.")] = 256
    rate: Rate = 2e-3
