import sys
from types import ModuleType

from boxwood.runtime.extras import is_installed


def test_a_module_that_another_thread_is_importing_counts_as_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", ModuleType("cv2"))  # it has no spec yet
    assert is_installed("sift")
