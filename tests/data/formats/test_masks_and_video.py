"""Labels that are images themselves, and labels of a video's frames."""

import shutil

import av
import numpy as np
import pytest
from labelled import BOX, IMAGE, kinds, lay_out, mask_of
from PIL import Image

from boxwood.data.formats.reading import read_dataset
from boxwood.data.groups import video_of
from boxwood.errors import LabelError

OTHER_BOX = [50, 5, 70, 15]


def save(path, pixels, palette=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    if palette:
        image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    image.save(path)


def mask(first, second):
    pixels = np.zeros((50, 100, *np.shape(first)), np.uint8)
    pixels[20:40, 10:30], pixels[5:15, 50:70] = first, second
    return pixels


def photograph(seed=0):
    return np.random.default_rng(seed).integers(0, 256, (50, 100, 3), np.uint8)


def objects(data):
    (sample,) = data
    names = [data.classes[label] for label in sample.truth.labels]
    return sorted(zip(sample.truth.boxes.tolist(), names, strict=True))


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("images/a.jpg", "masks/a.png"),
        ("train/images/a.png", "train/labels/a.png"),
        ("images/a.jpg", "masks/a.jpg"),
        ("a.jpg", "a_mask.png"),
        ("raw/a.png", "drawn/a.png"),
    ],
)
def test_each_area_of_a_binary_mask_is_an_object(tmp_path, image, name):
    save(tmp_path / image, photograph())
    save(tmp_path / name, mask(255, 255))
    data = read_dataset(tmp_path)
    assert (data.format, data.samples[0].name, data.problems) == ("masks", image, ())
    assert objects(data) == [(BOX, "object"), (OTHER_BOX, "object")]
    outlines = data.samples[0].truth.outlines
    np.testing.assert_array_equal(sum(map(mask_of, outlines)), mask(1, 1))


@pytest.mark.parametrize(
    ("legend", "text", "values"),
    [
        ("class_names.txt", "_background_\nnut\nbolt", (1, 2)),
        ("_classes.csv", "Pixel Value, Class\n0, background\n1, bolt\n2, nut", (2, 1)),
        (
            "labelmap.txt",
            "# label:color\nbackground:0,0,0::\nbolt:0,9,0::\nnut:7,0,0::",
            ((7, 0, 0), (0, 9, 0)),
        ),
    ],
)
def test_a_class_list_names_the_values(tmp_path, legend, text, values):
    files = {"JPEGImages/a.jpg": IMAGE, "SegmentationClassVisualization/a.jpg": IMAGE}
    lay_out(tmp_path, files | {legend: text})
    save(tmp_path / "SegmentationClass/a.png", mask(*values), palette=legend == "class_names.txt")
    assert objects(read_dataset(tmp_path)) == [(BOX, "nut"), (OTHER_BOX, "bolt")]


def test_an_instance_mask_separates_touching_objects_and_the_border_is_none(tmp_path):
    lay_out(tmp_path, {"JPEGImages/a.jpg": IMAGE, "class_names.txt": "background\nnut\nbolt"})
    instances = mask(1, 255)
    instances[20:40, 20:30] = 2
    save(tmp_path / "SegmentationClass/a.png", mask(1, 255), palette=True)
    save(tmp_path / "SegmentationObject/a.png", instances, palette=True)
    assert objects(read_dataset(tmp_path)) == [([10, 20, 20, 40], "nut"), ([20, 20, 30, 40], "nut")]


def test_unnamed_values_get_a_question(tmp_path):
    save(lay_out(tmp_path, {"images/a.jpg": IMAGE}) / "masks/a.png", mask(1, 2))
    with pytest.raises(LabelError, match="mask_values=classes or --read mask_values=instances"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, mask_values="classes").counts_by_name() == {"1": 1, "2": 1}
    assert read_dataset(tmp_path, mask_values="instances").counts_by_name() == {"object": 2}


@pytest.mark.parametrize("names", [("mask", "no_mask"), ("circles", "squares")])
def test_classes_are_not_taken_for_masks(tmp_path, names):
    for seed, name in enumerate(names):
        save(tmp_path / name / "1.png", photograph(seed) if "mask" in name else mask(255, 0))
    assert read_dataset(tmp_path).classes == names


def test_cvats_voc_export_has_its_masks_beside_the_xml(tmp_path):
    box = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    files = {
        "Annotations/a.xml": f"<annotation><object><name>nut</name>{box}</object></annotation>"
    }
    files |= {"JPEGImages/a.jpg": IMAGE, "labelmap.txt": "background:0,0,0::\nnut:9,0,0::"}
    save(lay_out(tmp_path, files) / "SegmentationClass/a.png", mask((9, 0, 0), (9, 0, 0)))
    assert objects(read_dataset(tmp_path)) == [(BOX, "nut"), (OTHER_BOX, "nut")]


def test_penn_fudans_masks_alone_give_its_people(shared_data, tmp_path):
    for folder, ending in [("PNGImages", ".png"), ("PedMasks", "_mask.png")]:
        (tmp_path / folder).mkdir()
        for number in range(1, 6):
            name = f"FudanPed{number:05}{ending}"
            shutil.copy(shared_data / "pennfudan" / folder / name, tmp_path / folder)
    data = read_dataset(tmp_path, mask_values="instances")
    drawn = read_dataset(shared_data / "pennfudan")
    assert len(data) == 5
    for sample in data:
        np.testing.assert_array_equal(sample.truth.boxes, drawn.find(sample.name).truth.boxes)


def write_video(path, count):
    """Frame n is grey 40 n all over."""
    with av.open(str(path), "w") as video:
        stream = video.add_stream("mpeg4", rate=5)
        stream.codec_context.width, stream.codec_context.height = IMAGE
        for number in range(count):
            pixels = np.full((50, 100, 3), 40 * number, np.uint8)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())


def tracks(start, stop, frame, step=1):
    return (
        f"<annotations><meta><task><start_frame>{start}</start_frame><stop_frame>{stop}</stop_frame>"
        f'<frame_filter>step={step}</frame_filter></task></meta><track label="nut">'
        f'<box frame="{frame}" xtl="10" ytl="20" xbr="30" ybr="40"/></track></annotations>'
    )


@pytest.mark.parametrize(
    ("name", "text", "frames"),
    [
        ("annotations.xml", tracks(1, 5, frame=3, step=2), [1, 3, 5]),
        ("gt/gt.txt", "4,1,11,21,20,20,1,1,1", [0, 1, 2, 3]),
    ],
)
def test_tracks_beside_their_video(tmp_path, name, text, frames):
    write_video(lay_out(tmp_path, {name: text}) / "clip.mp4", 6)
    data = read_dataset(tmp_path)
    assert [round(sample.read().mean() / 40) for sample in data] == frames
    assert [s.truth.boxes.tolist() for s in data] == [[BOX] if n == 3 else [] for n in frames]
    assert ({video_of(sample) for sample in data}, data.unread_files) == ({"clip"}, ())


def test_frames_beyond_the_video_are_reported(tmp_path):
    rows = "1,1,11,21,20,20,1,1,1\n9,1,11,21,20,20,1,1,1"
    write_video(lay_out(tmp_path, {"gt.txt": rows}) / "clip.mp4", 2)
    assert kinds(read_dataset(tmp_path)) == ["missing picture"]


@pytest.mark.parametrize("first", [0, 1, 4501])
@pytest.mark.parametrize(
    ("name", "text"), [("a.xml", tracks(0, 10, frame=2)), ("gt/gt.txt", "3,1,11,21,20,20,1,1,1")]
)
def test_extracted_frames_are_taken_in_natural_order(tmp_path, name, text, first):
    files = {f"img1/f{first + n}.jpg": IMAGE for n in range(11)}
    data = read_dataset(lay_out(tmp_path, files | {name: text}))
    assert len(data) == 11
    assert [s.path.stem for s in data if len(s.truth)] == [f"f{first + 2}"]
