from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional

from boxwood.nn.backbone import Backbone
from boxwood.nn.inflation import InflatedConv, depthwise_3d, inflate, pseudo_3d

FORMS = [InflatedConv, pseudo_3d, depthwise_3d]
FRAMES = 4


def flat_backbone(name, *, folded=True):
    torch.manual_seed(0)
    backbone = Backbone(name, [8], pretrained=folded).eval()
    with torch.no_grad():
        for key, tensor in backbone.body.state_dict().items():
            if key.endswith(("gain", "bias")) or tensor.dim() == 1:  # some start at zero
                tensor.uniform_(0.5, 1)
    return backbone


def images(count):
    return torch.randint(0, 256, (count, 32, 48, 3), dtype=torch.uint8)


def as_volume(x):
    return x.unflatten(0, (-1, FRAMES)).transpose(1, 2)


def padded_volume(x):
    return functional.pad(as_volume(x), (0, 0, 0, 0, 1, 1), mode="replicate")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "folded"), [("resnet18", True), ("resnet18", False), ("mobilenetv3_small_100", True)]
)
def test_a_still_clip_gives_the_features_of_the_2d_network(form, name, folded):
    flat = flat_backbone(name, folded=folded)
    inflated = deepcopy(flat)
    inflate(inflated, form, FRAMES, bottom=True, top=True)
    stills = images(2)
    expected = flat(stills)[0].repeat_interleave(FRAMES, 0)
    found = inflated(stills.repeat_interleave(FRAMES, 0))[0]
    assert (found - expected).abs().max() < 1e-4 * expected.std()


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_an_inflated_convolution_equals_conv3d(groups):
    torch.manual_seed(0)
    layer = InflatedConv(nn.Conv2d(6, 6, 3, 2, 1, groups=groups), FRAMES)
    nn.init.normal_(layer.weight)
    x = torch.randn(2 * FRAMES, 6, 7, 9)
    kernel = torch.stack(layer.weight.chunk(3, dim=1), dim=2)
    expected = torch.conv3d(padded_volume(x), kernel, layer.bias, (1, 2, 2), (0, 1, 1), 1, groups)
    torch.testing.assert_close(as_volume(layer(x)), expected, atol=1e-4, rtol=0)


def test_pseudo_3d_equals_conv3d_along_time():
    torch.manual_seed(0)
    spatial, temporal = layer = pseudo_3d(nn.Conv2d(3, 6, 3), FRAMES)
    nn.init.normal_(temporal.weight)
    x = torch.randn(2 * FRAMES, 3, 7, 9)
    expected = torch.conv3d(padded_volume(spatial(x)), temporal.weight[..., None])
    torch.testing.assert_close(as_volume(layer(x)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("bottom", "top", "stages"),
    [(True, True, {"layer1", "layer2"}), (True, False, {"layer1"}), (False, True, {"layer2"})],
)
def test_only_the_chosen_half_becomes_3d(bottom, top, stages):
    backbone = flat_backbone("resnet18")
    inflate(backbone, InflatedConv, FRAMES, bottom=bottom, top=top)
    names = [name for name, one in backbone.body.named_modules() if isinstance(one, InflatedConv)]
    assert {name.partition(".")[0] for name in names} == stages
    assert len(names) == 4 * len(stages)
