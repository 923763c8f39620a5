"""`i3d`: a pretrained 2D network, inflated in time, on optical flow.

Carreira and Zisserman, "Quo Vadis, Action Recognition?", CVPR 2017. On a CPU and a few hundred
clips, an inflated RGB stream learns backgrounds and little else. So only the flow stream is
inflated, and the RGB stream is that of `frame-pool`.
"""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.features.optical_flow import FLOW_STRIDE
from boxwood.methods.actions.frame_pool import load_clip_network
from boxwood.methods.actions.layers import crop_to_motion, decode_flow
from boxwood.methods.actions.pretraining import find_unlabelled, pretrain
from boxwood.methods.actions.settings import I3dSettings
from boxwood.methods.actions.training import MotionNetwork, train_fused
from boxwood.models.clip_data import ClipData, ClipFit
from boxwood.models.context import TrainContext
from boxwood.nn.backbone import Backbone
from boxwood.nn.inflation import Inflate, InflatedConv, depthwise_3d, inflate, pseudo_3d
from boxwood.runtime.devices import half_precision

_FORMS: dict[str, Inflate] = {"full": InflatedConv, "pseudo": pseudo_3d, "depthwise": depthwise_3d}
_STRIDE = 8  # where the backbone is cut off; later layers are object-specific, and slow
_GREY, _CONTRAST = 128, 60  # a flow image holds _GREY + _CONTRAST * the compressed flow
_DROPOUT = 0.3


class InflatedStream(nn.Module):
    """The first stages of a backbone, inflated, on a window's flow, cropped to the motion."""

    def __init__(self, settings: I3dSettings, classes: int, weights: Path | None) -> None:
        super().__init__()
        self.stack, self.crop = settings.stack, settings.crop
        self.frames = settings.window // settings.stack
        # Flow is unlike a photograph, so `pretrained=False` leaves the batch norms unfrozen.
        self.backbone = Backbone(settings.backbone, [_STRIDE], pretrained=False, weights=weights)
        bottom, top = settings.inflate != "top", settings.inflate != "bottom"
        inflate(self.backbone, _FORMS[settings.convolution], self.frames, bottom=bottom, top=top)
        self.backbone.to(memory_format=torch.channels_last)
        width = 2 * self.backbone.channels[0]
        self.norm = nn.BatchNorm1d(width)
        self.dropout, self.head = nn.Dropout(_DROPOUT), nn.Linear(width, classes)

    def features(self, flow: Tensor) -> Tensor:
        """(B, D) pooled features of (B, window, 2, H, W) flow."""
        images = self._flow_images(flow)
        is_half = self.training and half_precision(flow.device, on_cpu=True) == torch.bfloat16
        with torch.autocast(flow.device.type, torch.bfloat16, enabled=is_half):
            (maps,) = self.backbone(images)
        maps = maps.float()
        pooled = torch.cat([maps.mean(dim=(2, 3)), maps.amax(dim=(2, 3))], dim=1)
        pooled = pooled.view(-1, self.frames, pooled.shape[1]).mean(dim=1)
        return torch.as_tensor(self.norm(pooled))

    def forward(self, flow: Tensor, others: Tensor) -> Tensor:
        """From (B, window, 2, H, W) flow to (B, classes) logits."""
        return torch.as_tensor(self.head(self.dropout(self.features(flow))))

    def _flow_images(self, flow: Tensor) -> Tensor:
        """(B * frames, crop, crop, 3) x, y and speed, on the scale of an image's bytes."""
        fields = flow.reshape(-1, self.frames, self.stack, *flow.shape[2:]).mean(dim=2)
        crops = crop_to_motion(fields.flatten(1, 2), self.crop, jitter=self.training)
        crops = crops.reshape(-1, 2, self.crop, self.crop).permute(0, 2, 3, 1)
        channels = torch.cat([crops, crops.square().sum(dim=3, keepdim=True).sqrt()], dim=3)
        return _GREY + _CONTRAST * channels.sign() * (1 + channels.abs()).log()


class I3d(MotionNetwork):
    """The I3D network. Its input frames come from `with_flow`."""

    STRIDES = (16,)  # with frames of half the size, this makes a ResNet's RGB stream affordable

    def __init__(self, settings: I3dSettings, classes: int, weights: Path | None) -> None:
        super().__init__(settings, classes, weights, settings.size // FLOW_STRIDE)
        self.members.extend(
            InflatedStream(settings, classes, weights) for _ in range(settings.members)
        )

    def appearance(self, frames: Tensor) -> Tensor:
        rgb = frames[..., :3].permute(0, 3, 1, 2).float()
        return super().appearance(functional.avg_pool2d(rgb, 2).permute(0, 2, 3, 1))

    def motion(self, frames: Tensor) -> Tensor:
        return decode_flow(frames).flatten(1)


def train(data: ClipData, settings: I3dSettings, context: TrainContext) -> ClipFit:
    """Fine-tune the flow stream, after pretraining it if `unlabelled` names a folder."""
    if not settings.unlabelled or context.resume:  # a checkpoint holds what was pretrained
        return train_fused(I3d, data, settings, context)
    videos = find_unlabelled(settings.unlabelled)
    prepare = partial(pretrain, videos, data.clips.budget, context)
    return train_fused(I3d, data, settings, context, prepare)


load = partial(load_clip_network, I3d)
