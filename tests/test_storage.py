import numpy as np
import pytest
from safetensors.numpy import load_file

from boxwood.container import load_container, save_container
from boxwood.errors import OutputError
from boxwood.storage import check_outputs, replacing, unused_name


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old.txt"
    path.write_text("old")
    return path


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(old):
    def write_half():
        with replacing(old) as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert list(old.parent.iterdir()) == [old]
    assert old.read_text() == "old"


def test_an_input_is_known_by_any_of_its_names(old):
    link = old.with_name("link.txt")
    link.hardlink_to(old)
    with pytest.raises(OutputError, match="overwrite an input"):
        check_outputs([link], [old])


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["."], "is a folder"), (["old.txt/a"], "cannot be written"), (["a", "b/../a"], "share")],
)
def test_impossible_outputs_are_refused(old, names, cause):
    with pytest.raises(OutputError, match=cause):
        check_outputs([old.parent / name for name in names])


def test_a_default_name_replaces_nothing(old):
    assert unused_name(old).name == "old-2.txt"


def test_the_container_is_plain_safetensors(tmp_path):
    path, arrays = tmp_path / "new" / "model", {"view": np.arange(6).reshape(2, 3).T}
    save_container(path, arrays, {"name": "größe"})
    np.testing.assert_equal(load_file(path), arrays)
    np.testing.assert_equal(load_container(path), (arrays, {"name": "größe"}))
