import json
import shutil

import numpy as np
import pytest
from labelled import IMAGE, lay_out
from tracked import generate_rows, trackeval_scores, write_rows

import boxwood

GT = "1,5,11,11,20,20,1,1,1\n2,5,13,11,20,20,1,1,1\n2,0,51,21,10,20,1,1,1\n4,5,17,11,20,20,1,1,1\n"
CSV_HEADER = "file_name,class,score,x0,y0,x1,y1,frame,time,track\n"
CVAT = """<annotations><version>1.1</version>
<meta><task><start_frame>0</start_frame><stop_frame>3</stop_frame></task></meta>
<track id="5" label="person">
  <box frame="0" outside="0" xtl="10" ytl="10" xbr="30" ybr="30"/>
  <box frame="1" outside="0" xtl="12" ytl="10" xbr="32" ybr="30"/>
  <box frame="2" outside="1" xtl="12" ytl="10" xbr="32" ybr="30"/>
  <box frame="3" outside="0" xtl="16" ytl="10" xbr="36" ybr="30"/>
</track>
<track id="0" label="person"><polygon frame="1" points="50,20;60,20;60,40"/></track>
</annotations>"""


def assert_equal(scores, expected):
    assert {name: getattr(scores, name) for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("benchmark", ["MOT15", "MOT17", "MOT20"])
@pytest.mark.parametrize("seed", range(20))
def test_generated_sequences_score_as_in_trackeval(tmp_path, benchmark, seed):
    lengths = {f"{benchmark}-0{number}": 40 for number in range(1 + seed % 3)}
    classes = (1,) if benchmark == "MOT15" else (1, 1, 1, 1, 1, 1, 2, 3, 6, 7, 8, 12, 13)
    for number, name in enumerate(lengths):
        grid = 10 if seed % 2 else None
        truth, predicted = generate_rows([seed, number], objects=12, grid=grid, classes=classes)
        if benchmark == "MOT15":
            truth = np.column_stack([truth[:, :7], np.full((len(truth), 3), 7)])
        write_rows(tmp_path / "labels" / name / "gt/gt.txt", truth)
        write_rows(tmp_path / "results" / f"{name}.txt", predicted)
    expected = trackeval_scores(tmp_path / "labels", tmp_path / "results", lengths, benchmark)
    assert_equal(boxwood.evaluate_tracks(tmp_path / "results", tmp_path / "labels"), expected)


def test_real_sequences_score_as_in_trackeval(tmp_path, shared_data):
    samples, results = shared_data / "label_samples/mot", tmp_path / "results"
    lengths = {"TUD-Campus": 71, "TUD-Stadtmitte": 179}
    for name in lengths:
        lay_out(tmp_path, {f"{name}/gt/gt.txt": (samples / name / "gt.txt").read_bytes()})
        lay_out(results, {f"{name}.txt": (samples / name / "test.txt").read_bytes()})
    scores = boxwood.evaluate_tracks(results, samples)
    assert_equal(scores, trackeval_scores(tmp_path, results, lengths, "MOT15"))
    for name, length in lengths.items():
        expected = trackeval_scores(tmp_path, results, {name: length}, "MOT15")
        assert_equal(scores.sequences[name], expected)


def test_the_cvml_of_pets_agrees_with_its_mot_rows(shared_data):
    rows = shared_data / "mot15_dets/PETS09-S2L1/gt.txt"
    scores = boxwood.evaluate_tracks(rows, shared_data / "video/pets09_s2l1")
    assert (scores.mota, scores.idf1) == (1, 1)
    assert scores.motp > 0.97  # the rows are rounded to whole pixels


@pytest.mark.parametrize("labels", ["gt.txt", "walk.xml", "cvat", "cvat.zip"])
@pytest.mark.parametrize("tracks", ["out.txt", "out.csv", "out.jsonl"])
def test_every_kind_of_file_gives_the_same_scores(run, tmp_path, labels, tracks):
    found = [(0, 1, [10, 10, 30, 30]), (1, 1, [12, 10, 32, 30]), (3, 2, [16, 10, 36, 30])]
    table = [f"a.mp4,person,0.9,{str(box)[1:-1]},{f},0.1,{track}\n" for f, track, box in found]
    lines = [{"frame": f, "detections": [{"box": box, "track": track}]} for f, track, box in found]
    files = {
        "gt.txt": GT,
        "walk.xml": CVAT,
        "cvat/annotations.xml": CVAT,
        "out.txt": "1,1,11,11,20,20\n2,1,13,11,20,20\n4,2,17,11,20,20\n",
        "out.csv": CSV_HEADER + "".join(table),
        "out.jsonl": "\n".join(map(json.dumps, lines)),
    }
    shutil.make_archive("cvat", "zip", lay_out(tmp_path, files) / "cvat")
    scores = json.loads(run("eval", labels, "--tracks", tracks, "--json").stdout)
    expected = (3 / 4 * 5 / 9) ** 0.5, 2 / 4, 4 / 7
    assert (scores["hota"], scores["mota"], scores["idf1"]) == pytest.approx(expected)
    assert "all  0.645  0.500  0.571" in run("eval", labels, "--tracks", tracks).stdout


def test_cvml_boxes_are_centres_and_sizes(tmp_path):
    cvml = """<dataset><frame number="0"><objectlist>
    <object id="9"><box h="20" w="10" xc="16" yc="31"/></object></objectlist></frame></dataset>"""
    lay_out(tmp_path, {"walk.xml": cvml, "out.txt": "1,1,11,21,10,20"})
    assert boxwood.evaluate_tracks(tmp_path / "out.txt", tmp_path / "walk.xml").motp == 1


@pytest.mark.parametrize(("label", "false_positives"), [(1, 1), (3, 1), (7, 0), (12, 0)])
def test_only_a_distractor_excuses_a_box_on_an_ignored_row(tmp_path, label, false_positives):
    ignored = f"1,9,61,11,20,20,0,{label},1\n"
    lay_out(tmp_path, {"gt.txt": GT + ignored, "out.txt": GT + ignored})
    scores = boxwood.evaluate_tracks(tmp_path / "out.txt", tmp_path / "gt.txt")
    assert (scores.false_positives, scores.true_boxes) == (false_positives, 4)


def test_frames_that_a_cvat_task_does_not_cover_are_left_out(run, tmp_path):
    lay_out(tmp_path, {"walk.xml": CVAT, "out.txt": GT + "9,5,1,1,9,9,1,1,1"})
    result = run("eval", "walk.xml", "--tracks", "out.txt", "--json")
    assert json.loads(result.stdout)["hota"] == 1
    assert "left out 1 box" in result.stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"out.txt": "1,-1,1,1,5,5,0.9"}, "out.txt: holds detections without track ids"),
        ({"out.txt": "1,1,1,1,5,5\n1,-1,1,1,5,5"}, "out.txt: line 2: a box has no track id"),
        ({"out.txt": "1,1,1,1,5,5\n1,1,9,1,5,5"}, "out.txt: line 2: track 1 has a second box"),
        ({"out.txt": CSV_HEADER + "Total,,1,1,1,5,5,0,0,1"}, "line 2: class is missing"),
        ({"out.txt": CSV_HEADER + "a.mp4,car,1,1,1,5,5,0,0,"}, "detections without track ids"),
        ({"data/gt.txt": GT + GT}, "gt.txt: line 5: track 5 has a second box"),
        ({"data/gt.txt": "1,-1,1,1,5,5,1"}, "gt.txt: line 1: a box has no track id"),
        ({"data/gt.txt": "1,1,1,1,5,5,0"}, "has no boxes to score"),
        ({"data/b/gt.txt": GT}, "has 2 sequences"),
    ],
)
def test_refusals(run, tmp_path, files, message):
    lay_out(tmp_path, {"data/gt.txt": GT, "out.txt": GT} | files)
    assert message in run("eval", "data", "--tracks", "out.txt", status=1).stderr


def test_labels_without_tracks_and_options_of_detection_are_refused(run, tmp_path, shapes):
    lay_out(tmp_path, {"out.txt": GT})
    assert "have no track ids" in run("eval", shapes, "--tracks", "out.txt", status=1).stderr
    run("eval", shapes, "--tracks", "out.txt", "--iou", 0.7, status=2)


def lay_out_sequence(folder, frames=4):
    images = {f"img1/{frame + 1:06d}.jpg": IMAGE for frame in range(frames)}
    return lay_out(folder, {"gt/gt.txt": GT} | images)


@pytest.mark.parametrize("to", ["mot", "cvat", "coco", "voc", "csv"])
@pytest.mark.parametrize("names", [["walk"], ["walk", "run"]])
def test_convert_keeps_track_ids(tmp_path, to, names):
    for longer, name in enumerate(names):
        lay_out_sequence(tmp_path / "data" / name, 4 + longer)
    assert "track ids; left out" not in boxwood.convert(tmp_path / "data", tmp_path / "there", to)
    boxwood.convert(tmp_path / "there", tmp_path / "back", "mot")
    written = list((tmp_path / "back").glob("*/gt/gt.txt"))
    assert [sorted(file.read_text().split()) for file in written] == [sorted(GT.split())] * len(
        names
    )
    lay_out(tmp_path, {"walk.txt": GT})
    assert boxwood.evaluate_tracks(tmp_path / "walk.txt", tmp_path / "there").hota == 1


def test_one_sequence_becomes_cvat_tracks_that_end_where_their_boxes_do(tmp_path):
    boxwood.convert(lay_out_sequence(tmp_path / "walk"), tmp_path / "out", "cvat")
    text = (tmp_path / "out/annotations.xml").read_text()
    assert '<track id="5" label="person">' in text
    assert text.count('frame="2" keyframe="1" outside="1"') == text.count('outside="1"') == 2


def test_yolo_reports_the_track_ids_that_it_cannot_hold(tmp_path):
    lost = boxwood.convert(lay_out_sequence(tmp_path / "walk"), tmp_path / "out", "yolo")
    assert lost["track ids; left out"] == 4


def test_images_without_tracks_survive_conversion_to_mot(tmp_path, shapes):
    boxwood.convert(shapes, tmp_path / "out", "mot")
    before, after = boxwood.read_dataset(shapes), boxwood.read_dataset(tmp_path / "out")
    assert (after.counts_by_name(), after.has_tracks) == (before.counts_by_name(), False)
    assert {name: len(part) for name, part in after.splits.items()} == {
        name: len(part) for name, part in before.splits.items()
    }
