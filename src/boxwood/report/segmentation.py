"""The HTML report on a semantic segmenter's results."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.label_maps import read_label_map, resize_labels
from boxwood.io.drawing import class_colour
from boxwood.io.images import Rgb
from boxwood.io.label_images import tint_regions
from boxwood.io.pixels import shrink_to_fit
from boxwood.metrics.segmentation import PixelCounts, SegmentationScores
from boxwood.report.charts import training_charts
from boxwood.report.gallery import read_images
from boxwood.report.page import write_page
from boxwood.report.thumbnails import Thumbnail, data_url
from boxwood.structures.label_maps import VOID, LabelMap

_MAX_IMAGES = 24
_VIEW_SIZE = 512, 512  # pixels, at most


def write_segmentation_page(
    path: Path,
    title: str,
    data: Dataset,
    counts: Sequence[PixelCounts],
    predict: Callable[[Sample], LabelMap],
    scores: SegmentationScores,
    curve: Sequence[Sequence[float | None]],
) -> None:
    """Write the report, from each image's counts. `predict` is called for the worst images."""
    total = scores.counts
    # What an image costs the mean IoU: its wrong pixels of each class, over that class's union.
    unions = np.maximum(total.labelled + total.predicted - total.shared, 1)
    costs = np.array([(one.labelled + one.predicted - 2 * one.shared) / unions for one in counts])
    order = np.argsort(-costs.sum(axis=1), kind="stable")[:_MAX_IMAGES]
    cards = []
    for index, sample, rgb in read_images(
        data, [row for row in order.tolist() if costs[row].any()]
    ):
        worst = int(costs[index, 1:].argmax()) + 1
        views = _views(rgb, read_label_map(sample), predict(sample))
        cards.append((sample.name, views, scores.names[worst], counts[index].ious[worst]))
    colours = ["", *(f"rgb{class_colour(label)}" for label in range(len(data.classes)))]
    write_page(
        path,
        "segmentation.html",
        title=title,
        scores=scores,
        pixels=max(int(total.labelled.sum()), 1),
        colours=dict(zip(scores.names, colours, strict=True)),
        cards=cards,
        charts=training_charts(curve, "Mean IoU"),
    )


def _views(rgb: Rgb, truth: LabelMap, predicted: LabelMap) -> list[Thumbnail]:
    """The image with its labels, with the prediction, and with the wrong pixels."""
    image = shrink_to_fit(rgb, _VIEW_SIZE)
    small = np.asarray(image)
    truth, predicted = (resize_labels(labels, image.size) for labels in (truth, predicted))
    errors = np.asarray(image.convert("L").convert("RGB")) // 2
    errors[(truth != predicted) & (truth != VOID)] = 255, 80, 80
    errors[(truth != predicted) & (truth != VOID) & (predicted == 0)] = 255, 214, 0
    views = tint_regions(small, truth), tint_regions(small, predicted), Image.fromarray(errors)
    return [Thumbnail(data_url(view, quality=85), *image.size, [], []) for view in views]
