"""What commands replace, and what is left when an output fails or the process is ended."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import typer.main
from generated import QUICK, TINY, as_options, train_briefly
from PIL import Image
from videos import write_scenes

import boxwood
from boxwood.cli import app
from boxwood.data.formats import rows
from boxwood.errors import ModelError, OutputError
from boxwood.labelling.journal import lock_folder

ACF = "--method acf --set trees=16 --set stages=1"
KNN = "--method knn --set features=hue"
DETECT = "detect in --model m.boxwood"
CLASSIFY = "classify in --model c.boxwood"

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and pipes")


@pytest.fixture(scope="module")
def classifier(portraits):
    return boxwood.train(portraits, "knn", **QUICK["knn"])


@pytest.fixture
def run_line(run, shapes, portraits, model_file, classifier):
    shutil.copytree(shapes, "data")
    shutil.copytree(shapes / "images/test", "in")
    shutil.copytree(portraits, "parts")
    shutil.copy(model_file, "m.boxwood")
    classifier.save("c.boxwood")
    return lambda line, **status: run(*line.split(), **status)


def files_here():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_every_command_that_writes_has_force():
    commands = typer.main.get_command(app).commands
    without = {n for n, c in commands.items() if "force" not in [p.name for p in c.params]}
    assert without == {"methods", "info", "serve", "studio", "watch"}  # they replace no file


LABELS_CSV = b"filename,width,height,class,xmin,ymin,xmax,ymax\r\na.jpg,9,9,disc,1,1,5,5\r\n"
OTHER_TOOL = b'[\n{"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4], "score": 0.5}\n]\n'


@pytest.mark.parametrize(
    ("line", "name", "contents"),
    [
        (f"{DETECT} --draw out", "out/2.png", None),
        ("detect photo.jpg --model m.boxwood --draw out", "out/photo.jpg", None),
        ("detect clip.mp4 --model m.boxwood --draw out", "out/clip.mp4", None),
        (f"{DETECT} --out out/a.csv", "out/a.csv", LABELS_CSV),
        (f"{DETECT} --out out/a.json", "out/a.json", b'{"images": [], "annotations": []}'),
        (f"{DETECT} --out out/a.json", "out/a.json", OTHER_TOOL),
        (f"{DETECT} --out out/a.jsonl", "out/a.jsonl", b'{"file_name": "a.jpg", "label": 1}\n'),
        (f"{DETECT} --counts out/a.csv", "out/a.csv", b"file_name,label\r\na.jpg,1\r\n"),
        (f"{DETECT} --counts out/a.csv", "out/a.csv", b"file_name,disc,true\r\na.jpg,1,2\r\n"),
        (f"{CLASSIFY} --out out/a.csv", "out/a.csv", b"file_name,class\r\na.jpg,target\r\n"),
        (f"{CLASSIFY} --out out/a.json", "out/a.json", OTHER_TOOL),
        (f"{CLASSIFY} --out out/a.jsonl", "out/a.jsonl", b"\xff\xfe"),
        (f"train parts {KNN} --out out/a.boxwood", "out/a.boxwood", b"notes"),
        ("eval parts --model c.boxwood --report out/a.html", "out/a.html", b"<p>Boxwood</p>"),
        ("check data --report out/a.html", "out/a.html", b"<!doctype html>"),
        ("index parts/test --out out/a.index", "out/a.index", b"notes"),
        ("compare parts --methods knn --set features=hue --out out", "out/comparison.png", None),
        ("compare parts --methods knn --set features=hue --out out", "out/comparison.json", b"{}"),
        ("compare parts --methods knn --set features=hue --out out", "out/knn.boxwood", b"notes"),
        ("label in --model m.boxwood --out out", "out/annotations.xml", b"<annotations/>"),
    ],
)
def test_a_users_file_is_replaced_only_by_force_and_own_output_always(
    run_line, line, name, contents
):
    path = Path(name)
    path.parent.mkdir()
    Image.open("in/0.png").save("photo.jpg")
    if path.suffix == ".mp4":
        write_scenes(Path("clip.mp4"), 2)
        shutil.copy("clip.mp4", path)
    elif contents is None:
        Image.open("in/0.png").save(path, quality=90, subsampling=0)
    else:
        path.write_bytes(contents)
    before = files_here()
    assert "--force" in run_line(line, status=1).stderr
    assert files_here() == before
    run_line(f"{line} --force")
    assert path.read_bytes() != before[path]
    run_line(line)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (f"{DETECT} --out a.csv", f"{DETECT} --counts a.csv"),
        (f"{DETECT} --counts a.csv", f"{DETECT} --out a.csv"),
        (f"{DETECT} --out a.json", f"{CLASSIFY} --out a.json"),
        (f"{CLASSIFY} --out a.jsonl", f"{DETECT} --out a.jsonl"),
        ("info m.boxwood", f"train parts {KNN} --out m.boxwood"),
        ("info c.boxwood", f"train data {ACF} --out c.boxwood"),
        ("info m.boxwood", "index parts/test --out m.boxwood"),
    ],
)
def test_one_kind_of_output_does_not_replace_another(run_line, first, second):
    run_line(first)
    before = files_here()
    assert "--force" in run_line(second, status=1).stderr
    assert files_here() == before


def test_force_never_replaces_an_input(run_line):
    before = files_here()
    assert "overwrite an input" in run_line(f"{DETECT} --draw in --force", status=1).stderr
    assert "holds files of" in run_line("convert data .. --to coco --force", status=1).stderr
    assert files_here() == before


def test_convert_by_force_deletes_nothing(run_line):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    assert "--force" in run_line("convert data out --to coco", status=1).stderr
    run_line("convert data out --to coco --force")
    assert Path("out/notes.txt").read_text() == "mine"
    assert len(boxwood.read_dataset("out")) == 24


def test_an_export_is_protected_from_other_outputs_and_from_damage(run_line, portraits):
    onnx = pytest.importorskip("onnx")
    network = train_briefly(portraits, "cnn", **QUICK["cnn"] | {"steps": 2, "size": 32})
    path = Path("m.onnx")
    path.write_text("another tool's")
    with pytest.raises(OutputError, match="force=True"):
        boxwood.export(network, path)
    boxwood.export(network, path, force=True)
    boxwood.export(network, path)
    whole = path.read_bytes()
    assert "--force" in run_line(f"train parts {KNN} --out m.onnx", status=1).stderr
    assert "boxwood export" in run_line(f"train parts {KNN} --out new.onnx", status=2).stderr
    assert path.read_bytes() == whole

    proto = onnx.load(path)
    onnx.checker.check_model(proto)
    assert proto.metadata_props[-1].key == "boxwood_checksum"
    weights = max((tensor.raw_data for tensor in proto.graph.initializer), key=len)
    path.write_bytes(whole.replace(weights, bytes(len(weights))))
    with pytest.raises(ModelError, match="checksum"):
        boxwood.load(path)
    proto.doc_string = "Rewritten by another tool."
    onnx.save(proto, path)
    assert boxwood.load(path).classes == network.classes


@pytest.fixture
def lock(monkeypatch):
    """Makes files of a name irreplaceable, as Windows does while Excel has one open."""
    names, replace = set(), Path.replace

    def unless_locked(self, target):
        if Path(target).name in names:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", unless_locked)
    return names.add


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    return folder


def test_a_locked_file_is_saved_beside_itself_and_other_outputs_complete(run_line, lock):
    lock("counts.csv")
    lock("1.png")
    result = run_line(f"{DETECT} --out a.jsonl --counts counts.csv --draw drawn", status=1)
    failed = re.findall(r"error: (.*): cannot be written", result.stderr)
    assert failed == [str(Path("drawn/1.png")), "counts.csv"]
    assert "saved as counts-2.csv" in result.stderr
    assert re.findall("Wrote (.*)", result.stdout) == ["a.jsonl"]
    assert len(Path("a.jsonl").read_text().splitlines()) == 4
    assert len(Path("counts-2.csv").read_text().splitlines()) == 5
    assert sorted(path.name for path in Path("drawn").iterdir()) == ["0.png", "2.png", "3.png"]


def test_a_drawing_or_copy_that_fails_loses_no_results(run_line, lock):
    write_scenes(Path("clip.mp4"), 3)
    lock("clip.mp4")
    lock("1.png")
    run_line("detect clip.mp4 --model m.boxwood --draw drawn --out a.jsonl", status=1)
    run_line(f"{CLASSIFY} --sort sorted --out b.jsonl", status=1)
    assert [len(Path(name).read_text().splitlines()) for name in ("a.jsonl", "b.jsonl")] == [3, 4]
    assert len(list(Path("sorted").rglob("*.png"))) == 3


def test_results_survive_a_full_disk(run_line, temporary, monkeypatch):
    run_line(f"{DETECT} --out whole.json")
    write = rows._RowFile._write_after_rows

    def with_little_room(self, data):
        write(self, data)
        if self.path.parent.name == "full" and self.path.stat().st_size > 500:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(rows._RowFile, "_write_after_rows", with_little_room)
    result = run_line(f"{DETECT} --out full/a.json --counts counts.csv", status=1)
    (rescued,) = temporary.rglob("a.json")
    assert f"{Path('full/a.json')}: cannot be written (No space" in result.stderr
    assert str(rescued) in result.stderr
    assert rescued.read_bytes() == Path("whole.json").read_bytes()
    assert not list(Path("full").iterdir())
    assert Path("counts.csv").exists()


def test_a_model_survives_a_full_disk(run_line, temporary, monkeypatch):
    def full_unless_temporary(_):
        if not list(temporary.rglob(".boxwood-*")):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_unless_temporary)
    result = run_line(f"train parts {KNN} --out new.boxwood --json", status=1)
    assert "new.boxwood: cannot be written (No space" in result.stderr
    assert boxwood.load(json.loads(result.stdout)["model"]).method == "knn"


def test_scores_survive_a_report_or_chart_that_fails(run_line, lock):
    lock("a.html")
    lock("comparison.json")
    result = run_line("eval parts --model c.boxwood --report a.html --json", status=1)
    assert "a.html: cannot be written" in result.stderr
    assert json.loads(result.stdout)["accuracy"] > 0.5
    result = run_line("compare parts --methods knn --set features=hue --out out", status=1)
    assert "Take knn" in result.stdout
    assert Path("out/comparison.png").exists()


@pytest.mark.torch
def test_an_interrupted_network_exits_130_and_keeps_the_old_model(run_line, monkeypatch):
    from boxwood.nn import trainer

    step, steps = trainer.Trainer._step, []

    def interrupted_at_the_fifth(self):
        steps.append(None)
        if len(steps) == 5:
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(trainer.Trainer, "_step", interrupted_at_the_fifth)
    options = " ".join(map(str, as_options(TINY | {"steps": 60})))
    run_line(f"train data --method anchor-free {options} --out m.boxwood", status=130)
    assert boxwood.load("m.boxwood").method == "acf"
    assert boxwood.load("m-2.boxwood").card.training["interrupted"]
    assert Path("m.boxwood.resume").exists()


def test_a_checkpoint_replaces_no_other_file(shapes, model_file, tmp_path):
    other = shutil.copy(model_file, tmp_path)
    with pytest.raises(OutputError, match="not a checkpoint"):
        boxwood.train(shapes, "anchor-free", checkpoint=other, **TINY | {"steps": 2})


def test_two_labellings_do_not_share_a_folder(run_line):
    line = "label in --model m.boxwood --out out --force"
    with lock_folder(Path("out")):
        assert "another `boxwood label`" in run_line(line, status=1).stderr
    run_line(line)


def start(line, **streams):
    command = [sys.executable, "-m", "boxwood", *line.split()]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **streams)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("line", ["--help", "methods --json"])
def test_a_full_standard_output_is_an_error_without_a_traceback(line):
    with Path("/dev/full").open("w") as full, start(line, stdout=full) as process:
        message = process.stderr.read()
    assert message == "error: standard output: cannot be written (No space left on device).\n"
    assert process.returncode == 1


@posix_only
def test_a_closed_pipe_is_quiet_and_drawings_complete(run_line):
    with start(f"{DETECT} --draw drawn --threads 1", stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 1
    assert len(list(Path("drawn").iterdir())) == 4


@posix_only
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGHUP"])
def test_termination_leaves_no_temporary_file(run_line, ending):
    os.mkfifo("never.png")  # the run waits here, with its temporary file open
    before = set(Path().iterdir())
    with start("detect in never.png --model m.boxwood --out a.csv --threads 1") as process:
        while process.poll() is None and not list(Path().glob(".boxwood-*")):
            time.sleep(0.02)
        process.send_signal(signal.Signals[ending])
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal.Signals[ending]
    assert set(Path().iterdir()) == before


@posix_only
def test_termination_leaves_no_unpacked_zip(run_line, temporary):
    shutil.make_archive("zipped", "zip", "data")
    line = "train zipped.zip --method acf --threads 1"
    with start(line, env=os.environ | {"TMPDIR": str(temporary)}) as process:
        while process.poll() is None and not list(temporary.rglob("*.png")):
            time.sleep(0.02)
        process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 143
    assert not list(temporary.iterdir())
