"""What the import leaves out or guesses, starting afresh, and the wording of notes."""

import shutil
import zipfile

import pytest
from generated import write_portraits, write_shapes
from videos import write_scenes

from boxwood.data.project.records import Edit
from boxwood.errors import UsageError
from boxwood.labelling.project import open_project
from boxwood.labelling.setting_up import set_up
from boxwood.labelling.wording import for_page


@pytest.fixture
def project(tmp_path):
    with open_project(write_portraits(tmp_path / "parts", stripes=2, target=2)) as project:
        yield project


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_larger_most_adds_frames_and_a_smaller_one_says_so(tmp_path, caplog, is_zipped):
    source = tmp_path / "clip.mp4"
    write_scenes(source, 4, each=3)
    if is_zipped:
        with zipfile.ZipFile(source := tmp_path / "clips.zip", "w") as archive:
            archive.write(tmp_path / "clip.mp4", "clip.mp4")
    for most, count in (2, 2), (None, 2), (3, 3), (1, 3):
        with open_project(source, most=most) as project:
            assert project.store.count() == project.store.count("todo") == count
            assert len([*project.store.folder.glob("images/*/*")]) == count
        assert ("keeps its frames" in caplog.text) == (most == 1)


def test_a_video_in_a_labelled_set_is_named_and_taken_on_request(tmp_path, caplog):
    shapes = write_shapes(tmp_path / "shapes", train=2)
    write_scenes(shapes / "clip.mp4", 3, each=3)
    with open_project(shapes) as project:
        assert (project.store.count(), project.describe()["skipped_videos"]) == (2, ["clip.mp4"])
    assert "clip.mp4" in caplog.text
    with open_project(shapes, most=2) as project:
        assert (project.store.count(), project.describe()["skipped_videos"]) == (4, [])


def test_setting_up_changes_all_or_nothing_and_never_loses_work(project):
    before = project.describe()
    with pytest.raises(UsageError, match="1 to 200"):
        set_up(project.store, "detect", ["cat", "x" * 201])
    assert project.describe() == before

    project.save(1, Edit(project.image(1).revision, class_id=2))
    assert project.describe()["unconfirmed_origin"] is None
    with pytest.raises(UsageError, match="has labels"):
        set_up(project.store, "classify", ["cat", "dog"])


def test_a_format_that_was_given_is_not_asked_about(project, tmp_path):
    assert project.describe()["unconfirmed_origin"] == "the folders' names"
    with open_project(shutil.copytree(tmp_path / "parts", tmp_path / "b"), format="folders") as b:
        assert b.describe()["unconfirmed_origin"] is None


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("No time to audit 3 of 9. Give more --minutes.", "No time to audit 3 of 9."),
        ("Too few. Label some, or name others with --split.", "Too few. Label some."),
        ("{root}/a--b.png: is odd. If not, add --read x=y. Sorry.", "a--b.png: is odd. Sorry."),
        (
            "{root}: has 1.5 things. {root}-studio: is full.",
            "parts: has 1.5 things. parts-studio: is full.",
        ),
        ("Weak. More --minutes or more images would help.", "Weak. More images would help."),
        ("Give more --minutes.", "Give more --minutes."),
    ],
)
def test_the_page_gets_no_options_and_no_long_paths(project, message, shown):
    assert for_page(message.format(root=project.store.source), project.store) == shown
