import logging
import os
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from boxwood.cli import options
from boxwood.cli.tables import say_scores
from boxwood.cli.terminal import say, say_json
from boxwood.errors import OutputError

log = logging.getLogger(__name__)

_NEXT_STEPS = """
Now with your own pictures, as your labelling tool exported them:
  boxwood train my-pictures/ --out mine.boxwood
  boxwood eval my-pictures/ --model mine.boxwood
  boxwood detect new-pictures/ --model mine.boxwood --draw drawn/ --out boxes.csv"""


def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder to work in.  [default: boxwood-demo]")
    ] = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train a coin detector, score it and draw what it finds. Offline, in under a minute."""
    import boxwood
    from boxwood.media.drawing import draw_detections, save_drawing
    from boxwood.storage import check_writable, unused_name
    from boxwood.workflows.demo_data import write_demo_set

    if out is None:
        here = Path() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
        out = unused_name(here / "boxwood-demo")
    model_file, drawing = out / "coins.boxwood", out / "found.jpg"
    check_writable(model_file)
    if out.exists() and any(out.iterdir()) and not force:
        raise OutputError(f"{out}: is not empty. Name a new folder, or write into it with --force.")

    log.info("Making labelled pictures of coins in %s.", out / "coins")
    data = boxwood.read_dataset(write_demo_set(out / "coins"))
    model = boxwood.train(data, "acf", threads=threads, trees=128, stages=3)
    assert isinstance(model, boxwood.Detector)
    model.save(model_file, force=force)
    unseen = data.split("test")
    scores = boxwood.evaluate(model, data).as_dict()
    rgb = max(unseen, key=lambda sample: len(sample.truth)).read()
    save_drawing(draw_detections(rgb, model.detect(rgb), model.classes), drawing)

    if as_json:
        say_json({**scores, "model": str(model_file), "drawing": str(drawing)})
        return
    say_scores(scores, "pictures that training never saw", model.thresholds)
    say(f"\nModel:   {model_file}\nDrawing: {drawing}")
    say(_NEXT_STEPS)
