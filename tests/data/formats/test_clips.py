"""Folders of clips and tables of segments, and which clips share a recording."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from clips import moving_square
from PIL import Image
from videos import greys, number_of, write_video

import boxwood
from boxwood.data.formats.segments import parse_time
from boxwood.data.recordings import recording_of
from boxwood.errors import LabelError, NoLabelsError
from boxwood.io.video.clips import WHOLE, Span, read_clip, span_frames
from boxwood.labelling.importing import _read_labels


@pytest.fixture
def table(tmp_path):
    write_video(tmp_path / "yard.mp4", greys(50))

    def read(text, **options):
        (tmp_path / "labels.csv").write_text(text)
        return boxwood.read_dataset(tmp_path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    ["83.5", "83,5", "8.35E+01", "1:23.5", "00:01:23,500", "1m 23.5s", "83500 ms", "00:01:23:10"],
)
def test_times_as_people_type_them(text):
    assert parse_time(text, "start", 20) == 83.5


@pytest.mark.parametrize("text", ["-1", "1:75", "1.2.3", "soon", "1 23", "nan"])
def test_other_text_is_no_time(text):
    with pytest.raises(ValueError, match="is not a time"):
        parse_time(text, "start", 20)


@pytest.mark.parametrize(
    "text",
    [
        "video,start,end,class\nyard.mp4,0.4,1,sit\nyard.mp4,1,,run\n",
        "Label;File name;Start (s);End (s)\nsit;yard.mp4;0,4;0:01\nrun;yard;1s;end\n",
        "video,start_frame,end_frame,action\nyard.mp4,10,25,sit\nyard.mp4,25,50,run\n",
        "yard.mp4,0.4,1,sit\nyard.mp4,1,2.4,run\n",
    ],
)
def test_reads_a_table_of_segments(table, text):
    data = table(text)
    assert (data.task, data.classes, data.problems) == ("actions", ("run", "sit"), ())
    assert [(sample.span, sample.label) for sample in data] == [((0.4, 1), 1), ((1, 2), 0)]


def test_a_segment_outside_its_video_is_reported_with_its_line(table):
    with pytest.raises(LabelError, match=r"line 3: the segment starts at 60 s, outside its video"):
        table("video,start,end,class\nyard.mp4,0,1,sit\nyard.mp4,1:00,1:05,run\n")
    (problem,) = table("video,start,end,class\nyard.mp4,1,9,sit\n").problems
    assert (problem.kind, problem.place) == ("segment outside", "line 2")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_seeking_gives_the_frames_that_decoding_from_the_start_does(tmp_path, suffix):
    def often_keyed(stream):
        stream.codec_context.gop_size = 30

    path = write_video(tmp_path / f"long{suffix}", greys(300), prepare=often_keyed)
    found = [(frame.time, number_of(frame.read())) for frame in span_frames(path, Span(9, 9.2))]
    assert found == [(number / 25, number % 50) for number in range(225, 230)]


def test_frames_are_resampled_by_their_times(tmp_path):
    path = write_video(tmp_path / "a.mp4", greys(6), milliseconds=[0, 20, 110, 190, 380, 400])
    assert [number_of(rgb) for rgb in read_clip(path, size=16, fps=10)] == [0, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("stem", "recording"),
    [
        ("Walk_10_3", "walk_10"),
        ("v_Walk_g01_c02", "v_g01"),
        ("yard_part2", "yard"),
        ("person1_walk", "person1"),
        ("walk_003", None),
        ("clip_003", None),
        ("203", None),
        ("VID_20240101_120000", None),
    ],
)
def test_names_that_say_which_recording(stem, recording):
    sample = SimpleNamespace(path=Path(f"walk/{stem}.mp4"), frame=None, label=0, span=WHOLE)
    assert recording_of(sample, ["walk"]) == recording


def test_check_finds_recordings_on_both_sides(moves, table, tmp_path_factory):
    data = table("video,start,end,class,split\nyard.mp4,0,1,a,train\nyard.mp4,1,2,a,test\n")
    assert "recording across splits" in {problem.kind for problem in boxwood.check(data).problems}

    assert not boxwood.check(moves).problems
    root = shutil.copytree(moves, tmp_path_factory.mktemp("leaky") / "moves")
    shutil.copy(root / "train/up/0.mp4", root / "test/up/copy.mp4")
    recording = moving_square(np.random.default_rng(5), "down", 96)
    write_video(root / "train/down/first.mp4", recording[:48])
    write_video(root / "test/down/second.mp4", recording[48:])
    (root / "train/up/1.mp4").write_bytes(b"not a video")
    found = {Path(problem.file).name: problem.kind for problem in boxwood.check(root).problems}
    assert found.pop("second.mp4") in ("scene across splits", "duplicate across splits")
    assert found == {"copy.mp4": "duplicate across splits", "1.mp4": "unreadable picture"}


def test_folders_that_mix_images_and_clips_say_so(moves, tmp_path):
    root = shutil.copytree(moves / "test", tmp_path / "mixed")
    for name in "up/a.png", "down/b.png":
        Image.new("RGB", (8, 8)).save(root / name)
    with pytest.raises(LabelError, match="mix images and clips: 2 images"):
        boxwood.read_dataset(root)
    assert len(boxwood.read_dataset(root, format="clips")) == 6
    assert len(boxwood.read_dataset(root, format="folders")) == 2


def test_unlabelled_videos_are_not_clips(moves, tmp_path):
    assert _read_labels(moves, {}) is None  # the studio takes frames from them
    for name in "cam1", "cam2":
        shutil.copytree(moves / "test/up", tmp_path / name)
    for folder in tmp_path, tmp_path / "cam1":
        with pytest.raises(NoLabelsError, match="To recognise actions"):
            boxwood.train(folder)
