"""The `boxwood` command. It parses options, calls the public functions and shows their results."""

import gc
from collections.abc import Callable
from typing import Annotated

import typer

import boxwood
from boxwood.cli import data, models, prediction, retrieval, serving, tracking, training
from boxwood.cli.process import run_process
from boxwood.cli.terminal import with_display

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": training.demo,
    "check": data.check,
    "convert": data.convert,
    "label": data.label,
    "studio": serving.studio,
    "train": training.train,
    "detect": prediction.detect,
    "track": tracking.track,
    "classify": prediction.classify,
    "inspect": prediction.inspect,
    "eval": training.evaluate,
    "compare": training.compare,
    "export": models.export,
    "serve": serving.serve,
    "index": retrieval.index,
    "search": retrieval.search,
    "methods": models.methods,
    "info": models.info,
}
for name, command in _COMMANDS.items():
    app.command(name)(with_display(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"boxwood {boxwood.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train detectors and classifiers on your own images, on a CPU. Start with: boxwood demo"""


def main() -> None:
    """Run the `boxwood` command."""
    # Numba's import makes a great many objects that live to the end. Garbage collection would scan
    # them repeatedly during imports and again at exit, which is a large share of a short run.
    gc.set_threshold(50_000)
    try:
        run_process(lambda: app(prog_name="boxwood"))
    finally:
        gc.freeze()
