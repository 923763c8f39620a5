import os
import re
import signal
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from clips import write_clips
from defects import write_mvtec
from generated import QUICK, write_portraits, write_shapes
from hypothesis import settings
from typer.testing import CliRunner

import boxwood
from boxwood.cli import app

# Tests' networks are tiny, and a pool of threads that spin for a busy core only slows them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# If it is installed, OpenVINO would report its import through this package.
sys.modules["openvino_telemetry"] = None

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):  # likewise under nohup; a child inherits no handler, only "ignore"
    signal.signal(signal.SIGHUP, lambda *_: sys.exit("Hung up."))

HAS_TORCH = find_spec("torch") is not None
ASKS_FOR_TORCH = re.compile(r"needs\s+the\s+\[(neural|hub)\]\s+extra")
IMPORTS_TORCH = re.compile(r"No module named '(torch|timm|onnx|huggingface_hub)'")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Converted models stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BOXWOOD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def empty_cache(own_cache, tmp_path_factory):
    """No file of tests finds what another converted, whichever of them a process ran before."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BOXWOOD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which is not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("BOXWOOD_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"needs the real data sets: set BOXWOOD_DATA ({folder} is not a folder)")
    return folder.resolve()


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A YOLO folder of discs and bars, with the splits train, val and test. Do not change it."""
    folder = tmp_path_factory.mktemp("generated") / "shapes"
    return write_shapes(folder, train=16, val=4, test=4)


@pytest.fixture(scope="session")
def outlined(tmp_path_factory):
    """The same images, labelled with polygons."""
    return write_shapes(tmp_path_factory.mktemp("outlined"), polygons=True, train=16, val=4, test=4)


@pytest.fixture(scope="session")
def plates(tmp_path_factory):
    return write_mvtec(tmp_path_factory.mktemp("plates"))


@pytest.fixture(scope="session")
def moves(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("moves"))


@pytest.fixture(scope="session")
def portraits(tmp_path_factory):
    """A folder a class, with the splits train and test. Do not change it."""
    folder = tmp_path_factory.mktemp("portraits")
    write_portraits(folder / "train", empty=20, stripes=20, target=20)
    write_portraits(folder / "test", empty=6, stripes=6, target=6)
    return folder


@pytest.fixture(scope="session")
def model(shapes):
    return boxwood.train(shapes, "acf", **QUICK["acf"])


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shapes.boxwood"
    model.save(path)
    return path


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in this process, in the test's own folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def clock(monkeypatch):
    """`charge` makes each call of a function take some seconds, which may depend on the call."""
    clock = SimpleNamespace(now=0.0)

    def charge(owner, name, seconds):
        function = getattr(owner, name)

        def charged(*arguments):
            clock.now += seconds(*arguments) if callable(seconds) else seconds
            return function(*arguments)

        monkeypatch.setattr(owner, name, charged)

    clock.charge = charge
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


def pytest_runtest_setup(item):
    if item.get_closest_marker("torch") and not HAS_TORCH:
        pytest.skip("needs PyTorch")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Without PyTorch, a test is skipped when Boxwood asks for an extra that has it."""
    report = yield
    if call.excinfo and not HAS_TORCH and ASKS_FOR_TORCH.search(str(call.excinfo.value)):
        report.outcome = "skipped"
        report.longrepr = str(item.path), item.location[1], "needs PyTorch"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Without PyTorch, so is a test module that imports it."""
    report = yield
    if report.failed and not HAS_TORCH and IMPORTS_TORCH.search(report.longreprtext):
        report.outcome = "skipped"
        report.longrepr = str(collector.path), 0, "needs PyTorch"
    return report


@pytest.fixture
def command_line_ctrl_c():
    """Handle Ctrl-C as the command line does."""
    from boxwood.cli.process import SignalHandler

    previous = signal.signal(signal.SIGINT, SignalHandler())
    yield
    signal.signal(signal.SIGINT, previous)
