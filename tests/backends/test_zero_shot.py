"""Zero-shot detectors. The oracle is the transformers library's own post-processing."""

import csv
import json
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
from skimage import data
from videos import write_scenes

import boxwood
from boxwood.errors import ModelError, UsageError
from boxwood.io.pixels import resize

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from random_zero_shot import save_zero_shot  # noqa: E402

pytestmark = pytest.mark.torch

FIND = "disc,bar=long bar"
PHOTO = resize(data.coffee(), (64, 48))


@pytest.fixture(scope="module")
def owl(tmp_path_factory):
    return save_zero_shot(tmp_path_factory.mktemp("owl"))


def best_of_transformers(folder, text):
    """The best box, clipped to the image, and its score."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    with torch.no_grad():
        outputs = network(**processor(images=PHOTO.copy(), text=[text], return_tensors="pt"))
    (found,) = processor.post_process_grounded_object_detection(
        outputs, threshold=0, target_sizes=[PHOTO.shape[:2]]
    )
    boxes = found["boxes"].numpy().clip(0, (64, 48, 64, 48))
    scores = found["scores"].numpy() * (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return boxes[scores.argmax()], scores.max()


@pytest.mark.parametrize(
    ("kind", "precision"), [("OwlViT", "float32"), ("OwlViT", "int8"), ("Owlv2", "float32")]
)
def test_towers_agree_with_transformers(tmp_path, kind, precision):
    folder = save_zero_shot(tmp_path, kind)
    detector = boxwood.load(folder, find=FIND, device="cpu", precision=precision)
    assert type(detector.backend).__name__ == "ZeroShotBackend"
    assert detector.classes == ("disc", "bar")
    box, score = best_of_transformers(folder, ["a photo of a disc", "a photo of a long bar"])
    found = detector.detect(PHOTO, threshold=0)
    nearest = np.abs(found.boxes - box).max(axis=1).argmin()
    assert found.boxes[nearest] == pytest.approx(box, abs=1)
    assert found.scores[nearest] == pytest.approx(score, abs=0.01)


@pytest.mark.parametrize("kind", ["OmDetTurbo", "GroundingDino", "MMGroundingDino"])
def test_other_families_run_on_pytorch(tmp_path, kind):
    folder = save_zero_shot(tmp_path, kind)
    found = boxwood.load(folder, find=FIND, device="cpu").detect(PHOTO, threshold=0)
    box, score = best_of_transformers(folder, ["disc", "long bar"])
    assert np.abs(found.boxes - box).max(axis=1).min() < 0.01
    assert 0 < found.scores[0] <= score + 1e-5  # theirs counts the full stops' tokens too


def test_other_names_need_no_pytorch_once_it_is_converted(owl):
    boxwood.load(owl, find="disc", device="cpu")
    program = (
        f"import sys, boxwood; boxwood.load({str(owl)!r}, find='bar', device='cpu');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_command_finds_by_name(owl, shapes, run, tmp_path):
    model = "--model", owl, "--device", "cpu"
    odd = '<b>&"x"=disc,../up=bar'
    run("detect", shapes, "--find", odd, *model, "--out", "found.csv", "--crop", "crops")
    with (tmp_path / "found.csv").open(encoding="utf-8-sig") as file:
        names = {row["class"] for row in csv.DictReader(file)}
    assert names
    assert names <= {'<b>&"x"', "../up"}
    assert not (tmp_path / "up").exists()

    run("label", shapes, "--find", odd, *model, "--most", 3, "--out", "labels")
    assert set(boxwood.read_dataset(tmp_path / "labels").classes) <= names

    scores = json.loads(run("eval", shapes, "--find", "coin,rod", *model, "--json").stdout)
    assert list(scores["classes"]) == list(boxwood.read_dataset(shapes).classes)

    write_scenes(tmp_path / "clip.mp4", 2, each=3)
    totals = json.loads(run("track", "clip.mp4", "--find", FIND, *model, "--json").stdout)
    assert totals["frames"] == 6


def test_wrong_requests_name_their_remedy(owl, model_file, tmp_path):
    with pytest.raises(UsageError, match="Give the names with --find"):
        boxwood.load(owl, device="cpu")
    with pytest.raises(UsageError, match="has classes of its own"):
        boxwood.load(model_file, find="disc")
    with pytest.raises(UsageError, match="few English words"):
        boxwood.load(owl, find="x" * 40, device="cpu")
    detector = boxwood.load(owl, find="disc", device="cpu")
    with pytest.raises(UsageError, match="loaded already"):
        boxwood.detect(tmp_path, detector, find="bar")
    with pytest.raises(UsageError, match="train --find"):
        detector.save(tmp_path / "model.boxwood")


def test_a_download_that_broke_off_is_continued(owl, tmp_path, monkeypatch):
    snapshot = shutil.copytree(owl, tmp_path / "commit", ignore=lambda *_: ["tokenizer.json"])
    is_online = False

    def download(name, allow_patterns, local_files_only=False):
        if not local_files_only:
            if not is_online:
                raise ConnectionError
            shutil.copy(owl / "tokenizer.json", snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setenv("BOXWOOD_CACHE", str(tmp_path / "cache"))
    with pytest.raises(ModelError, match=r"cannot be downloaded.*run this again"):
        boxwood.load(find="disc", device="cpu")
    assert not list(tmp_path.glob("cache/converted/*"))
    is_online = True
    assert boxwood.load(find="disc", device="cpu").classes == ("disc",)


def test_the_default_model_finds_the_cup_and_the_cat():
    try:
        model = boxwood.load(find="cat,cup", threads=1)
    except ModelError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    assert set(model.detect(data.coffee()).names) == {"cup"}
    assert set(model.detect(data.chelsea()[:, 100:350]).names) == {"cat"}
