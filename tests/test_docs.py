"""The manual's links lead somewhere, and its commands and programs run."""

import itertools
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import typer.main
from generated import QUICK
from PIL import Image
from tiles import texture, write_grid
from videos import write_scenes

import boxwood
from boxwood.api import load
from boxwood.catalog import METHODS
from boxwood.cli import app
from boxwood.tasks.loading import load_model
from boxwood.tasks.training import TrainOptions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These need a camera, a stream, a cluster or others' files, or take long. Other tests run them.
TESTED_ELSEWHERE = re.compile(
    r"camera:|--camera|^calibrate|^normals|://|--cluster|\.mat |\busa\b|^demo|^serve|^studio"
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, heading in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / name if name else page
        assert target.is_file(), name
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def commands_on(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("boxwood ")]


def test_documented_commands_and_options_exist():
    commands = typer.main.get_command(app).commands
    typed = [command for page in PAGES for command in commands_on(page)]
    assert {name for name, *_ in typed} >= commands.keys() - {"methods", "info"}
    for name, *arguments in typed:
        commands[name].make_context(name, arguments)


@pytest.fixture(scope="module")
def network_file(shapes, tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "cells.boxwood"
    boxwood.train(shapes, "anchor-free", **QUICK["anchor-free"]).save(path)
    return path


@pytest.fixture
def stage(run, shapes, portraits, plates, moves, model, network_file, monkeypatch):
    """Generated files under the names that the manual uses, and methods that learn in a moment."""
    for name in "my-images", "blood-cells", "cells":
        shutil.copytree(shapes, name)
    for name in "new-images", "slides":
        shutil.copytree(shapes / "images" / "test", name)
    shutil.copytree(portraits, "parts")
    shutil.copytree(moves, "moves")
    for name, part in ("plates", ""), ("good-plates", "train/good"), ("new-plates", "test"):
        shutil.copytree(plates / part, name)
    for name in "new", "photos":
        shutil.copytree(portraits / "test" / "target", name)
    shutil.copy("slides/0.png", "slide.jpg")
    for name in "part.jpg", "query.jpg", "shelf.jpg":
        Image.open("new/0.png").resize((400, 400)).save(name)
    write_scenes(Path("street.mp4"), 26, each=10)
    write_scenes(Path("later.mp4"), 3)
    rng = np.random.default_rng(0)
    write_grid(rng, texture(rng, 300, 240), Path("tiles"), count=2, overlap=0.4)
    shutil.copy(network_file, "cells.boxwood")
    run("detect", "cells/images", "--model", "cells.boxwood", "--out", "found.json")

    for name, method in METHODS.items():
        quick = {key: value for key, value in QUICK[name].items() if key != "steps"}
        monkeypatch.setitem(
            METHODS, name, replace(method, defaults=replace(method.defaults, **quick))
        )
    start = TrainOptions.start
    teacher = replace(model, card=replace(model.card, classes=("person", "car")))

    def briefly(options, method, *rest):
        short = replace(options, minutes=None, steps=60) if method.is_network else options
        return start(short, method, *rest)

    def without_downloads(source, threads=None):
        return teacher if source.repository else load_model(source, threads)

    monkeypatch.setattr(TrainOptions, "start", briefly)
    monkeypatch.setattr(load, "load_model", without_downloads)


def runnable_on(page):
    return [one for one in commands_on(page) if not TESTED_ELSEWHERE.search(" ".join(one))]


@pytest.mark.parametrize("page", [*filter(runnable_on, PAGES)], ids=lambda page: page.name)
def test_documented_commands_run(page, stage, run):
    for command in runnable_on(page):
        assert run(*command).stdout
        for option, path in itertools.pairwise(command):
            if option in ("--out", "--counts", "--draw", "--report", "--sort"):
                assert Path(path).exists()


def test_the_python_page_runs(stage, capsys):
    exec("\n".join(blocks(ROOT / "docs" / "guides" / "python.md", "python")), {})
    assert {"disc", "bar", "target", "Take"} <= set(capsys.readouterr().out.split())
