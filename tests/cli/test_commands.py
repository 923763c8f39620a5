import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import boxwood
from boxwood.catalog import METHODS
from boxwood.cli import app
from boxwood.tasks import TASKS

QUICK_OPTIONS = "--method acf --set trees=16 --set stages=1"


@pytest.fixture
def run_line(run, shapes, model_file):
    """Runs a command line in a folder that holds `data` and `m.boxwood`."""
    shutil.copytree(shapes, "data")
    shutil.copy(model_file, "m.boxwood")
    return lambda line, **status: run(*line.split(), **status)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (f"train data {QUICK_OPTIONS}", "disc"),
        ("detect data/images/test --model m.boxwood", "disc"),
        ("detect data/images/test --model m.boxwood --out a.csv", "disc"),
        ("eval data --model m.boxwood", "disc"),
        ("eval data --model m.boxwood --protocol voc07", "disc"),
        ("eval data --model m.boxwood --protocol caltech", "disc"),
        ("info m.boxwood", "disc"),
        ("methods", "acf"),
        ("methods acf", "trees"),
    ],
)
def test_results_come_as_text_or_as_one_json_value(run_line, line, shown):
    assert shown in run_line(line).stdout
    value = json.loads(run_line(f"{line} --json").stdout)
    assert f'"{shown}"' in json.dumps(value, allow_nan=False)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("train absent", 1, "absent"),
        ("train data --split absent", 1, "no split"),
        ("train data --negatives absent", 1, "absent"),
        ("train data --out data/labels/train/0.txt", 1, "overwrite an input"),
        ("train data --out data/images/test/0.png", 1, "overwrite an input"),
        ("train data --negatives empty --out empty/0.png", 1, "overwrite an input"),
        ("train data --method absent", 2, "acf"),
        ("train data --set trees", 2, "KEY=VALUE"),
        ("train data --read absent=1", 2, "wrong_size"),
        ("train data --read wrong_size=absent", 2, "scale"),
        ("detect absent.png --model m.boxwood", 1, "absent.png"),
        ("detect data --model absent", 1, "no such model"),
        ("detect data --model m.boxwood --out a.xlsx", 2, ".csv"),
        ("detect data --model m.boxwood --threshold 50", 2, "--threshold"),
        ("eval data", 2, "--predictions"),
        ("eval data --predictions absent.json", 1, "absent.json"),
        ("info data/data.yaml", 1, "not a whole Boxwood model"),
    ],
)
def test_a_mistake_gets_its_cause_and_an_exit_status(run_line, line, status, cause):
    shutil.copytree("data/images/val", "empty")
    result = run_line(line, status=status)
    assert cause in result.stderr
    assert not result.stdout


def test_training_names_an_unreadable_image_and_replaces_no_earlier_model(run_line):
    broken = Path("data/images/train/3.png")
    broken.write_bytes(broken.read_bytes()[:200])
    Path("data.boxwood").write_text("earlier")
    assert "3.png" in run_line(f"train data {QUICK_OPTIONS}", status=1).stderr
    assert boxwood.load("data-2.boxwood").card.training["images"] == 15
    assert Path("data.boxwood").read_text() == "earlier"


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *map(str, arguments)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}


@pytest.mark.parametrize("arguments", [("-c", "import boxwood"), ("-m", "boxwood", "--help")])
def test_importing_and_help_load_no_heavy_library(arguments):
    loaded = imported_by(*arguments)
    assert "boxwood" in loaded
    assert loaded.isdisjoint({"numpy", "numba", "PIL", "scipy", "skimage", "sklearn"})


def test_help_lists_every_command_in_a_group_with_a_whole_sentence(run):
    groups = run("--help").stdout.partition("Start here:")[2]
    assert "Ship a model:\n  info " in groups
    assert "..." not in groups
    for command in app.registered_commands:
        assert groups.count(f"\n  {command.name} ") == 1


def test_the_methods_that_auto_takes_are_listed_first(run):
    automatic = {name for task in TASKS.values() for name in task.default_methods} | {"owl-vit"}
    first, second = (
        {line.split()[0] for line in part.splitlines()[2:]}
        for part in run("methods").stdout.split("\n\n")
    )
    assert (first, second) == (automatic, METHODS.keys() - automatic)
    in_help = "".join(run("train", "--help").stdout.split()).partition("autochooses")[2]
    assert all(name in in_help.partition(".")[0] for name in automatic)


def test_a_network_loads_neither_pytorch_nor_numba():
    golden = Path(__file__).parents[1] / "golden"
    options = "--model", golden / "v2" / "anchor-free.boxwood", "--device", "cpu"
    loaded = imported_by("-m", "boxwood", "detect", golden / "v1" / "scene.png", *options)
    assert "onnxruntime" in loaded
    assert loaded.isdisjoint({"torch", "timm", "onnx", "numba", "scipy", "sklearn", "matplotlib"})


def test_detect_loads_no_training_library(shapes, model_file):
    loaded = imported_by("-m", "boxwood", "detect", shapes / "images/test", "--model", model_file)
    assert "numba" in loaded
    assert loaded.isdisjoint({"matplotlib", "skimage", "sklearn"})
