"""The demo: train a coin detector on generated images, score it and draw what it finds."""

import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxwood.api.evaluate import evaluate
from boxwood.api.train import train
from boxwood.data.demo_set import write_demo_set
from boxwood.data.formats.reading import read_dataset
from boxwood.errors import OutputError
from boxwood.io.drawing import save_drawing
from boxwood.io.files import check_writable, unused_name
from boxwood.models.detector import Detector
from boxwood.runtime.events import EventHandler, listening
from boxwood.tasks.loading import as_detector

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Demo:
    """What the demo made."""

    model: Detector
    scores: dict[str, Any]  # on the test images
    model_file: Path
    drawing: Path


def demo(
    out: str | os.PathLike[str] | None = None,
    *,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Demo:
    """Run the demo, offline and in under a minute.

    Args:
        out: A new folder to work in. By default `boxwood-demo`, with a number if that is taken.
        force: Write into `out` even if it holds files.
    """
    if out is None:
        parent = Path() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
        out = unused_name(parent / "boxwood-demo")
    out = Path(out)
    model_file, drawing = out / "coins.boxwood", out / "found.jpg"
    check_writable(model_file)
    if out.exists() and any(out.iterdir()) and not force:
        raise OutputError(f"{out}: is not empty. Name a new folder, or write into it with --force.")
    with listening(on_event):
        log.info("Making labelled images of coins in %s.", out / "coins")
        data = read_dataset(write_demo_set(out / "coins"))
        model = as_detector(train(data, "acf", threads=threads, trees=128, stages=3))
        model.save(model_file, force=force)
        scores = evaluate(model, data).as_dict()
    busiest = max(data.split("test"), key=lambda sample: len(sample.truth))
    save_drawing(model.detect(busiest.path).draw(), drawing)
    return Demo(model, scores, model_file, drawing)
