"""A pretrained transformer detector with a new classifier on its queries, and DETR's set loss."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple, Self

import torch
from msgspec import Meta
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert, generalized_box_iou, generalized_box_iou_loss

from boxwood.models.letterbox import PAD_VALUE, Letterbox
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches, Targets
from boxwood.nn.postprocess import Predictions, postprocess
from boxwood.nn.pretrained import normalise, pixel_statistics

_L1_WEIGHT, _GIOU_WEIGHT = 5.0, 2.0  # against the class term, in the matching and in the loss
_MIN_SCORE = 0.002  # a classifier from a few images gives real objects low scores
# The scale of these features against the embedding's. A larger one is regularised less, so with few
# images the classifier relies on the pretrained scores.
_OBJECTNESS_SCALE, _PROBABILITY_SCALE = 2.0, 15.0

_Positive = Annotated[float, Meta(gt=0, le=1e6)]


@dataclass(frozen=True, slots=True)
class InputConfig:
    """How a letterboxed image becomes the transformer's input. It is stored with the weights."""

    letterbox: Letterbox
    mean: tuple[float, float, float]  # of R, G and B, in bytes
    std: tuple[_Positive, _Positive, _Positive]
    masks_padding: bool  # if not, the image is stretched over the padding

    @classmethod
    def of(cls, transformer: Any, processor: Any, letterbox: Letterbox) -> Self:
        """What the transformer's own image processor does."""
        mean, std = pixel_statistics(processor)
        takes_mask = "pixel_mask" in inspect.signature(transformer.forward).parameters
        masks_padding = takes_mask and "shortest_edge" in dict(processor.size)
        return cls(letterbox, mean, std, masks_padding)


class Queries(NamedTuple):
    """The transformer's output for a batch."""

    features: Tensor  # (B, Q, F) the embedding, then the pretrained objectness and probabilities
    objectness: Tensor  # (B, Q) the pretrained probability of any object
    boxes: Tensor  # (B, Q, 4) x0, y0, x1, y1; pixels of the letterbox

    @classmethod
    def join(cls, batches: Sequence["Queries"]) -> Self:
        """The batches, concatenated."""
        return cls(*(torch.cat(parts) for parts in zip(*batches, strict=True)))


class Encoding(NamedTuple):
    """The frozen encoder's output for one image, from which the decoder can be run."""

    decoder_inputs: dict[str, Any]
    extent: Tensor  # (1, 2) the image's width and height within the letterbox
    output_type: Any  # the class of what the transformer's body hands to its heads

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in self.decoder_inputs.values() if isinstance(one, Tensor))


class DetrNetwork(nn.Module):
    """Any detector of the transformers library, and a linear classifier on its queries.

    The pretrained class layers stay, since two-stage detectors choose their queries with them.
    """

    def __init__(
        self, transformer: Any, config: InputConfig, num_classes: int, nms_iou: float | Tensor
    ) -> None:
        super().__init__()
        self.transformer = transformer.to(memory_format=torch.channels_last)
        self.config, self.nms_iou = config, nms_iou
        self.width = getattr(transformer.config, "d_model", None) or transformer.config.hidden_size
        self.classifier = nn.Linear(self.width + 1 + transformer.config.num_labels, num_classes)
        set_pointwise_dilation(transformer, 2)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.classifier.weight.device

    def forward(self, images: Tensor) -> Queries:
        """The queries of (B, H, W, 3) letterboxed RGB bytes."""
        extents = _unpadded_extents(images)
        pixels = normalise(images, self.config.mean, self.config.std)
        if self.config.masks_padding:
            outputs = self.transformer(pixel_values=pixels, pixel_mask=_mask(pixels, extents))
        else:
            outputs = self.transformer(pixel_values=_stretch(pixels, extents))
        return self._queries(outputs, extents)

    def predict(self, image: Tensor) -> dict[str, Tensor]:
        """The detections in (1, H, W, 3) RGB bytes, after NMS."""
        return self.detections(self(image)).outputs()

    def detections(self, queries: Queries) -> Predictions:
        """The detections among one image's queries."""
        scores = self.classifier(queries.features[0]).sigmoid()
        return postprocess(queries.boxes[0], scores, self.nms_iou, _MIN_SCORE)

    def trainable_parts(self) -> list[nn.Module]:
        """The pretrained decoder and heads."""
        body = self.transformer.base_model
        return [body.decoder, *(part for part in self.transformer.children() if part is not body)]

    @torch.no_grad()
    def encode(self, image: Tensor) -> tuple[Queries, Encoding]:
        """The queries of (1, H, W, 3) RGB bytes, and the decoder's inputs."""
        body = self.transformer.base_model
        inputs: dict[str, Any] = {}
        output_types = []
        hooks = [body.register_forward_hook(lambda _, __, out: output_types.append(type(out)))]
        if hasattr(body, "decoder"):  # YOLOS has none
            record = body.decoder.register_forward_pre_hook
            hooks.append(record(lambda _, __, given: inputs.update(given), with_kwargs=True))
        try:
            return self(image), Encoding(inputs, _unpadded_extents(image), output_types[0])
        finally:
            for hook in hooks:
                hook.remove()

    def decode(self, encodings: Sequence[Encoding]) -> Queries:
        """The queries of a batch, without running the backbone and the encoder again."""
        body, first = self.transformer.base_model, encodings[0]
        inputs = dict(first.decoder_inputs)
        for name, value in inputs.items():
            # Tensors of integers hold the shapes of the feature maps, which all images share.
            if isinstance(value, Tensor) and value.dtype != torch.int64:
                inputs[name] = torch.cat([one.decoder_inputs[name] for one in encodings])
        decoded = {"init_reference_points": inputs.get("reference_points")}
        decoded |= body.decoder(**inputs)
        outputs = {field.name: decoded.get(field.name) for field in fields(first.output_type)}
        # transformers runs its heads only as a part of the whole network.
        body.forward = lambda *_, **__: first.output_type(**outputs)
        try:
            predictions = self.transformer(pixel_values=None)
        finally:
            del body.forward
        return self._queries(predictions, torch.cat([one.extent for one in encodings]))

    @torch.no_grad()
    def can_decode(self, encoding: Encoding, queries: Queries) -> bool:
        """Whether `decode` suits this architecture, which is tried on what `encode` gave."""
        try:
            decoded = self.decode([encoding, encoding])
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return False
        return torch.allclose(decoded.boxes[1:], queries.boxes, atol=0.5)

    def _queries(self, outputs: Any, extents: Tensor) -> Queries:
        logits, num_labels = outputs.logits.float(), self.transformer.config.num_labels
        if logits.shape[2] > num_labels:  # a softmax, with the background last
            probabilities = logits.softmax(dim=2)[..., :-1]
            objectness = logits[..., :-1].logsumexp(dim=2) - logits[..., -1]
        else:
            probabilities, objectness = logits.sigmoid(), logits.amax(dim=2)
        embeddings = outputs.last_hidden_state[:, -logits.shape[1] :].float()
        opinions = _OBJECTNESS_SCALE * objectness[..., None], _PROBABILITY_SCALE * probabilities
        fractions = box_convert(outputs.pred_boxes.float(), "cxcywh", "xyxy")
        boxes = fractions * extents.repeat(1, 2)[:, None]
        return Queries(torch.cat([embeddings, *opinions], dim=2), objectness.sigmoid(), boxes)


def set_pointwise_dilation(network: nn.Module, dilation: int) -> None:
    """Set the dilation of the 1 x 1 convolutions, which changes no result.

    On one thread PyTorch takes its faster kernel with 2, and ONNX Runtime with 1.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1):
            layer.dilation = dilation, dilation


def _unpadded_extents(images: Tensor) -> Tensor:
    """(B, 2) the width and height of each letterboxed image, without its padding.

    DETR loses a fifth of its AP if it sees the padding. Finding that from the pixels leaves an
    exported graph with the same single input as every other method's.
    """
    is_image = (images != PAD_VALUE).any(dim=3)
    columns, rows = is_image.any(dim=1), is_image.any(dim=2)
    last = [
        (used * torch.arange(used.shape[1], device=used.device)).amax(dim=1)
        for used in (columns, rows)
    ]
    return torch.stack(last, dim=1).float() + 1


def _mask(pixels: Tensor, extents: Tensor) -> Tensor:
    """(B, H, W) 1 on each image, and 0 on its padding."""
    rows, columns = (torch.arange(side, device=pixels.device) for side in pixels.shape[2:])
    widths, heights = extents[:, :, None, None].unbind(dim=1)
    return ((columns < widths) & (rows[:, None] < heights)).long()


def _stretch(pixels: Tensor, extents: Tensor) -> Tensor:
    """(B, 3, H, W) each image, resized to cover its padding."""
    height, width = map(int, pixels.shape[2:])
    rows, columns = (torch.arange(side, device=pixels.device) + 0.5 for side in (height, width))
    centres = torch.stack(torch.meshgrid(columns / width, rows / height, indexing="xy"), dim=2)
    sources = centres * extents[:, None, None]
    grid = 2 * sources / extents.new_tensor([width, height]) - 1
    return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


@torch.no_grad()
def hungarian_match(scores: Tensor, boxes: Tensor, targets: Targets, side: int) -> Tensor:
    """(Q,) each query's row of `targets`, or BACKGROUND, or IGNORED. An object gets one query.

    Args:
        scores: (Q, classes) probabilities.
        side: The input's longer side, in which distances are measured.
    """
    distances = torch.cdist(_relative(boxes, side), _relative(targets.boxes, side), p=1)
    overlaps = generalized_box_iou(boxes, targets.boxes)
    costs = _L1_WEIGHT * distances - _GIOU_WEIGHT * overlaps - scores[:, targets.labels]
    queries, objects = linear_sum_assignment(costs.nan_to_num().cpu().numpy())
    rows = torch.where(targets.ignores(boxes), IGNORED, BACKGROUND)
    rows[rows.new_tensor(queries)] = rows.new_tensor(objects)
    return rows


def class_loss(logits: Tensor, matches: Matches) -> Tensor:
    """The binary cross-entropy of (B, Q, classes) logits, summed over queries not ignored."""
    losses = binary_cross_entropy(logits, matches.one_hot(logits.shape[2])).sum(dim=2)
    return (losses * (matches.labels != IGNORED)).sum()


def set_loss(logits: Tensor, boxes: Tensor, targets: list[Targets], side: int) -> dict[str, Tensor]:
    """DETR's loss for (B, Q, classes) logits and (B, Q, 4) boxes, with a sigmoid for each class."""
    per_image = zip(logits.sigmoid(), boxes, targets, strict=True)
    matches = Matches.gather([hungarian_match(*image, side) for image in per_image], targets)
    found, wanted = boxes[matches.is_positive], matches.boxes[matches.is_positive]
    terms = {
        "class": class_loss(logits, matches),
        "l1": _L1_WEIGHT * (_relative(found, side) - _relative(wanted, side)).abs().sum(),
        "giou": _GIOU_WEIGHT * generalized_box_iou_loss(found, wanted, reduction="sum"),
    }
    return {name: term / matches.num_positives for name, term in terms.items()}


def _relative(boxes: Tensor, side: int) -> Tensor:
    return box_convert(boxes, "xyxy", "cxcywh") / side
