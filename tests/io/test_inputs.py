import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxwood.io.inputs import find_inputs


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def names(*inputs):
    return [image.name for image in find_inputs(inputs).files]


def outputs(*inputs):
    return [image.output_name.as_posix() for image in find_inputs(inputs).files]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch("in/b.JPG", "in/a.png", "in/sub/c.heic", "in/notes.txt")
    touch("in/._b.JPG", "in/.cache/d.jpg", "in/__MACOSX/e.jpg")


@pytest.mark.parametrize("given", ["in", "in/", "in/*", "in/**", "in/**/*.*", "in\\*", "i?"])
def test_folders_and_patterns_skip_hidden_things(given):
    assert names(given) == ["in/a.png", "in/b.JPG", "in/sub/c.heic"]


def test_a_patterns_extension_matches_any_case():
    assert names("in/**/*.jpg") == ["in/b.JPG"]


def test_brackets_in_real_names_are_not_patterns():
    touch("trip [1]/a[2].jpg")
    for spelling in ("trip [1]", "trip [1]/a[2].jpg", "trip [1]/*.jpg"):
        assert names(spelling) == ["trip [1]/a[2].jpg"]


def test_a_file_counts_once_under_its_first_name():
    assert names("./in/b.JPG", "in/sub/../b.JPG", "in/*.jpg") == ["./in/b.JPG"]


def test_a_named_file_needs_no_known_extension():
    assert names("in\\notes.txt") == ["in/notes.txt"]


def test_inputs_that_give_nothing_are_named_and_the_rest_go_on():
    touch("texts/a.txt")
    images, failures = find_inputs(["gone.jpg", "texts", "in/a.png", "*.gif", ""])
    assert [image.path for image in images] == [Path("in/a.png")]
    assert [failure.source for failure in failures] == ["gone.jpg", "texts", "*.gif", ""]


@pytest.mark.skipif(os.name == "nt", reason="links need privileges on Windows")
def test_linked_folders_are_followed_but_not_in_circles():
    touch("other/z.jpg")
    Path("in/sub/back").symlink_to("..")
    Path("in/more").symlink_to("../other")
    assert names("in") == ["in/a.png", "in/b.JPG", "in/more/z.jpg", "in/sub/c.heic"]


def test_outputs_mirror_the_inputs():
    touch("more/a.png", "more/a.jpg", "more/a-2.jpg")
    assert outputs("in") == ["a.png", "b.JPG", "sub/c.jpg"]
    assert outputs("in/sub", "in/../in/a.png") == ["sub/c.jpg", "a.png"]
    assert outputs("more") == ["a-2.jpg", "a.jpg", "a-3.png"]
    assert outputs("in/s*/../a.png") == ["sub/a.png"]


FILES = st.tuples(
    st.sampled_from(["x", "X", "y/x", "y/x/a.jpg", "y"]),
    st.sampled_from(["a", "A", "a-2", "\u00e9", "e\u0301"]),
    st.sampled_from([".png", ".PNG", ".tif", ".heic"]),
)


@given(st.lists(FILES, min_size=1, max_size=12), st.booleans())
def test_outputs_stay_inside_and_apart(files, by_folder):
    with tempfile.TemporaryDirectory() as root:
        paths = [f"{root}/{folder}/{stem}{suffix}" for folder, stem, suffix in files]
        touch(*paths)
        inputs = [str(Path(path).parent) for path in paths] if by_folder else paths
        found = [Path(name.lower().replace("e\u0301", "\u00e9")) for name in outputs(*inputs)]
        assert len(found) >= sum(path.is_file() for path in Path(root).rglob("*"))
    assert len({path.with_suffix("") for path in found}) == len(found)
    assert not set(found) & {parent for path in found for parent in path.parents}
    assert not any(path.is_absolute() or ".." in path.parts for path in found)
