"""The folder that the advice to try anomaly detection names."""

from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

from boxwood.tasks.classification import _own_folder


@pytest.mark.parametrize(
    ("good", "folder"),
    [
        (["C:/parts/good/a.png", "C:/parts/good/b.png"], "C:/parts/good"),
        (["C:/parts/good/monday/a.png", "C:/parts/good/tuesday/b.png"], "C:/parts/good"),
        (["C:/parts/good/a.png", "C:/parts/fine/b.png"], None),  # it holds the defects too
        (["C:/parts/good/a.png", "D:/parts/good/b.png"], None),
        (["C:/parts/good/a.png", "good/b.png"], None),
    ],
)
def test_a_class_may_have_no_folder_of_its_own(good, folder):
    labels = dict.fromkeys(good, 0) | {"C:/parts/bent/c.png": 1}
    data = [SimpleNamespace(path=PureWindowsPath(path), label=n) for path, n in labels.items()]
    assert _own_folder(data, 0) == (folder and PureWindowsPath(folder))
