"""A timm classifier as a backbone: its pretrained weights, frozen layers and feature cache."""

import difflib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import timm
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.weak import WeakIdKeyDictionary

from boxwood.errors import ModelError, UsageError
from boxwood.nn.layers import training_dilation
from boxwood.runtime.downloads import fetch

_WEIGHTS_FILE = "model.safetensors"
_PROBE_SHAPE = 1, 3, 64, 96  # of the blank image on which strides are measured
_FROZEN_STRIDE = 8  # layers up to this one cost the most to train, and gain the least


class Backbone(nn.Module):
    """Normalises images, and returns their feature maps at the given strides."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        strides: Sequence[int],
        *,
        pretrained: bool,
        weights: Path | None = None,
        measured_strides: bool = True,
    ) -> None:
        """A `pretrained` backbone never trains its batch statistics and early layers.

        Model files without `measured_strides` number their levels from timm's first default one,
        which for DLA and TResNet gives half the strides. Their weights fit only those levels.
        """
        super().__init__()
        _check_name(name)
        # timm would warn that the classifier's own weights are left over.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
        if weights and not _has_all_weights(weights, name):
            raise ModelError(f"{weights}: does not hold {name}'s weights. Fetch it again.")
        try:
            self.body = _feature_extractor(name, strides, weights, measured_strides)
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UsageError(
                f"{name} gives no features at strides {tuple(strides)} ({error}). "
                "Choose a ResNet, ResNeXt, MobileNet or VGG."
            ) from error
        self.strides, self.measured_strides = tuple(strides), measured_strides
        self.channels: list[int] = self.body.feature_info.channels()
        config = self.body.pretrained_cfg
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(config["std"]).view(3, 1, 1))
        if pretrained:
            _freeze_and_fold(self.body)
        # Those that could not be folded, such as DenseNet's, which come before their convolutions.
        self._frozen_norms = [
            one for one in self.body.modules() if pretrained and isinstance(one, nn.BatchNorm2d)
        ]
        self._cache = WeakIdKeyDictionary()  # features by the batch of images that gave them
        self.is_frozen = False
        self.train()

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts with an empty cache, since weak references cannot be pickled."""
        return vars(self) | {"_cache": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_cache": WeakIdKeyDictionary()})  # type: ignore[no-untyped-call]

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self.is_frozen)
        for norm in self._frozen_norms:
            norm.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        """From (B, H, W, 3) RGB bytes to (B, channels, H / stride, W / stride) for each stride.

        While `is_frozen`, it learns nothing, and caches a batch's features as long as the batch
        is alive.
        """
        if not self.is_frozen:
            return self._extract(images)
        if images in self._cache:
            return [level.to(self.mean) for level in self._cache[images]]
        with torch.no_grad():
            levels = self._extract(images)
        self._cache[images] = [level.to("cpu", torch.bfloat16) for level in levels]
        return levels

    def cache_bytes(self, images: Tensor) -> int:
        """The memory that the cached features of a (B, H, W, 3) batch take."""
        levels = zip(self.channels, self.strides, strict=True)
        return int(images[..., 0].numel() * sum(2 * count / stride**2 for count, stride in levels))

    def _extract(self, images: Tensor) -> list[Tensor]:
        pixels = images.to(self.device).permute(0, 3, 1, 2).float()
        # ONNX Runtime would subtract and divide before it transposes, three values at a time.
        normalised = functional.batch_norm(pixels, self.mean.flatten(), self.std.flatten().square())
        return list(self.body(normalised))


def find_weights(backbone: str, folder: str | None) -> Path:
    """A backbone's pretrained weights: in the user's `folder`, or else from the hub's cache."""
    _check_name(backbone)
    config = timm.get_pretrained_cfg(backbone)
    repository = config.hf_hub_id if config else None
    source = f" from https://huggingface.co/{repository}" if repository else ""
    remedy = f"Save {_WEIGHTS_FILE}{source} in a folder, and give --set weights=FOLDER."
    if folder:
        path = Path(folder).expanduser()
        path = path / _WEIGHTS_FILE if path.is_dir() else path
        if path.suffix != ".safetensors" or not path.is_file():
            raise ModelError(f"{path}: is not a .safetensors file. {remedy}")
        return path
    if not repository:
        raise UsageError(
            f"timm has no pretrained weights for {backbone}. "
            "Choose another backbone, or --set pretrained=false."
        )
    cached = fetch(repository, [_WEIGHTS_FILE], lambda f: (f / _WEIGHTS_FILE).is_file(), remedy)
    return cached / _WEIGHTS_FILE


def pre_logits_layer(name: str, weights: Path | None) -> nn.Sequential:
    """The frozen layer that a MobileNetV3 has after its pooling. It is empty for other networks."""
    with torch.device("meta"):
        classifier = timm.create_model(name)
    if not isinstance(classifier, timm.models.MobileNetV3) or classifier.conv_head.bias is None:
        return nn.Sequential()
    layer = nn.Linear(classifier.conv_head.in_channels, classifier.conv_head.out_channels)
    if weights:
        with safe_open(weights, "pt") as file:
            weight, bias = (file.get_tensor(f"conv_head.{part}") for part in ("weight", "bias"))
        layer.load_state_dict({"weight": weight.flatten(1), "bias": bias})
    return nn.Sequential(layer, classifier.act2).requires_grad_(False)


def _check_name(backbone: str) -> None:
    """Only plain names pass: with a prefix such as hf-hub:, a model file could cause a download."""
    tagged = timm.list_pretrained() if "." in backbone else None
    if not timm.is_model(backbone) or (tagged and backbone not in tagged):
        close = difflib.get_close_matches(backbone, tagged or timm.list_models(), n=1)
        advice = f"Did you mean {close[0]}?" if close else "See timm.list_models()."
        raise UsageError(f"timm has no backbone {backbone!r}. {advice}")


def _has_all_weights(weights: Path, name: str) -> bool:
    """timm would leave random whatever a file lacks."""
    with torch.device("meta"):
        expected = dict(timm.create_model(name).named_parameters())
    try:
        with safe_open(weights, "pt") as file:
            return all(file.get_slice(k).get_shape() == [*v.shape] for k, v in expected.items())
    except SafetensorError:
        return False


def _feature_extractor(
    name: str, strides: Sequence[int], weights: Path | None, measure: bool
) -> Any:
    def with_levels(indices: Sequence[int]) -> Any:
        return timm.create_model(
            name,
            features_only=True,
            out_indices=indices,
            pretrained=weights is not None,
            pretrained_cfg_overlay={"file": str(weights)} if weights else None,
        )

    with torch.device("meta"):
        empty: Any = timm.create_model(name, features_only=True)
    if empty.pretrained_cfg.get("fixed_input_size"):
        raise ValueError("it takes images of only one size")
    if not measure:
        return with_levels([empty.feature_info.reduction().index(one) for one in strides])
    # The declared strides are nearly always right, which saves building the network twice.
    declared = [level["reduction"] for level in empty.feature_info.info]
    if set(strides) <= set(declared):
        body = with_levels([declared.index(one) for one in strides])
        if _measure_strides(body) == list(strides):
            return body
    measured = _measure_strides(with_levels(list(range(len(declared)))))
    if not set(strides) <= set(measured):
        raise ValueError(f"its strides measure {', '.join(f'{one:.3g}' for one in measured)}")
    return with_levels([measured.index(one) for one in strides])


def _measure_strides(body: nn.Module) -> list[float]:
    with torch.no_grad():
        levels = body.eval()(torch.zeros(_PROBE_SHAPE))
    height, width = _PROBE_SHAPE[2:]
    return [max(height / level.shape[2], width / level.shape[3]) for level in levels]


class _FoldedConv(nn.Module):
    """A convolution with the frozen batch norm after it folded into its weights."""

    gain: Tensor

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        assert norm.running_mean is not None
        assert norm.running_var is not None
        gain = norm.weight.detach() / (norm.running_var + norm.eps).sqrt()
        shift = (0 if conv.bias is None else conv.bias.detach()) - norm.running_mean
        self.stride, self.padding = conv.stride, conv.padding
        self.dilation, self.groups = conv.dilation, conv.groups
        self.weight = conv.weight
        self.bias = nn.Parameter(norm.bias.detach() + gain * shift, conv.weight.requires_grad)
        self.register_buffer("gain", gain.view(-1, 1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        dilation = [max(one, training_dilation(x, self.weight)) for one in self.dilation]
        weight = self.weight * self.gain
        geometry: Any = self.stride, self.padding, dilation, self.groups
        if x.is_cpu and x.dtype == torch.bfloat16 and self.groups > 1 and self.stride[0] > 1:
            # In bfloat16, oneDNN has no fast gradient of a strided depthwise convolution.
            with torch.autocast("cpu", enabled=False):
                return torch.conv2d(x.float(), weight, self.bias, *geometry).bfloat16()
        return torch.conv2d(x, weight, self.bias, *geometry)


def _freeze_and_fold(body: nn.Module) -> None:
    """Freeze the layers that are slow to train on a CPU, and fold batch norms into convolutions."""
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []  # each layer, its input and its output
    names = {module: name for name, module in body.named_modules()}
    hooks = [
        module.register_forward_hook(lambda layer, args, out: calls.append((layer, args[0], out)))
        for module in names
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d)
    ]
    side = _PROBE_SHAPE[2]
    with torch.no_grad():
        body.eval()(torch.zeros(1, 3, side, side))
    body.train()
    for hook in hooks:
        hook.remove()

    early = [n for n, (_, _, out) in enumerate(calls) if out.shape[-1] * _FROZEN_STRIDE >= side]
    for module, _, _ in calls[: max(early, default=0) + 1]:
        module.requires_grad_(False)
    for module, _, out in calls:
        is_depthwise = isinstance(module, nn.Conv2d) and 1 < module.groups == module.in_channels
        is_squeeze_excite = out.shape[-1] == 1
        if is_depthwise or is_squeeze_excite:
            module.requires_grad_(False)
    convs = {id(out): module for module, _, out in calls if type(module) is nn.Conv2d}
    for norm, norm_input, _ in calls:
        if isinstance(norm, nn.BatchNorm2d) and (conv := convs.get(id(norm_input))):
            body.set_submodule(names[conv], _FoldedConv(conv, norm))
            # timm's norm layers may include the activation.
            body.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))
