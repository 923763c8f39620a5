"""The manual's links lead somewhere, and its commands and programs run."""

import contextlib
import itertools
import re
import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import typer.main
from generated import QUICK, write_shapes
from PIL import Image
from regions import write_regions
from scipy.spatial.transform import Rotation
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
    r"camera:|^track .*--camera|://|--cluster|\busa\b|^demo|^serve|^studio|^watch|--find"
)
OUTPUT_OPTIONS = "--out", "--counts", "--crop", "--draw", "--events", "--grid", "--report", "--sort"
# Words that a page's programs print only if they found what the generated files hold.
ANSWERS = {"python.md": {"disc", "bar", "target", "Take"}, "inspecting.md": {"defective"}}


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


def write_boards(folder):
    """Tilted views of a chessboard with 9 x 6 inner corners."""
    folder.mkdir()
    squares = np.pad(np.indices((7, 10)).sum(axis=0) % 2, 1, constant_values=1)
    board = np.kron(squares * 255, np.ones((32, 32))).astype(np.uint8)
    camera = np.array([[600, 0, 320], [0, 600, 240], [0, 0, 1]])
    for number, tilt in enumerate([(0.5, 0, 0), (0, 0.5, 0), (-0.4, -0.3, 0), (0.3, -0.5, 0)]):
        rotation = Rotation.from_rotvec(tilt).as_matrix()
        homography = camera @ np.column_stack([rotation[:, :2], (-192, -144, 600)])
        view = cv2.warpPerspective(board, homography, (640, 480), borderValue=255)
        Image.fromarray(view).save(folder / f"{number}.png")


def write_lit_dome(folder, lights):
    """A matte dome under each of the (N, 3) lights."""
    folder.mkdir()
    y, x = np.mgrid[0.4:-0.4:48j, -0.4:0.4:48j]
    normals = np.dstack([x, y, np.sqrt(1 - x**2 - y**2)])
    for number, light in enumerate(lights):
        shading = normals @ light / np.linalg.norm(light)
        Image.fromarray((200 * shading).astype(np.uint8)).save(folder / f"{number}.png")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, shapes, portraits, plates, moves):
    """A folder of generated files, under the names that the manual uses."""
    folder = tmp_path_factory.mktemp("manual")
    with contextlib.chdir(folder):
        for name in "my-images", "blood-cells", "cells":
            shutil.copytree(shapes, name)
        for name in "new-images", "slides":
            shutil.copytree(shapes / "images" / "test", name)
        for name in "slide.jpg", "image.jpg", "photo.jpg":
            shutil.copy("slides/0.png", name)
        network = boxwood.train(shapes, "anchor-free", **QUICK["anchor-free"])
        network.save("cells.boxwood")
        boxwood.detect("cells/images", network, out="found.json").finish()

        write_shapes(Path("seeds"), polygons=True, train=16, val=4, test=4)
        shutil.copytree("seeds/images/test", "new-seeds")
        shutil.copy("new-seeds/0.png", "seed.jpg")

        write_regions(Path("walls"), train=8, val=2, test=2)
        shutil.copytree("walls/test/images", "new-walls")
        shutil.copy("new-walls/0.png", "wall.jpg")

        shutil.copytree(portraits, "parts")
        for name in "new", "photos":
            shutil.copytree(portraits / "test" / "target", name)
        for name in "part.jpg", "shelf.jpg":
            Image.open("new/0.png").resize((400, 400)).save(name)
        for name, part in ("plates", ""), ("good-plates", "train/good"), ("new-plates", "test"):
            shutil.copytree(plates / part, name)
        shutil.copytree(plates / "test/good", "false-rejects")
        shutil.copy(min(Path("plates/test/stain").iterdir()), "plate.png")

        shutil.copytree(moves, "moves")
        write_scenes(Path("street.mp4"), 26, each=10)
        for name in "later.mp4", "clip.mp4":
            write_scenes(Path(name), 3)

        rng = np.random.default_rng(0)
        write_grid(rng, texture(rng, 300, 240), Path("tiles"), count=2, overlap=0.4)
        tile = min(Path("tiles").iterdir())
        for name in "query.jpg", "photos/tile.png":
            shutil.copy(tile, name)
        write_boards(Path("boards"))
        shutil.copy("boards/0.png", "frame.jpg")
        for name, page in ("points.csv", "calibrating.md"), ("lights.txt", "normals.md"):
            Path(name).write_text(blocks(ROOT / "docs" / "guides" / page, "text")[0], "utf-8")
        write_lit_dome(Path("part"), np.loadtxt("lights.txt"))
    return folder


@pytest.fixture
def stage(run, inputs, model, monkeypatch):
    """The inputs in the test's own folder, and methods that learn in a moment."""
    shutil.copytree(inputs, ".", dirs_exist_ok=True)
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


def modification_times(path):
    """Of a file, or of the files under a folder."""
    return {(file, file.stat().st_mtime_ns) for file in [path, *path.rglob("*")] if file.is_file()}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if runnable_on(page) or blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_a_page_runs(page, stage, run, capsys):
    """Its commands come first, since its programs may read what they wrote."""
    for command in runnable_on(page):
        pairs = itertools.pairwise(command)
        outputs = [Path(path) for option, path in pairs if option in OUTPUT_OPTIONS]
        before = {path: modification_times(path) for path in outputs}
        assert run(*command).stdout
        for path in outputs:
            assert modification_times(path) - before[path], f"{command} did not write {path}"

    for arguments in re.findall(r"^pnnx (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        pytest.importorskip("openvino", reason="the page needs all that `make test` installs")
        pnnx = Path(sysconfig.get_path("scripts"), "pnnx")
        subprocess.run([pnnx, *arguments.split()], check=True, capture_output=True)

    names, words = {}, set()
    for program in blocks(page, "python"):
        exec(program, names)
        printed = capsys.readouterr().out.split()
        assert printed or "print(" not in program, program
        words.update(printed)
    assert ANSWERS.get(page.name, set()) <= words
