import io
import json
import logging
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from generated import write_portraits, write_shapes
from PIL import Image
from videos import write_scenes

import boxwood
from boxwood.data.project.database import FILE_NAME
from boxwood.data.project.records import Box, BoxKind, Edit, Origin
from boxwood.errors import (
    ConflictError,
    DataError,
    LabelError,
    OutputError,
    PictureError,
    UsageError,
)
from boxwood.io.images import read_image
from boxwood.labelling import previews
from boxwood.labelling.previews import PreviewSize
from boxwood.labelling.project import open_project

CORNERS = (2.0, 4.0, 20.0, 30.0)


def noise(seed=0, width=60, height=40):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for n in range(4):
        Image.fromarray(noise(n)).save(tmp_path / "photos" / f"{n}.png")
    return tmp_path / "photos"


@pytest.fixture
def project(photos):
    with open_project(photos) as opened:
        opened.store.add_class("coin")
        yield opened


def finish(project, image_id, class_id=1):
    revision = project.image(image_id).revision
    return project.save(image_id, Edit(revision, (Box(CORNERS, class_id),), done=True))


def labels_of(data):
    """Everything that a data set says, in a form that can be compared."""

    def row(sample):
        truth = sample.truth
        columns = truth.boxes, truth.labels, truth.flags, truth.track_ids
        areas = None if truth.areas is None or not len(truth) else truth.areas.tolist()
        outlines = [
            one and (getattr(one, "rings", 0) or one.runs.tolist()) for one in truth.outlines or ()
        ]
        lists = [column.tolist() for column in columns]
        return sample.name, sample.label, sample.source_id, sample.is_crop, lists, areas, outlines

    splits = {split: sorted(s.name for s in samples) for split, samples in data.splits.items()}
    return data.task, data.classes, dict(data.class_ids), splits, [row(sample) for sample in data]


def write_coco(photos):
    runs = [85, 10, 30, 10, 2265]
    annotations = [
        {
            "bbox": [2, 4, 18, 26],
            "segmentation": [[2, 4, 20, 4, 20, 30]],
            "area": 234,
            "track_id": 7,
        },
        {"bbox": [2, 5, 2, 10], "segmentation": {"size": [40, 60], "counts": runs}, "iscrowd": 1},
    ]
    document = {
        "images": [
            {"id": 50 + n, "file_name": f"{n}.png", "width": 60, "height": 40} for n in (0, 1)
        ],
        "categories": [{"id": 9, "name": "coin"}, {"id": 12, "name": "unused"}],
        "annotations": [
            {"id": n, "image_id": 50, "category_id": 9, **one} for n, one in enumerate(annotations)
        ],
    }
    (photos / "labels.json").write_text(json.dumps(document))
    return photos


def write_crops(photos):
    for name in "pos", "neg":
        shutil.copytree(photos, photos.parent / "crops" / name)
    return photos.parent / "crops"


def write_mot(photos):
    sequence = photos.parent / "sequence"
    (sequence / "gt").mkdir(parents=True)
    (sequence / "img1").mkdir()
    for n in (1, 2):
        shutil.copy(photos / f"{n}.png", sequence / "img1" / f"{n:06}.png")
    (sequence / "gt" / "gt.txt").write_text("1,5,3,3,10,20,1,1,1\n2,5,4,3,10,20,1,1,1\n")
    assert boxwood.read_dataset(sequence).has_tracks
    return sequence


@pytest.mark.parametrize(
    "write",
    [
        write_coco,
        write_mot,
        write_crops,
        lambda photos: write_shapes(photos.parent / "yolo", polygons=True, train=3, val=2),
        lambda photos: write_portraits(photos.parent / "parts", target=2, stripes=2),
    ],
)
def test_imported_labels_are_read_back_unchanged(photos, write):
    source = write(photos)
    before = contents(source)
    with open_project(source) as project:
        folder = project.store.folder
    assert labels_of(boxwood.read_dataset(folder)) == labels_of(boxwood.read_dataset(source))
    assert contents(source) == before


def test_a_zip_is_copied_into_the_project(photos):
    archive = shutil.make_archive(str(photos.parent / "export"), "zip", write_coco(photos))
    for _ in range(2):
        with open_project(archive) as project:
            assert [project.store.count(state) for state in ("imported", "todo")] == [2, 2]
            assert all(
                Path(file[2]).is_relative_to(project.store.folder) for file in project.store.files()
            )
            assert np.array_equal(project.read(project.store.id_of("3.png")), noise(3))


def test_a_video_gives_its_varied_frames_once(tmp_path):
    write_scenes(tmp_path / "clip.mp4", 4, each=5)
    for _ in range(2):
        with open_project(tmp_path / "clip.mp4") as project:
            frames = [int(image.name[-10:-4]) for image in project.store.images()]
            assert sorted(frame // 5 for frame in frames) == [0, 1, 2, 3]


def test_masks_are_not_taken_for_images_to_label(photos):
    source = photos.parent / "masked"
    shutil.copytree(photos, source / "images")
    (source / "masks").mkdir()
    for n in range(4):
        mask = np.zeros((40, 60), np.uint8)
        mask[5:20, 5:20] = 255
        Image.fromarray(mask).save(source / "masks" / f"{n}.png")
    for _ in range(2):
        with open_project(source) as project:
            assert project.store.count() == project.store.count("imported") == 4


def test_only_finished_images_are_truth(project):
    proposal = Box(CORNERS, 1, score=0.9)
    for image_id in (1, 2, 3):
        assert project.store.propose(image_id, [proposal])
    seen = project.image(1).boxes
    project.save(2, Edit(0, seen))
    region = Box((0, 0, 9, 9), None, BoxKind.REGION)
    done = project.save(3, Edit(0, (*seen, region), done=True))
    project.save(4, Edit(0, done=True))

    assert [box.origin for box in (*seen, *done.boxes)] == ["proposed", "accepted", "drawn"]
    data = boxwood.read_dataset(project.store.folder)
    assert {one.name: one.truth.flags.tolist() for one in data} == {"2.png": [0, 2], "3.png": []}
    assert [problem.kind for problem in data.problems] == ["unfinished image"]
    assert [image.id for image in project.store.images("empty")] == [4]
    assert project.store.classes()[0].count == 1


def test_proposals_neither_conflict_with_edits_nor_replace_them(project):
    revision = project.image(1).revision
    project.store.propose(1, [Box((0, 0, 5, 5), 1)])
    saved = project.save(1, Edit(revision, (Box(CORNERS, 1),)))
    assert not project.store.propose(1, [Box((0, 0, 5, 5), 1)])
    assert project.image(1) == saved
    assert [(box.box, box.origin) for box in saved.boxes] == [(CORNERS, Origin.DRAWN)]


def test_merging_classes_relabels_the_edits_of_open_tabs_too(project):
    penny = project.store.add_class("penny")
    finish(project, 1)
    stale = finish(project, 2, penny)
    with pytest.raises(UsageError, match="has labels"):
        project.store.delete_class(penny)
    version = project.store.labels_version
    project.store.merge_class(penny, 1)
    assert project.store.labels_version != version
    project.store.rename_class(1, "Coin")
    assert boxwood.read_dataset(project.store.folder).counts_by_name() == {"Coin": 2}
    assert project.store.count(class_id=1) == 2
    assert project.save(2, Edit(stale.revision, stale.boxes)).boxes == (Box(CORNERS, 1),)
    with pytest.raises(ConflictError):
        project.save(2, Edit(stale.revision))


def test_an_image_says_nothing_of_a_class_that_was_added_after_it(project, tmp_path):
    finish(project, 1)
    key = project.store.add_class("key")
    assert [len(one.truth) for one in boxwood.read_dataset(project.store.folder)] == [1]
    finish(project, 2, key)
    project.save(3, Edit(project.image(3).revision, done=True, finished_for=1))  # from an old tab
    data = boxwood.read_dataset(project.store.folder)
    assert [one.truth.flags.tolist() for one in data] == [[0, 2], [0], [2]]
    assert (data.samples[2].truth.boxes.tolist(), data.samples[2].labels) == ([[0, 0, 60, 40]], [1])
    assert {image.id for image in project.next_images(count=4)} == {1, 3, 4}
    boxwood.convert(project.store.folder, tmp_path / "yolo", to="yolo")
    assert [one.path.name for one in boxwood.read_dataset(tmp_path / "yolo")] == ["1.png"]


def test_an_edit_is_saved_once_and_its_author_builds_on_it_without_an_answer(project):
    project.image(1)
    first = Edit(0, (Box(CORNERS, 1),), author="a", sequence=1)
    project.save(1, first)
    second = project.save(1, Edit(0, author="a", sequence=2))
    assert project.save(1, first) == second
    project.save(1, Edit(second.revision, first.boxes, author="b", sequence=1))
    with pytest.raises(ConflictError):
        project.save(1, Edit(0, author="a", sequence=3))


def test_whole_image_classes(project):
    project.store.set_task("classify")
    project.store.propose(2, class_id=1, score=0.7)
    revision = project.image(1).revision
    with pytest.raises(UsageError, match="needs a class"):
        project.save(1, Edit(revision, done=True))
    project.save(1, Edit(revision, class_id=1, done=True))
    data = boxwood.read_dataset(project.store.folder)
    assert (data.task, [(one.name, one.label) for one in data]) == ("classify", [("0.png", 0)])
    with pytest.raises(UsageError, match="has labels"):
        project.store.set_task("detect")


def test_outlines_follow_their_boxes(photos):
    with open_project(write_coco(photos)) as project:
        polygon, mask = project.image(1).boxes
        moved = (
            Box((12, 4, 48, 30), 1, outline=polygon.outline, area=polygon.area),
            Box((12, 15, 14, 25), 1, outline=mask.outline),
        )
        project.save(1, Edit(0, moved))
        truth = boxwood.read_dataset(project.store.folder).samples[0].truth
    assert truth.outlines[0].rings == ((12, 4, 48, 4, 48, 30),)
    expected = np.zeros((40, 60), bool)
    expected[15:25, 12:14] = True
    assert np.array_equal(np.asarray(truth.outlines[1]), expected)
    assert truth.areas is None


def test_a_set_stays_model_labelled_until_every_image_is_finished(photos):
    (write_coco(photos) / "MODEL-LABELLED.md").write_text("By a teacher.")
    with open_project(photos) as project:
        folder = project.store.folder
        finish(project, 1)
        assert boxwood.read_dataset(folder).caveats
        boxwood.convert(folder, photos.parent / "exported", to="coco")
        assert boxwood.read_dataset(photos.parent / "exported").caveats
        finish(project, 2)
        assert not boxwood.read_dataset(folder).caveats


def test_a_new_image_joins_the_training_split(tmp_path):
    source = write_shapes(tmp_path / "yolo", train=2, val=1)
    open_project(source).close()
    Image.fromarray(noise()).save(source / "images" / "new.png")
    with open_project(source) as project:
        finish(project, project.store.id_of("images/new.png"))
        assert len(boxwood.read_dataset(project.store.folder).split("train")) == 3


def test_images_that_come_go_or_break_are_marked(project, photos):
    finish(project, 1)
    finish(project, 2)
    finish(project, 3)
    (photos / "0.png").rename(photos.parent / "away.png")
    Image.fromarray(noise(width=30)).save(photos / "1.png")
    (photos / "3.png").write_bytes((photos / "3.png").read_bytes()[:200])
    Image.fromarray(noise()).save(photos / "4.png")
    project.rescan()

    assert "removed" in project.image(1).problem
    assert "labelled at 60 x 40" in project.image(2).problem
    with pytest.raises(PictureError, match="truncated"):
        project.preview(4, PreviewSize.VIEW)
    assert [image.name for image in project.next_images(count=5)] == ["4.png"]
    data = boxwood.read_dataset(project.store.folder)
    assert ([one.name for one in data], len(data.problems)) == (["2.png"], 2)
    assert project.store.classes()[0].count == 1

    (photos.parent / "away.png").rename(photos / "0.png")
    project.rescan()
    assert project.store.images("done")[0].boxes[0].box == CORNERS
    assert project.store.counts()["problem"] == 2


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="others refuse such names")
def test_names_need_not_be_text(photos):
    folder = photos.rename(photos.with_name(os.fsdecode(b"caf\xe9 100%")))
    (folder / "0.png").rename(folder / os.fsdecode(b"\xe9.png"))
    for _ in range(2):
        with open_project(folder) as project:
            assert project.describe()["counts"]["all"] == 4
            assert np.array_equal(project.read(project.store.id_of("\\xe9.png")), noise(0))


def decoded(project, name, size):
    encoded, _ = project.preview(project.store.id_of(name), size)
    return np.asarray(Image.open(io.BytesIO(encoded)))


def test_previews_have_the_pixels_that_boxwood_reads(photos):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise()).save(photos / "turned.png", exif=exif)
    Image.fromarray(noise()).save(photos / "scan.tif")
    twelve_bits = np.linspace(0, 4095, 2400).astype(np.uint16).reshape(40, 60)
    Image.fromarray(twelve_bits).save(photos / "deep.png")
    shutil.copy(Path(__file__).parents[1] / "io" / "quadrants_turned.heic", photos / "phone.heic")
    large = Image.new("RGB", (4000, 3000))
    large.paste("white", (0, 0, 2000, 1500))
    large.save(photos / "large.jpg", exif=exif)
    with open_project(photos) as project:
        for size in PreviewSize.VIEW, PreviewSize.FULL:
            assert np.array_equal(decoded(project, "turned.png", size), np.rot90(noise(), -1))
            assert np.array_equal(decoded(project, "scan.tif", size), noise())
            grey = decoded(project, "deep.png", size)[..., 0]
            assert np.array_equal(grey, (twelve_bits / 4095 * 255).round())
        phone = decoded(project, "phone.heic", PreviewSize.VIEW)
        assert np.array_equal(phone, read_image(photos / "phone.heic"))
        view = decoded(project, "large.jpg", PreviewSize.VIEW)
        assert (view.shape, view[0, -1, 0], view[0, 0, 0]) == ((2000, 1500, 3), 255, 0)
        assert max(decoded(project, "large.jpg", PreviewSize.THUMBNAIL).shape) <= 320
        image = project.image(project.store.id_of("large.jpg"))
        assert (image.width, image.height) == (3000, 4000)


def test_the_preview_cache_is_capped_and_notices_a_changed_file(photos):
    cache = previews.Previews(cache_bytes=40_000)
    seen = set()
    for n in range(10):
        Image.fromarray(noise(n)).save(photos / "0.png")
        os.utime(photos / "0.png", (n, n))
        seen.add(cache.get(photos / "0.png", PreviewSize.VIEW))
    assert len(seen) == 10
    assert 0 < cache._cache.currsize <= 40_000


def test_the_original_folder_names_its_project(project, photos, caplog):
    with pytest.raises(DataError, match="no finished image"):
        boxwood.read_dataset(project.store.folder)
    finish(project, 1)
    with pytest.raises(LabelError, match=r"Give its studio project, .*photos-studio"):
        boxwood.read_dataset(photos)
    with caplog.at_level(logging.WARNING):
        assert len(boxwood.read_dataset(write_coco(photos))) == 2
    assert "photos-studio" in caplog.text


def test_a_project_inside_a_data_set_is_no_part_of_it(tmp_path):
    parts = write_portraits(tmp_path / "parts", target=2, stripes=2)
    before = labels_of(boxwood.read_dataset(parts))
    write_scenes(tmp_path / "clip.mp4", 2)
    open_project(tmp_path / "clip.mp4", out=parts / "work").close()
    assert labels_of(boxwood.read_dataset(parts)) == before


def test_a_project_moves_with_its_data(photos, tmp_path):
    with open_project(photos) as project:
        project.store.add_class("coin")
        finish(project, 1)
    (tmp_path / "moved").mkdir()
    for name in "photos", "photos-studio":
        (tmp_path / name).rename(tmp_path / "moved" / name)
    with open_project(tmp_path / "moved" / "photos") as project:
        assert project.store.counts()["done"] == 1


def test_a_project_finds_its_renamed_data_but_takes_no_other(project, photos, tmp_path):
    finish(project, 1)
    renamed = photos.rename(tmp_path / "renamed")
    other = write_portraits(tmp_path / "other", target=2)
    with pytest.raises(OutputError, match="is the project of"):
        open_project(other, out=project.store.folder)
    open_project(renamed, out=project.store.folder).close()
    assert project.store.counts()["all"] == 4
    assert [one.path for one in boxwood.read_dataset(project.store.folder)] == [renamed / "0.png"]


def test_other_folders_are_left_alone(photos, tmp_path):
    (tmp_path / "photos-studio").mkdir()
    (tmp_path / "photos-studio" / "notes.txt").write_text("mine")
    for _ in range(2):
        with open_project(photos) as project:
            assert project.store.folder.name == "photos-studio-2"
    with pytest.raises(OutputError, match="holds other files"):
        open_project(photos, out=tmp_path / "photos-studio")
    with pytest.raises(OutputError, match="is the project of"):
        open_project(photos / "0.png", out=tmp_path / "photos-studio-2")


def test_read_only_data_gets_a_project_in_the_home_folder(photos, tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    monkeypatch.setattr(os, "access", lambda path, _: Path(path) != tmp_path)  # root ignores modes
    for _ in range(2):
        with open_project(photos) as project:
            assert [project.store.folder] == list((tmp_path / "home" / "boxwood-studio").iterdir())


def test_a_failed_import_says_why_and_leaves_nothing(photos, tmp_path):
    (tmp_path / "clip.mp4").write_text("not a video")
    with pytest.raises(DataError, match="no image or frame"):
        open_project(tmp_path / "clip.mp4")
    labels = write_coco(photos) / "labels.json"
    labels.write_text(labels.read_text()[:-20])
    with pytest.raises(LabelError, match="--no-labels"):
        open_project(photos)
    assert not list(tmp_path.glob("*-studio"))
    with open_project(photos, labels=False) as project:
        assert project.store.count("todo") == 4


def test_a_newer_or_damaged_project_is_refused_and_left_as_it_is(photos):
    with open_project(photos) as project:
        file = project.store.folder / FILE_NAME
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 99")
    for words in "version 99.*Upgrade", "cannot be read":
        before = file.read_bytes()
        for read in (lambda: open_project(photos)), (lambda: boxwood.read_dataset(file)):
            with pytest.raises(LabelError, match=words):
                read()
        assert file.read_bytes() == before
        file.write_bytes(b"damaged" * 1000)
