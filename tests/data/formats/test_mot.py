"""Where MOT files count their pixels from, and the frame rate in `seqinfo.ini`."""

import configparser

import pytest
from PIL import Image
from videos import greys, write_video

import boxwood
from boxwood.data.formats.mot import sequence_rate
from boxwood.data.formats.true_tracks import read_true_tracks

INFO = "[Sequence]\nframeRate=10\n"


def write_sequence(folder, row, labels=None, info=None):
    for name in "gt", "img1":
        (folder / name).mkdir(parents=True)
    Image.new("RGB", (64, 48)).save(folder / "img1/000001.jpg")
    for name, text in ("gt/gt.txt", row), ("gt/labels.txt", labels), ("seqinfo.ini", info):
        if text:
            (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("row", "labels", "info"),
    [
        ("1,1,11,21,20,20,1,1,1", None, INFO),  # MOTChallenge
        ("1,1,11,21,20,20,1,1,0.86", "person", INFO),
        ("1,1,11.00,21.00,20.00,20.00,1,1,1.00", None, None),
        ("1,1,10,20,20,20,1,1,1", "person", None),  # CVAT
        ("1,1,10.0,20.0,20.0,20.0,1,1,1.0", "person", INFO),
        ("1,1,10.0,20.0,20.0,20.0,1,1,1.0", None, None),
    ],
)
def test_each_tool_has_its_own_first_pixel(tmp_path, row, labels, info):
    folder = write_sequence(tmp_path / "s", row, labels, info)
    boxwood.convert(folder, tmp_path / "out", "mot")
    for root in folder, tmp_path / "out":
        assert boxwood.read_dataset(root).samples[0].truth.boxes.tolist() == [[10, 20, 30, 40]]
        (truth,) = read_true_tracks(root).values()
        assert truth.tracks.boxes.tolist() == [[10, 20, 30, 40]]


@pytest.mark.parametrize(("rate", "whole"), [(10, 10), (12.5, 12), (0.2, 1), (None, 25)])
def test_seqinfo_has_a_whole_rate_and_keeps_the_true_one(tmp_path, rate, whole):
    info = rate and f"[Sequence]\nframeRate={rate}\n"
    folder = write_sequence(tmp_path / "s", "1,1,11,21,20,20,1,1,1", info=info)
    boxwood.convert(folder, tmp_path / "out", "mot")
    (file,) = tmp_path.glob("out/**/seqinfo.ini")
    parser = configparser.ConfigParser()
    parser.read(file)
    keys = {"name", "imdir", "framerate", "seqlength", "imwidth", "imheight", "imext"}
    assert (set(parser["Sequence"]), parser.getint("Sequence", "framerate")) == (keys, whole)
    assert sequence_rate(file.parent) == rate
    file.write_text(file.read_text().replace(f"frameRate={whole}", "frameRate=7"))
    assert sequence_rate(file.parent) == 7


def test_seqinfo_has_the_rate_of_the_labelled_video(tmp_path):
    folder = write_sequence(tmp_path / "s", "1,1,11,21,20,20,1,1,1")
    (folder / "img1/000001.jpg").unlink()
    write_video(folder / "s.mp4", greys(3))
    boxwood.convert(folder, tmp_path / "out", "mot")
    (file,) = tmp_path.glob("out/**/seqinfo.ini")
    assert sequence_rate(file.parent) == 25
