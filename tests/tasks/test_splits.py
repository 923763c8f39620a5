from pathlib import Path

import numpy as np
import pytest
from generated import ground
from PIL import Image, ImageDraw, ImageOps

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.groups import group_related
from boxwood.models.context import TrainContext
from boxwood.structures.detections import Annotations
from boxwood.tasks import TASKS
from boxwood.tasks.splits import SplitRequest


def save_dataset(folder, images, label=lambda name: 0):
    samples = []
    for name, image in images.items():
        image.save(path := folder / f"{name}.png")
        samples.append(Sample(name, path, *image.size, Annotations.of([(1, 1, 9, 9)], label(name))))
    return Dataset(folder, "made", ("a", "b"), tuple(samples))


def video_frames(rng, name, count):
    """Frames of a fixed camera that a dot passes."""
    still, frames = ground(rng), {}
    for number in range(count):
        frame = frames[f"{name}{number}"] = still.copy()
        ImageDraw.Draw(frame).ellipse((3 * number, 40, 3 * number + 5, 45), "red")
    return frames


def split(data, val=None, seed=0):
    return TASKS["detect"].split(SplitRequest(data, val=val), TrainContext(seed))


def names(part):
    return [sample.name for sample in part]


@pytest.mark.parametrize("seed", range(3))
def test_near_duplicates_stay_in_one_split(tmp_path, seed):
    rng = np.random.default_rng(0)
    images = {}
    for number in range(20):
        images[f"{number}-one"] = image = ground(rng)
        images[f"{number}-other"] = ImageOps.mirror(image).resize((200, 120))
    parts = split(save_dataset(tmp_path, images), seed=seed)
    train, val = ({name.split("-")[0] for name in names(p)} for p in (parts.train, parts.val))
    assert (len(train), len(val), parts.notes) == (17, 3, ())


@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        (f"cat_jpg.rf.{'a' * 32}", f"cat_jpg.rf.{'b' * 32}", True),
        (f"cat_jpg.rf.{'a' * 32}", f"dog_jpg.rf.{'b' * 32}", False),
        ("IMG_7", "IMG_7_aug_2", True),
        ("IMG_7", "IMG_8", False),
        ("IMG_7_MOV-0", "IMG_7_MOV-5", True),
        ("IMG_7_MOV-0", "IMG_8_MOV-0", False),
        ("one/img1/000001", "one/img1/000900", True),
        ("one/img1/000001", "two/img1/000001", False),
    ],
)
def test_file_names_group_images_that_look_different(first, second, together):
    samples = tuple(
        Sample(name, Path(f"{name}.jpg"), 9, 9, Annotations.of()) for name in (first, second)
    )
    hashes = np.random.default_rng(0).integers(0, 256, (2, 32), np.uint8)
    one, other = group_related(Dataset(Path(), "made", (), samples), hashes)
    assert (one == other) == together


def test_frames_of_one_file_stay_together():
    videos = ["a.seq", "b.seq", "a.seq"]
    samples = [
        Sample(str(n), Path(v), 9, 9, Annotations.of(), frame=n) for n, v in enumerate(videos)
    ]
    hashes = np.random.default_rng(0).integers(0, 256, (3, 32), np.uint8)
    assert group_related(Dataset(Path(), "made", (), tuple(samples)), hashes).tolist() == [0, 1, 0]


def test_a_single_video_is_validated_on_its_end_after_a_gap(tmp_path):
    frames = video_frames(np.random.default_rng(0), "f", 40)
    parts = split(save_dataset(tmp_path, dict(sorted(frames.items()))))
    assert set(names(parts.val)) == {f"f{number}" for number in range(34, 40)}
    assert set(names(parts.train)) == {f"f{number}" for number in range(32)}
    assert len(parts.train_hashes) == 32
    assert "late part of it (6 images, after a gap of 2)" in parts.notes[0]


def test_a_video_for_each_class_validates_both(tmp_path):
    rng = np.random.default_rng(0)
    frames = video_frames(rng, "a", 20) | video_frames(rng, "b", 20)
    data = save_dataset(tmp_path, frames, label=lambda name: "ab".index(name[0]))
    assert split(data).val.object_counts().tolist() == [3, 3]


def test_overlap_in_a_given_split_is_noted(tmp_path):
    rng = np.random.default_rng(0)
    images = {name: ground(rng) for name in "abcd"}
    images["e"] = images["a"].transpose(Image.Transpose.ROTATE_90)
    data = save_dataset(tmp_path, images)
    parts = split(data, val=data.subset(data.samples[3:]))
    assert "near-duplicates of 1 of the 2 validation images" in parts.notes[0]
