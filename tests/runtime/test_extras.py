import sys
import tomllib
from pathlib import Path
from types import ModuleType

import pytest
from packaging.requirements import Requirement

from boxwood.errors import MissingExtraError
from boxwood.runtime import extras
from boxwood.runtime.extras import is_installed


def test_a_module_that_another_thread_is_importing_counts_as_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", ModuleType("cv2"))  # it has no spec yet
    assert is_installed("opencv")


def project(folder):
    path = Path(__file__).parents[2] / folder / "pyproject.toml"
    return tomllib.loads(path.read_text(encoding="utf-8"))["project"]


def test_the_run_only_install_takes_the_same_versions_and_explains_what_it_leaves_out():
    full, run_only = project("."), project("run-only")

    def requirements(one):
        return set(one["dependencies"]).union(*one["optional-dependencies"].values())

    assert requirements(run_only) <= requirements(full)
    left_out = set(full["dependencies"]) - set(run_only["dependencies"])
    assert {Requirement(one).name for one in left_out} == set(extras._BASE_PACKAGES.values())


def test_a_command_names_the_library_that_it_lacks(run, shapes, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert "Run: pip install pyyaml" in run("check", shapes, status=1).stderr


def test_training_names_its_libraries_before_it_starts(run, shapes, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert "Run: pip install scikit-learn" in run("train", shapes, status=1).stderr


def test_inspect_names_its_library_before_any_image_is_defective(run, monkeypatch):
    golden = Path(__file__).parents[1] / "golden" / "v2"
    monkeypatch.setitem(sys.modules, "scipy", None)
    arguments = golden / "plate.png", "--model", golden / "patchcore.boxwood", "--threshold", 1
    assert "Inspecting needs scipy" in run("inspect", *arguments, status=1).stderr


@pytest.mark.parametrize(("extra", "package"), [("opencv", "./run-only"), ("neural", ".")])
def test_a_run_only_install_is_extended_from_the_clone(extra, package, monkeypatch):
    monkeypatch.setattr(extras, "has_module", lambda _: False)
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [name])
    with pytest.raises(MissingExtraError) as raised:
        extras.require_extra(extra, "This")
    assert str(raised.value).endswith(f'pip install "{package}[{extra}]"')


def test_a_missing_module_of_no_known_library_stays_an_error():
    with pytest.raises(ModuleNotFoundError):
        extras.explain_missing(ModuleNotFoundError(name="boxwood.absent"), "This")
