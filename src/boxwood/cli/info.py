from typing import Annotated

from typer import Argument

from boxwood.cli import options
from boxwood.cli.tables import say_scores
from boxwood.cli.terminal import say, say_json


def info(
    model: Annotated[str, Argument(metavar="MODEL", help=options.MODEL_HELP)],
    changes: options.Changes = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's classes, method, settings, training data and scores."""
    from boxwood.workflows.loading import ModelSource

    facts = ModelSource(model, options.pairs(changes), "cpu").open().describe()
    if as_json:
        say_json(facts)
        return
    say(f"Method:   {facts['method']}")
    say(f"Classes:  {', '.join(facts['classes'])}")
    say(f"Settings: {' '.join(f'{key}={value}' for key, value in facts['settings'].items())}")
    if training := facts["training"]:
        objects = ", ".join(f"{count} {name}" for name, count in training["objects"].items())
        pictures = f"{'model-labelled ' * training.get('model_labelled', False)}pictures"
        say(f"Data:     {training['data']}: {training['images']} {pictures} with {objects}")
        steps = f", {training['steps']} steps" if "steps" in training else ""
        say(f"Training: {training['seconds']} s{steps}, seed {training['seed']}")
        if chosen := training.get("chosen"):
            say(f"Chosen:   {' '.join(f'{key}={value}' for key, value in chosen.items())}")
    if facts["validation"]:
        say()
        say_scores(facts["validation"], "validation pictures", facts.get("thresholds"))
