"""The manual's links lead somewhere, and its commands and programs run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main
from generated import QUICK

import boxwood
from boxwood.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_documented_commands_and_options_exist():
    commands = typer.main.get_command(app).commands
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    typed = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("boxwood ")]
    assert {name for name, *_ in typed} >= commands.keys() - {"methods", "info"}
    for name, *arguments in typed:
        commands[name].make_context(name, arguments)


def test_the_python_page_runs(shapes, portraits, tmp_path, monkeypatch, capsys):
    def quickly(data, method, **options):
        return train(data, method, **options, **QUICK[method])

    train = boxwood.train
    monkeypatch.setattr(boxwood, "train", quickly, raising=False)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shapes, "blood-cells")
    shutil.copytree(portraits, "parts")
    shutil.copy(shapes / "images" / "test" / "0.png", "slide.jpg")
    shutil.copy(portraits / "test" / "target" / "0.png", "part.jpg")
    exec("\n".join(blocks(ROOT / "docs" / "python.md", "python")), {})
    assert {"disc", "bar", "target"} <= set(capsys.readouterr().out.split())
