"""The studio's jobs with a model that knows "red", and trainings that end when a test says so."""

from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import colour_finder
from served import wait_until

from boxwood.errors import TrainingError
from boxwood.labelling import rounds
from boxwood.learning.calibration import PlattScaling
from boxwood.models.detector import Detector
from boxwood.models.queries import parse_queries

JOBS = "train_round", "train_final", "rescore", "propose_images"
_REAL = {name: getattr(rounds, name) for name in JOBS}


def finish_training(project, error=""):
    """Let the training end that is running, or else the next."""
    (project / "partial").write_text(error)
    (project / "partial").rename(project / "outcome")


def _load_model(*_):
    """It scores a red square 0.27, and its threshold is 0.2."""
    model = colour_finder.load_model(SimpleNamespace(queries=parse_queries("red")))
    calibrations = (PlattScaling(bias=-2, threshold=0.2),)
    card = replace(model.card, method="acf", calibrations=calibrations, validation={"ap": 0.5})
    return replace(model, card=card, source=None)


def _run(name, project, *arguments):
    def train(*_):
        (project / "waiting").touch()
        wait_until((project / "outcome").exists)
        error = (project / "outcome").read_text()
        (project / "outcome").unlink()
        if error:
            raise TrainingError(error)
        return _load_model()

    with ExitStack() as stack:
        stack.enter_context(patch.object(rounds, "_train_model", train))
        stack.enter_context(patch.object(rounds, "load_model", _load_model))
        stack.enter_context(patch.object(Detector, "save", lambda _, path, **__: path.touch()))
        return _REAL[name](project, *arguments)


def train_round(*arguments):
    return _run("train_round", *arguments)


def train_final(*arguments):
    return _run("train_final", *arguments)


def rescore(*arguments):
    return _run("rescore", *arguments)


def propose_images(*arguments):
    return _run("propose_images", *arguments)
