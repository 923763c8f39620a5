"""The `boxwood` command. It parses options, calls the public functions and shows their results."""

import gc
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import boxwood
from boxwood.cli import (
    data,
    measuring,
    models,
    options,
    prediction,
    retrieval,
    segmenting,
    serving,
    stitching,
    tracking,
    training,
)
from boxwood.cli.process import command_arguments, run_process
from boxwood.cli.terminal import with_display

_GROUPS: dict[str, dict[str, Callable[..., None]]] = {
    "Start here": {
        "demo": training.demo,
        "train": training.train,
        "detect": prediction.detect,
        "track": tracking.track,
        "studio": serving.studio,
    },
    "Prepare data": {
        "label": data.label,
        "check": data.check,
        "convert": data.convert,
    },
    "Score and choose": {
        "eval": training.evaluate,
        "compare": training.compare,
        "methods": models.methods,
    },
    "Segment, classify and inspect": {
        "segment": segmenting.segment,
        "classify": prediction.classify,
        "inspect": prediction.inspect,
    },
    "Ship a model": {
        "info": models.info,
        "export": models.export,
        "serve": serving.serve,
        "watch": serving.watch,
    },
    "Tools that need no training": {
        "index": retrieval.index,
        "search": retrieval.search,
        "calibrate": measuring.calibrate,
        "normals": measuring.normals,
        "stitch": stitching.stitch,
    },
}


class _GroupedHelp(TyperGroup):
    """Lists the commands under the titles of `_GROUPS`, each with its whole first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in _GROUPS.items():
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(sys.maxsize))
                for name in names
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_GroupedHelp,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for group in _GROUPS.values():
    for name, command in group.items():
        app.command(name, cls=options.StrictCommand)(with_display(command))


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
    """Label, train, detect, track and inspect, with your own images, on a CPU."""


def main() -> None:
    """Run the `boxwood` command."""
    # Numba's import makes a great many objects that live to the end. Garbage collection would scan
    # them repeatedly during imports and again at exit, which is a large share of a short run.
    gc.set_threshold(50_000)
    try:
        run_process(lambda: app(command_arguments(), prog_name="boxwood"))
    finally:
        gc.freeze()
