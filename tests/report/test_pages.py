import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from chromium import body_as_json
from generated import ground
from PIL import Image

import boxwood
from boxwood.data.dataset import Sample
from boxwood.data.formats.caltech.subsets import CaltechDataset
from boxwood.errors import OutputError
from boxwood.report import gallery, thumbnails
from boxwood.structures.detections import Annotations

NAMES = ["<script>alert(1)</script>", "=1+1", "_x", "$a$", "猫", '"><img src=x>']


@pytest.fixture
def labelled(tmp_path):
    """In each of six images one class is found, the next missed, and a box is on nothing."""
    rng, folder = np.random.default_rng(0), tmp_path / "data"
    folder.mkdir()
    for n in range(6):
        ground(rng).save(folder / f"{n}.png")
    boxes = [(n, label % 6, x) for n in range(6) for label, x in ((n, 10), (n + 1, 60))]
    labels = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": 160, "height": 96} for n in range(6)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)],
        "annotations": [
            {"id": k, "image_id": n, "category_id": label, "bbox": [x, 10, 30, 40]}
            for k, (n, label, x) in enumerate(boxes)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(labels))
    found = [
        {"image_id": n, "category_id": n, "bbox": [x, 10, 30, 40], "score": score}
        for n in range(6)
        for x, score in ((110, 0.9), (10, 0.75), (120, 0.2))
    ]
    (tmp_path / "found.json").write_text(json.dumps(found))
    return folder


def text_of(path):
    body = re.sub(r"(?s)<(style|script)\b.*?</\1>", "", Path(path).read_text("utf-8"))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def in_browser(page, script):
    """What a function body returns when it is run in the loaded page."""
    driven = page.with_name("driven.html")
    probe = f"document.body.textContent = JSON.stringify((() => {{ {script} }})())"
    driven.write_text(f"{page.read_text('utf-8')}<script>{probe}</script>", "utf-8")
    return body_as_json(driven.as_uri(), page.parent / "profile")


def test_filters_legend_and_sorting_work_in_a_browser(labelled, tmp_path):
    boxwood.evaluate(tmp_path / "found.json", labelled, report=tmp_path / "r.html")
    seen = in_browser(
        tmp_path / "r.html",
        """
        const texts = (selector) =>
          all(document, selector).filter((e) => e.checkVisibility()).map((e) => e.textContent);
        const choose = (name, text) => {
          const menu = document.querySelector(`[data-filter=${name}]`);
          menu.value = [...menu.options].find((option) => option.text === text).value;
          menu.dispatchEvent(new Event("change"));
          return texts(".card .tag, .card .file");
        };
        const seen = { cards: texts(".card").length, legend: texts(".legend button") };
        seen.cat = choose("class", "猫");
        seen.missedCat = choose("kind", "missed");
        seen.missed = choose("class", "all").length / 2;
        seen.duplicates = [choose("kind", "duplicate"), texts("output")];
        document.querySelector("[data-series='2']").click();
        seen.picked = all(document, ".picked").map((e) => e.id).sort();
        const heading = document.querySelector("#classes th");
        heading.click();
        seen.up = texts("#classes tbody th");
        heading.click();
        seen.down = texts("#classes tbody th");
        return seen;
        """,
    )
    assert seen.pop("up") == seen.pop("down")[::-1] != NAMES
    assert seen == {
        "cards": 12,
        "legend": NAMES,
        "cat": ["missed", "3.png", "background", "4.png"],
        "missedCat": ["missed", "3.png"],
        "missed": 6,
        "duplicates": [[], ["None to show"]],
        "picked": ["dot-series-miss-2", "dot-series-pr-2", "series-miss-2", "series-pr-2"],
    }


@pytest.mark.parametrize("command", ["eval data --predictions found.json", "check data"])
def test_names_stay_text_and_nothing_is_fetched(run, labelled, command):
    run(*command.split(), "--report", "r.html")
    page = Path("r.html").read_text("utf-8")
    assert all(name in text_of("r.html") for name in NAMES)
    assert page.count("<script") == 1
    assert "<img" not in page
    assert set(re.findall(r'(?:href="|src="|url\()(#|\w+)', page)) == {"#", "data"}


def test_predictions_get_the_best_thresholds_and_the_page_says_so(run, labelled):
    scores = run("eval", "data", "--predictions", "found.json", "--report", "r.html", "--json")
    text = text_of("r.html")
    assert f"mAP50 {json.loads(scores.stdout)['ap50']:.3f} 95% interval" in text
    assert "best F1 on these same images" in text
    assert "猫 2 0.252 0.252 0.252 0.750 0.500 0.500 0.33 +0.00" in text


@pytest.mark.parametrize("protocol", ["voc07", "caltech"])
def test_a_model_keeps_its_own_thresholds(model, shapes, tmp_path, protocol):
    boxwood.evaluate(model, shapes, protocol=protocol, iou=0.4, report=tmp_path / "r.html")
    text = text_of(tmp_path / "r.html")
    assert "Thresholds are the model's own" in text
    assert all(f" {threshold:.3f} " in text for threshold in model.thresholds.values())


def test_the_interval_follows_a_caltech_subsets_reshaping(labelled, tmp_path):
    plain = boxwood.read_dataset(labelled)
    data = CaltechDataset(
        plain.root, plain.format, plain.classes, plain.samples, heights=(20, np.inf)
    )
    # Far too wide to be hits as they are, and exact once both sides have a pedestrian's shape.
    wider = np.array([-40, 0, 40, 0])
    found = {
        s.name: boxwood.Detections(s.truth.boxes + wider, [1, 1], s.truth.labels) for s in data
    }
    boxwood.evaluate(found, data, protocol="caltech", report=tmp_path / "r.html")
    assert "miss rate 0.000 95% interval 0.000 to 0.000" in text_of(tmp_path / "r.html")


def test_a_small_gallery_still_spans_the_classes(labelled, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_CARDS", 6)
    boxwood.evaluate({}, labelled, report=tmp_path / "r.html")
    shown = re.findall(r'data-class="(\d)', (tmp_path / "r.html").read_text("utf-8"))
    assert sorted(shown) == list("012345")


def test_predictions_are_reported_without_the_images(run, labelled):
    for image in labelled.glob("*.png"):
        image.unlink()
    run("eval", "data/labels.json", "--predictions", "found.json", "--report", "r.html")
    assert "The images could not be opened" in text_of("r.html")


def test_images_with_nothing_to_find_give_a_page(labelled, tmp_path):
    data = boxwood.read_dataset(labelled).with_classes(["ghost"])
    found = {"0.png": boxwood.Detections([[-50, 5, 900, 5]], [-3], [0])}
    boxwood.evaluate(found, data, report=tmp_path / "r.html")
    assert "Background 1 " in text_of(tmp_path / "r.html")


@pytest.mark.parametrize(
    "line",
    [
        "eval data --predictions found.json --report found.json",
        "eval data --predictions found.json --report data/labels.json",
        "eval data --predictions found.json --split list.html --report list.html",
        "eval data --model model.html --report model.html",
        "check data --report data/0.png",
    ],
)
def test_a_report_never_overwrites_an_input(run, labelled, model_file, line):
    Path("list.html").write_text("0.png")
    shutil.copy(model_file, "model.html")
    target = Path(line.split()[-1])
    before = target.read_bytes()
    assert "would overwrite an input" in run(*line.split(), status=1).stderr
    assert target.read_bytes() == before


def test_a_report_is_a_file_named_as_a_page(run, labelled):
    assert "ends in .html" in run("check", "data", "--report", "r.pdf", status=2).stderr
    with pytest.raises(OutputError, match="is a folder"):
        boxwood.evaluate({}, labelled, report=labelled)


def test_check_shows_problems_by_line_and_near_duplicates(run, shapes):
    shutil.copytree(shapes, "data")
    shutil.copy("data/images/train/3.png", "data/images/test/1.png")
    with Path("data/labels/val/2.txt").open("a") as labels:
        labels.write("0 0.5 0.5 0 0\n")
    run("check", "data", "--report", "r.html")
    text = text_of("r.html")
    assert f"{Path('labels/val/2.txt')} line 3" in text
    assert "train images/train/3.png test images/test/1.png" in text
    assert "disc 24 " in text


def test_a_twelve_bit_image_is_shown_at_its_own_depth(tmp_path):
    Image.fromarray(np.full((8, 8), 4095, np.uint16)).save(tmp_path / "deep.png")
    assert (
        thumbnails.pixels(Sample("deep.png", tmp_path / "deep.png", 8, 8, Annotations.of())).min()
        == 255
    )


def test_check_takes_class_folders(run):
    rng = np.random.default_rng(0)
    for name, count in (("_x", 3), ("猫", 2)):
        Path("data", name).mkdir(parents=True)
        for n in range(count):
            ground(rng).save(f"data/{name}/{n}.png")
    run("check", "data", "--report", "r.html")
    assert "_x 3 猫 2 Images 5" in text_of("r.html")
    assert Path("r.html").read_text("utf-8").count("<image ") == 5
