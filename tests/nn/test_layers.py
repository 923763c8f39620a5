"""The shared parts, against torchvision's and timm's own."""

from collections import OrderedDict

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision import ops
from torchvision.models.detection import _utils as reference
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from boxwood.errors import ModelError, UsageError
from boxwood.nn import anchors, box_coding, layers, losses
from boxwood.nn.backbone import Backbone, pre_logits_layer
from boxwood.nn.heads import roi
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches, Targets, match_by_iou
from boxwood.nn.postprocess import postprocess

NO_BOXES = torch.zeros(0, 4)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def boxes(count):
    corners = torch.rand(count, 2) * 100
    return torch.cat([corners, corners + 10 + torch.rand(count, 2) * 60], dim=1)


def test_box_deltas_are_torchvisions():
    truth, given, coder = boxes(50), boxes(50), reference.BoxCoder((1, 1, 1, 1))
    offsets = box_coding.encode_deltas(truth, given)
    torch.testing.assert_close(offsets, coder.encode_single(truth, given))
    torch.testing.assert_close(box_coding.decode_deltas(offsets, given), truth, atol=1e-4, rtol=0)


@pytest.mark.parametrize("allow_low_quality", [False, True])
def test_matching_is_torchvisions(allow_low_quality):
    truth, given = boxes(8), boxes(300)
    targets = Targets(truth, torch.zeros(8, dtype=int), NO_BOXES)
    rows = match_by_iou(
        given, targets, positive_iou=0.7, negative_iou=0.4, allow_low_quality=allow_low_quality
    )
    assert (
        rows.tolist()
        == reference.Matcher(0.7, 0.4, allow_low_quality)(ops.box_iou(truth, given)).tolist()
    )
    assert {BACKGROUND, IGNORED} < set(rows.tolist())


def test_a_region_ignores_background_but_not_objects():
    given = torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10], [60, 0, 70, 10]])
    targets = Targets(given[:1], torch.tensor([0]), torch.tensor([[0.0, 0, 40, 40]]))
    rows = match_by_iou(given, targets, positive_iou=0.5, negative_iou=0.4)
    assert rows.tolist() == [0, IGNORED, BACKGROUND]


def test_focal_loss_is_torchvisions():
    logits, labels = torch.randn(2, 40, 3), torch.randint(-2, 3, (2, 40))
    wanted = nn.functional.one_hot(labels + 2, 5)[..., 2:].float()
    expected = ops.sigmoid_focal_loss(logits, wanted)[labels != IGNORED].sum()
    torch.testing.assert_close(losses.focal_loss(logits, Matches(labels, None)), expected)


def test_anchors_are_torchvisions_but_centred_on_their_cells():
    level = torch.zeros(1, 1, 3, 5)
    theirs = AnchorGenerator(((32, 64),), ((4, 1, 0.25),)).grid_anchors([(3, 5)], [(8, 8)])[0]
    ours = anchors.anchor_grid([level], [8], [anchors.anchor_shapes([32, 64], [0.25, 1, 4])])
    torch.testing.assert_close(ours, theirs + 4)


def test_predictions_come_in_the_order_of_anchors():
    predictor = layers.Predictor(1, values=2, anchors=3)
    nn.init.ones_(predictor.weight)
    predictor.bias.data = torch.tensor([0.0, 1, 2, 10, 11, 12])
    values = predictor(100 * torch.arange(6.0).view(1, 1, 2, 3))
    assert values[0].tolist() == [
        [100 * n + a, 100 * n + a + 10] for n in range(6) for a in range(3)
    ]


def test_the_pyramid_is_torchvisions():
    ours = layers.FeaturePyramid([4, 6, 8], 16, extra=2).eval()
    theirs = ops.FeaturePyramidNetwork([4, 6, 8], 16, LastLevelP6P7(16, 16), nn.BatchNorm2d).eval()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    features = [torch.randn(1, c, side, side) for c, side in [(4, 16), (6, 8), (8, 4)]]
    torch.testing.assert_close(ours(features), [*theirs(OrderedDict(enumerate(features))).values()])


def test_nms_is_torchvisions():
    given, scores = boxes(200), torch.rand(200, 3)
    found = postprocess(given, scores, 0.5, min_score=0)
    kept = ops.batched_nms(
        given.repeat_interleave(3, 0), scores.flatten(), torch.arange(600) % 3, 0.5
    )
    assert found.scores.tolist() == scores.flatten()[kept].tolist()


def test_pooling_by_size_is_roi_align_on_each_level():
    levels = [torch.randn(2, 3, 256 // stride, 320 // stride) for stride in (8, 16, 32)]
    regions = torch.tensor([[0.0, 0, 30, 40], [200, 100, 320, 256], [0, 3, 320, 256]])
    pooled = roi.multi_scale_roi_align(levels, [8, 16, 32], [regions[:0], regions], 7)
    for n, stride in enumerate([8, 16, 32]):
        expected = ops.roi_align(
            levels[n][1:], [regions[n : n + 1]], 7, 1 / stride, 1, aligned=True
        )
        torch.testing.assert_close(pooled[n], expected[0], atol=1e-4, rtol=0)


def test_exported_position_sensitive_pooling_is_torchvisions(monkeypatch):
    maps, regions = torch.randn(1, 2 * 9, 12, 12), [boxes(20)]
    expected = ops.ps_roi_align(maps, regions, 3, 1 / 16, 2).mean(dim=(2, 3))
    monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)
    torch.testing.assert_close(roi.position_sensitive_pool(maps, 16, regions, 3), expected)


def test_clustering_finds_the_shapes():
    shapes = np.array([(10, 10), (20, 60), (120, 40)], float)
    sizes = shapes.repeat(100, axis=0) * np.random.default_rng(0).uniform(0.9, 1.1, (300, 2))
    np.testing.assert_allclose(anchors.kmeans_anchors(sizes, 3), shapes, rtol=0.03)


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "resnext50_32x4d",
        "mobilenetv2_100",
        "mobilenetv3_small_100",
        "tf_mobilenetv3_small_075",
        "densenet121",
        "dla46_c",
    ],
)
def test_a_frozen_backbone_computes_what_timms_does(name, tmp_path):
    whole, path = timm.create_model(name), tmp_path / "model.safetensors"
    for module in whole.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in module.weight, module.bias, module.running_mean, module.running_var:
                nn.init.uniform_(values, 0.2, 0.8)
    save_file(whole.state_dict(), path)
    overlay = {"file": str(path)}
    theirs = timm.create_model(name, True, pretrained_cfg_overlay=overlay, features_only=True)
    ours = Backbone(name, (8, 16, 32), pretrained=True, weights=path)
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(theirs.pretrained_cfg[key]) for key in ("mean", "std"))
    expected = theirs.eval()(((images / 255 - mean) / std).permute(0, 3, 1, 2))[-3:]
    torch.testing.assert_close(ours.train()(images), expected, rtol=1e-3, atol=1e-3)
    assert {parameter.requires_grad for parameter in ours.parameters()} == {False, True}


def test_the_hidden_layer_is_the_classifiers_own(tmp_path):
    whole, features = timm.create_model("mobilenetv3_small_050").eval(), torch.randn(2, 288)
    save_file(whole.state_dict(), tmp_path / "model.safetensors")
    ours = pre_logits_layer("mobilenetv3_small_050", tmp_path / "model.safetensors")
    torch.testing.assert_close(ours(features), whole.forward_head(features[..., None, None], True))


def test_another_networks_weights_are_refused(tmp_path):
    save_file(timm.create_model("test_efficientnet").state_dict(), tmp_path / "other.safetensors")
    with pytest.raises(ModelError, match="does not hold"):
        Backbone("test_resnet", (32,), pretrained=True, weights=tmp_path / "other.safetensors")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("resnet81", "Did you mean"),
        ("resnet18.a1", "Did you mean resnet18"),
        ("hf-hub:timm/resnet18", "no backbone"),
        ("test_vit", "strides"),
    ],
)
def test_an_unfit_backbone_is_refused(name, cause):
    with pytest.raises(UsageError, match=cause):
        Backbone(name, (8, 16, 32), pretrained=False)


@pytest.mark.parametrize("name", ["dla46_c", "tresnet_m", "vgg11"])
def test_a_backbone_has_the_strides_that_were_asked_for(name):
    backbone = Backbone(name, (8, 16, 32), pretrained=False).eval()
    levels = backbone(torch.zeros(1, 128, 160, 3, dtype=torch.uint8))
    assert [level.shape[2:] for level in levels] == [(16, 20), (8, 10), (4, 5)]
    assert [level.shape[1] for level in levels] == backbone.channels


def test_wrongly_declared_strides_are_not_believed(monkeypatch):
    create = timm.create_model

    def misdeclared(*arguments, **options):
        model = create(*arguments, **options)
        for level in model.feature_info.info:
            level["reduction"] *= 2
        return model

    monkeypatch.setattr(timm, "create_model", misdeclared)
    backbone = Backbone("test_resnet", (8, 16), pretrained=False)
    assert [level.shape[2] for level in backbone(torch.zeros(2, 64, 64, 3))] == [8, 4]
