"""The layers that read motion fields."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.features.optical_flow import FLOW_LEVELS, FLOW_STRIDE, FLOW_ZERO

_CROP_DEVIATIONS = 3.5  # of the motion's position, from the crop's centre to its edge
_NORMALISING_POWER, _MIN_MOTION = 0.6, 0.02
_MIN_CROP = 0.2  # of the frame's side
_CROP_ZOOM, _CROP_SHIFT = 0.2, 0.1  # deviations of the crop's jitter in training


def decode_flow(frames: Tensor) -> Tensor:
    """The (B, 2, rows, columns) flow in (B, H, W, 5) frames from `with_flow`."""
    levels = frames[:, ::FLOW_STRIDE, ::FLOW_STRIDE, 3:].permute(0, 3, 1, 2)
    growth = ((levels.float() - FLOW_ZERO) / FLOW_LEVELS).exp()
    return (growth - 1 / growth) / 2  # sinh, which the exporter lacks


def conv_stack(*layers: tuple[int, int, int]) -> nn.Sequential:
    """3 x 3 convolutions with batch norm and ReLU, each given as inputs, outputs and stride."""
    modules: list[nn.Module] = []
    for inputs, outputs, stride in layers:
        conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        modules += [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*modules)


def encode_fields(convs: nn.Module, fields: Tensor) -> Tensor:
    """(N, 2 * channels) the mean and the maximum of the feature maps of (N, C, H, W) fields."""
    fields = fields.sign() * (1 + fields.abs()).log()  # so that fast motion does not hide slow
    if convs.training:
        fields = fields.contiguous(memory_format=torch.channels_last)
    maps = convs(fields)
    return torch.cat([maps.mean(dim=(2, 3)), maps.amax(dim=(2, 3))], dim=1)


def crop_to_motion(snippets: Tensor, size: int, *, jitter: bool = False) -> Tensor:
    """(N, C, size, size) crops of square flow fields, so that a small actor looks like a large one.

    Where there is motion all over the frame, or none, the crop is the whole frame.
    """
    # Squared again, so that weak motion all over the frame does not outweigh the actor's.
    energy = (snippets.square().sum(dim=1)[..., None] + 1e-3).square()
    shares = energy / energy.sum(dim=(1, 2), keepdim=True)
    cells = _cell_centres(int(snippets.shape[-1]), snippets.device)
    centres = (shares * cells).sum(dim=(1, 2), keepdim=True)
    variances = (shares * (cells - centres).square()).sum(dim=(1, 2, 3), keepdim=True) / 2
    sides = (_CROP_DEVIATIONS * variances.sqrt()).clamp(_MIN_CROP, 1.0)
    if jitter:
        sides = sides * (_CROP_ZOOM * torch.randn_like(sides)).exp()
        centres = centres + _CROP_SHIFT * sides * torch.randn_like(centres)
    grid = centres + sides * _cell_centres(size, snippets.device)
    return functional.grid_sample(snippets, grid, align_corners=False)


def normalise_motion(motion: Tensor) -> Tensor:
    """Partly normalise the RMS magnitude of (B, ...) windows of motion.

    A distant actor's motion is faint, but speed is also what tells running from walking.
    """
    flat = motion.flatten(1)
    strengths = flat.square().mean(dim=1, keepdim=True).sqrt() + _MIN_MOTION
    return torch.as_tensor(flat / strengths**_NORMALISING_POWER).view(motion.shape)


def _cell_centres(side: int, device: torch.device) -> Tensor:
    """(side, side, 2) x and y, where the frame reaches from -1 to 1."""
    steps = (2 * torch.arange(side, device=device) + 1) / side - 1
    return torch.stack([steps.expand(side, side), steps[:, None].expand(side, side)], dim=2)
