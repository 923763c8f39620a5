"""What differs on Windows, as far as it can be tested anywhere. See also `check_platforms.sh`."""

import io
import json
import shutil
import signal
import sys

import pytest

from boxwood.cli.process import command_arguments, termination_signals
from boxwood.io.names import safe_name
from boxwood.server.serving import print_at_once


@pytest.mark.parametrize("name", ["con", "NUL", "Aux.jpg", "com1", "lpt9.tar.gz", "prn .png"])
def test_the_name_of_a_device_gets_a_prefix(name):
    assert safe_name(name) == f"_{name}"


@pytest.mark.parametrize("name", ["cone", "icon", "com10", "aux-2", "a.nul"])
def test_a_name_that_only_resembles_a_device_is_kept(name):
    assert safe_name(name) == name


def test_ctrl_break_ends_a_command_in_order(monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        windows.setattr(signal, "SIGBREAK", 21, raising=False)
        assert termination_signals() == [signal.SIGTERM, 21]


def test_only_the_home_folder_is_expanded_in_arguments(monkeypatch):
    kept = ["*", "rtsp://user:pa$$word%%@camera/$HOME"]
    with monkeypatch.context() as windows:
        windows.setenv("HOME", "/home/user")
        windows.setenv("USERPROFILE", "/home/user")
        windows.setattr(sys, "platform", "win32")
        windows.setattr(sys, "argv", ["boxwood", "~/a.csv", *kept])
        assert command_arguments() == ["/home/user/a.csv", *kept]


def test_a_server_announces_a_name_that_the_code_page_lacks(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline=""))
    print_at_once("é 图")
    assert sys.stdout.buffer.getvalue() == b"\xe9 \\u56fe\n"


def test_convert_expands_a_pattern_unless_a_folder_has_that_name(run, shapes):
    def images(pattern, out):
        return json.loads(run("convert", pattern, out, "--to", "coco", "--json").stdout)["images"]

    for name in ("set1", "set2", "set[12]"):
        shutil.copytree(shapes, name)
    assert images("set?", "both") == 2 * images("set[12]", "one")
