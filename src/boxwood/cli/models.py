"""The commands about methods and model files: `methods`, `info` and `export`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import boxwood
from boxwood.api.frontend import (
    UsageError,
    describe_method,
    describe_model,
    item_noun,
    list_counts,
    list_methods,
    plural,
    save_copy,
)
from boxwood.cli import options
from boxwood.cli.terminal import echo, echo_json, echo_scores, echo_table

_METHOD_GROUPS = {
    True: "Recommended. `boxwood train` chooses among these:",
    False: "\nFrom the papers, to compare with:",
}


def methods(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The method to explain.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the methods, or one method's settings and defaults."""
    if as_json:
        echo_json(list_methods() if name is None else describe_method(name))
        return
    if name is None:
        for is_recommended, title in _METHOD_GROUPS.items():
            group = [one for one in list_methods() if one["recommended"] == is_recommended]
            listed = [[one["name"], one["task"], one["extra"], one["summary"]] for one in group]
            echo(title)
            echo_table(["method", "task", "needs", "summary"], listed, left=4)
        return
    method, rows = describe_method(name), []
    for key, setting in method["settings"].items():
        default = "-" if setting["default"] is None else setting["default"]
        rows.append([f"{key} *" if setting["at_load"] else key, default, setting["meaning"]])
    echo(f"{method['name']}: {method['summary']}\n")
    echo_table(["setting", "default", "meaning"], rows, left=3)
    echo("\nChange one with --set KEY=VALUE. Those marked * can also change on a trained model,")
    echo("as can every model's threshold. `boxwood export MODEL NEW.boxwood` saves the changes.")


def info(
    model: Annotated[str, Argument(metavar="MODEL", help=options.MODEL_HELP)],
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's classes, settings, training data and scores."""
    facts = describe_model(model, options.parse_settings(settings, boxwood.load))
    if as_json:
        echo_json(facts)
        return
    echo(f"Method:   {facts['method']}")
    echo(f"Classes:  {', '.join(facts['classes'])}")
    if "skeleton" in facts:
        echo(f"Points:   {', '.join(facts['skeleton']['names'])}")
    echo(f"Settings: {_format_pairs(facts['settings'])}")
    if "threshold" in facts:
        echo(f"Unsure:   under {facts['threshold']:g}")
    elif facts["task"] == "inspect":
        echo(f"Rejects:  from {facts['thresholds']['defective']:g}")
    if training := facts["training"]:
        noun = item_noun(facts["task"])
        noun = f"model-labelled {noun}" if training.get("model_labelled") else noun
        objects = list_counts(training["objects"].items())
        echo(f"Data:     {training['data']}: {plural(training['images'], noun)} with {objects}")
        steps = f", {plural(training['steps'], 'step')}" if "steps" in training else ""
        echo(f"Training: {training['seconds']} s{steps}, seed {training['seed']}")
        for key in "labels", "terms":  # of a built-in model
            if key in training:
                echo(f"{key.capitalize() + ':':10}{training[key]}")
        if chosen := training.get("chosen"):
            echo(f"Chosen:   {_format_pairs(chosen)}")
    if facts["validation"]:
        echo()
        echo_scores(facts["task"], facts["validation"], "validation image", facts.get("thresholds"))


def _format_pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A .boxwood model.")],
    out: Annotated[Path, Argument(metavar="OUT", help="The file to write: .onnx or .boxwood.")],
    check: Annotated[
        list[Path] | None,
        Option(metavar="IMAGE", help="Also compare the two on this image of your own."),
    ] = None,
    plain: Annotated[
        bool, Option("--plain", help="Use fixed shapes and no NMS, for OpenCV, OpenVINO and ncnn.")
    ] = False,
    settings: options.Settings = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a network as one ONNX file; or any model again, with what --set changes."""
    original = options.load_model(model, settings, threads, "cpu")
    if out.suffix.lower() == ".boxwood":
        if plain or check:
            raise UsageError("--plain and --check are for an .onnx file. Leave them out.")
        save_copy(original, out, force=force)
        if as_json:
            echo_json({"model": str(out), **original.describe()})
        else:
            echo(f"Saved {out}")
        return
    agreement = boxwood.export(original, out, check, plain=plain, force=force)
    if as_json:
        echo_json({"model": str(out), **asdict(agreement)})
    else:
        echo(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). It agrees with the original.")
