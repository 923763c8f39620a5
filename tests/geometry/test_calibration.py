"""Calibration, camera files and speeds, against a known camera that OpenCV projects through."""

import csv
import functools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.spatial import KDTree
from videos import write_video

import boxwood
from boxwood.errors import DataError

cv2 = pytest.importorskip("cv2")

SIZE = 480, 360
MATRIX = np.array([[420.0, 0, 245], [0, 420, 175], [0, 0, 1]])
DISTORTION = np.array([-0.22, 0.06, 0.001, -0.001, 0])
# Rotation in radians, and the board's centre in squares.
POSES = [
    ((0.5, 0, 0), (0, 0, 15)),
    ((0, 0.5, 0.2), (-9, -7, 25)),
    ((-0.4, -0.3, 0), (9, -7, 25)),
    ((0.3, -0.5, -0.2), (9, 7, 25)),
    ((-0.4, 0.4, 0.1), (-9, 7, 25)),
    ((0.2, 0.6, 1.4), (1, 0, 17)),
]
GROUND = np.array([(-3, 7), (3, 7), (5, 16), (-5, 16), (0, 10)], float)


@functools.cache
def rays():
    pixels = np.indices(SIZE[::-1], np.float64)[::-1].reshape(2, -1).T
    points = cv2.undistortPoints(pixels[:, None].copy(), MATRIX, DISTORTION).reshape(-1, 2)
    return np.column_stack([points, np.ones(len(points))])


@functools.cache
def board_view(rotation, centre):
    """A board of 9 x 6 inner corners, ray-traced."""
    plane = np.column_stack([cv2.Rodrigues(np.array(rotation, float))[0][:, :2], centre])
    x, y, w = np.linalg.inv(plane) @ rays().T
    x, y = x / w + 5, y / w + 3.5
    squares = np.tanh(6 * np.sin(np.pi * x)) * np.tanh(6 * np.sin(np.pi * y))
    grey = np.where((x > 0) & (x < 10) & (y > 0) & (y < 7), 128 + 100 * squares, 228)
    return np.dstack([grey.reshape(SIZE[::-1]).astype(np.uint8)] * 3)


def save_views(poses):
    Path("boards").mkdir()
    for number, pose in enumerate(poses):
        Image.fromarray(board_view(*pose)).save(f"boards/{number}.png", compress_level=1)


def project(metres):
    """Ground positions, seen from a height of 5 m and 30 degrees down, in Boxwood's pixels."""
    points = np.column_stack([metres, np.full(len(metres), -5.0)])
    rotation = np.array([np.radians(120), 0, 0])
    return cv2.projectPoints(points, rotation, np.zeros(3), MATRIX, DISTORTION)[0][:, 0] + 0.5


def write_with_opencv(path, distortion=DISTORTION, **more):
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    entries = {"image_width": SIZE[0], "image_height": SIZE[1], "camera_matrix": MATRIX}
    for key, value in (entries | {"distortion_coefficients": distortion[None]} | more).items():
        file.write(key, value)
    file.release()
    return path


def test_a_known_lens_is_recovered_and_bad_views_are_named(run):
    save_views(POSES)
    Image.new("RGB", SIZE, "grey").save("boards/empty.png")
    Image.open("boards/0.png").resize((400, 300)).save("boards/small.png")
    x, y = np.indices(SIZE[::-1], np.float32)[::-1]
    bent = cv2.remap(board_view((0, 0.3, 0), (0, 0, 16)), x + 3 * np.sin(y / 20), y, 1)
    Image.fromarray(bent).save("boards/bent.png")
    result = run("calibrate", "boards", "--board", "9x6", "--out", "lens.yml", "--json")
    found = json.loads(result.stdout)
    assert [found[key] for key in ("fx", "fy", "cx", "cy")] == pytest.approx(
        [420, 420, 245, 175], abs=3
    )
    assert found["error"] < 0.15
    assert set(found["dropped"]) == {"boards/empty.png", "boards/small.png", "boards/bent.png"}
    assert all(name in result.stderr for name in found["dropped"])
    assert "cover only" not in result.stderr


def lens_of(camera):
    return camera.lens.matrix[[0, 1, 0, 1], [0, 1, 2, 2]]


@pytest.mark.parametrize("turns", [(1, 3, 1, 3, 1, 3), (6, 8, 1, 3, 6, 6), (2, 4, 5, 7, 1, 8)])
def test_mixed_exif_turns_give_the_lens_of_the_sensor(run, turns):
    Path("boards").mkdir()
    for number, (pose, turn) in enumerate(zip(POSES, turns, strict=True)):
        exif = Image.Exif()
        exif[274] = turn
        Image.fromarray(board_view(*pose)).save(f"boards/{number}.png", exif=exif, compress_level=1)
    assert len(boxwood.calibrate("boards", "lens.yml", board="9x6").fit.used) == len(POSES)
    camera = boxwood.load_camera("lens.yml")
    assert lens_of(camera) == pytest.approx([420, 420, 245, 175], abs=3)
    straight = Image.fromarray(camera.undistort(board_view(*POSES[1])))
    straight.getexif()[274] = turns[1]
    assert np.array_equal(camera.undistort("boards/1.png"), ImageOps.exif_transpose(straight))


@pytest.mark.parametrize(
    ("board", "is_asymmetric", "ink"),
    [("7x5", False, 30), ("5x7", False, 230), ("4x11", True, 30), ("11x4", True, 230)],
)
def test_grids_of_circles_are_read(run, board, is_asymmetric, ink):
    centres = np.array([(x - 3, y - 2) for y in range(5) for x in range(7)]) * 1.3
    if is_asymmetric:
        centres = (
            np.array([(y - 5, 2 * x + y % 2 - 3.5) for y in range(11) for x in range(4)]) * 0.8
        )
    Path("boards").mkdir()
    for number, (rotation, centre) in enumerate(POSES):
        plane = np.column_stack([cv2.Rodrigues(np.array(rotation, float))[0][:, :2], centre])
        points = rays() @ np.linalg.inv(plane).T
        distances = KDTree(centres).query(points[:, :2] / points[:, 2:], distance_upper_bound=1)[0]
        grey = 130 + (ink - 130) * np.tanh(25 * (0.33 - distances))
        Image.fromarray(grey.reshape(SIZE[::-1]).astype(np.uint8)).save(f"boards/{number}.png")
    found = boxwood.calibrate("boards", board=board)
    assert len(found.fit.used) == len(POSES)
    assert lens_of(found.camera) == pytest.approx([420, 420, 245, 175], abs=3)
    with pytest.raises(DataError, match=r"about \d+ circles"):
        boxwood.calibrate("boards/0.png", board="9x6")


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_a_lens_and_a_ground_plane_add_up_in_either_order(run, suffix):
    save_views(POSES)
    lens = {"inputs": "boards", "board": "9x6", "square": 25}
    ground = {"inputs": "boards/0.png", "ground": np.hstack([project(GROUND), GROUND])}
    for name, steps in ("a", (lens, ground)), ("b", (ground, lens)):
        for step in steps:
            boxwood.calibrate(out=name + suffix, **step)
        camera = boxwood.load_camera(name + suffix)
        assert lens_of(camera) == pytest.approx([420, 420, 245, 175], abs=3)
        assert camera.to_ground(project(GROUND / 1.1)) == pytest.approx(GROUND / 1.1, abs=0.02)
        assert "square_size" in Path(name + suffix).read_text()


def test_what_cannot_be_kept_is_dropped_only_by_force(run):
    save_views(POSES)
    Image.new("RGB", (480, 480)).save("square.png")
    write_with_opencv("a.yml", generator="Boxwood", ground_homography=np.eye(3))  # has no points
    ground = {"inputs": "square.png", "ground": np.hstack([project(GROUND), GROUND])}
    before = Path("a.yml").read_text()
    for step in ground, {"inputs": "boards", "board": "9x6"}:
        with pytest.raises(DataError, match="--force"):
            boxwood.calibrate(out="a.yml", **step)
    assert Path("a.yml").read_text() == before
    assert boxwood.calibrate(out="a.yml", force=True, **ground).camera.lens is None


def test_repeated_frames_of_a_video_count_once(run):
    write_video("board.mp4", [board_view(*pose) for pose in POSES for _ in range(4)])
    found = boxwood.calibrate("board.mp4", board=(9, 6)).as_dict()
    assert len(found["used"]) == len(POSES)
    assert found["fx"] == pytest.approx(420, rel=0.01)


def test_views_that_miss_a_side_are_reported(run):
    save_views([(rotation, (-z / 5, y, z)) for rotation, (_, y, z) in POSES])
    message = run("calibrate", "boards", "--board", "9x6", "--out", "lens.yml").stderr
    assert "top right, right, bottom right" in message


@pytest.mark.parametrize(
    ("poses", "board", "message"),
    [
        (POSES[:1], "10x7", "Try --board 9x6"),
        (POSES[:1] * 4, "9x6", "Only 1 different view"),
        ([((0, 0, 0), centre) for _, centre in POSES], "9x6", "do not fix"),
    ],
)
def test_views_that_cannot_calibrate_are_refused(run, poses, board, message):
    save_views(poses)
    result = run("calibrate", "boards", "--board", board, "--out", "lens.yml", status=1)
    assert message in result.stderr
    assert not Path("lens.yml").exists()


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_files_go_both_ways_between_opencv_and_boxwood(tmp_path, suffix):
    theirs, ours = write_with_opencv(tmp_path / f"lens{suffix}"), tmp_path / f"site{suffix}"
    points = np.hstack([project(GROUND), GROUND])
    for _ in range(2):  # its own output is replaced
        camera = boxwood.calibrate(out=ours, camera=theirs, ground=points).camera
    file = cv2.FileStorage(str(ours), cv2.FILE_STORAGE_READ)
    assert file.getNode("camera_matrix").mat() == pytest.approx(MATRIX)
    assert file.getNode("distortion_coefficients").mat().ravel() == pytest.approx(DISTORTION)
    assert file.getNode("ground_homography").mat() == pytest.approx(camera.ground)
    assert file.getNode("image_width").real() == SIZE[0]
    elsewhere = np.array([(2.0, 6), (-8, 25)])
    assert boxwood.load_camera(ours).to_ground(project(elsewhere)) == pytest.approx(elsewhere, 1e-4)
    with pytest.raises(boxwood.BoxwoodError, match="--force"):
        boxwood.calibrate(out=theirs, camera=camera, ground=points)


def test_a_fisheye_file_is_refused(tmp_path):
    with pytest.raises(DataError, match="fisheye"):
        boxwood.load_camera(write_with_opencv(tmp_path / "a.yml", fisheye_model=1))


@pytest.mark.parametrize("count", [4, 5, 8, 12])
def test_undistortion_inverts_opencvs_projection(tmp_path, count):
    rng = np.random.default_rng(count)
    distortion = np.append(-0.2, rng.uniform(-0.01, 0.01, count - 1))
    camera = boxwood.load_camera(write_with_opencv(tmp_path / "a.yml", distortion))
    points = np.column_stack([rng.uniform(-0.5, 0.5, (50, 2)), np.ones(50)])
    pixels = cv2.projectPoints(points, np.zeros(3), np.zeros(3), MATRIX, distortion)[0] + 0.5
    expected = (points @ MATRIX.T)[:, :2] + 0.5
    assert camera.undistort_points(pixels) == pytest.approx(expected, abs=1e-3)
    image = board_view(*POSES[0])
    assert (
        np.abs(camera.undistort(image) - 1.0 * cv2.undistort(image, MATRIX, distortion)).max() < 9
    )


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ("10,10=0,0 90,10=1,0 90,90=1,1", "four or more"),
        ("10,10=0,0 50,10=1,0 90,10=2,0 90,90=2,2", "one line"),
        ("10,10=0,0 90,10=1,0 90,90=0,1 10,90=1,1", "paired"),
        ("10,10=0,0 900,10=1,0 90,90=1,1 10,90=0,1", "outside the image"),
        ("10,10=51,3 90,10=51.0001,3 90,90=51.0001,3.0001 10,90=51,3.0001", "latitude"),
        ("10,10=0,0 90,10=8,0 90,90=8,8 10,90=0,8 50,50=4,7", "do not fit"),
    ],
)
def test_bad_ground_points_are_refused(run, points, message):
    Image.new("RGB", SIZE).save("frame.png")
    options = [f"--point={point}" for point in points.split()]
    assert message in run("calibrate", "frame.png", *options, "--out", "a.yml", status=1).stderr


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{0} {1} {2} {3}"),
        ("", "{0},{1}={2},{3}"),
        ("", "({0}, {1}) -> ({2}, {3})"),
        ("name,x_m,y_m,pixel_x,pixel_y", "corner A,{2},{3},{0},{1}"),
    ],
)
def test_ground_files_as_typed_need_no_chessboard(run, header, row):
    Image.new("RGB", SIZE).save("frame.png")
    points = [(100, 100, 0, 0), (300, 100, 4, 0), (300, 200, 4, 2.5), (100, 200, 0, 2.5)]
    Path("ground.txt").write_text("\n".join([header, *(row.format(*one) for one in points)]))
    run("calibrate", "frame.png", "--ground", "ground.txt", "--out", "a.yml")
    assert boxwood.load_camera("a.yml").to_ground([200, 150])[0] == pytest.approx([2, 1.25])


# Where each object starts in metres, and its velocity. The last leaves through the frame's bottom.
WALKS = np.array([[(-3, 8), (1.4, 0)], [(-6, 15), (4, -1)], [(2, 10.2), (0, -2.5)]])


@pytest.fixture
def scene(run):
    """Writes site.yml, and a function that writes jittered detections at some scale."""
    points = np.hstack([project(GROUND), GROUND])
    boxwood.calibrate(out="site.yml", camera=write_with_opencv("lens.yml"), ground=points)

    def write_detections(scale=1):
        rng, rows = np.random.default_rng(0), []
        for frame in range(75):
            positions = WALKS[:, 0] + WALKS[:, 1] * frame / 25
            for (x, y), depth in zip(project(positions), positions[:, 1], strict=True):
                width, height = 200 / depth, 500 / depth
                left, top = rng.normal((x - width / 2, y - height), 0.5)
                box = scale * np.array([left, top, width, min(height, SIZE[1] - top)])
                if box[3] > 10:
                    rows.append([frame + 1, -1, box[0] + 1, box[1] + 1, *box[2:], 0.9])
        np.savetxt("det.txt", rows, "%g", ",")

    write_detections()
    return write_detections


TRACK = "track", "--detections", "det.txt", "--camera", "site.yml"


@pytest.mark.parametrize("lookahead", [0, 6])
def test_speeds_are_within_3_percent(run, scene, lookahead):
    outputs = "--out", "a.csv", "--events", "e.csv", "--line", "245,170,245,230", "--json"
    result = run(*TRACK, *outputs, "--fps", 25, "--set", f"lookahead={lookahead}")
    true = np.linalg.norm(WALKS[:, 1], axis=1)
    expected = {"tracks": 3, "median": np.median(true), "max": true.max()}
    assert json.loads(result.stdout)["speeds"] == pytest.approx(expected, rel=0.03)
    rows = [*csv.DictReader(Path("a.csv").read_text().splitlines())]
    measured = []
    for row in rows:
        if row["frame"] == "40":
            measured.append([float(row[key]) for key in ("speed", "ground_x", "ground_y")])
    speeds, positions = np.hsplit(np.array(sorted(measured)), [1])
    assert speeds[:, 0] == pytest.approx(np.sort(true), rel=0.03)
    assert positions == pytest.approx((WALKS[:, 0] + 1.6 * WALKS[:, 1])[true.argsort()], abs=0.15)
    assert any(row["ground_x"] == "" for row in rows[-30:])  # cut off by the frame's edge
    (event,) = csv.DictReader(Path("e.csv").read_text().splitlines())
    assert float(event["speed"]) == pytest.approx(1.4, rel=0.03)


@pytest.mark.parametrize("out", ["a.txt", "a.csv", "a.jsonl"])
def test_tracks_with_positions_replace_their_own_kind(run, scene, out):
    for _ in range(2):
        assert "km/h" in run(*TRACK, "--fps", 25, "--out", out).stdout
    assert "NaN" not in Path(out).read_text()


def test_a_camera_is_scaled_to_the_video_or_refused(run, scene):
    scene(scale=0.5)
    write_video("half.mp4", [np.zeros((180, 240, 3), np.uint8)] * 75)
    result = run(*TRACK, "half.mp4", "--json", "--draw", "drawn")
    assert json.loads(result.stdout)["speeds"]["median"] == pytest.approx(2.5, rel=0.03)
    write_video("wide.mp4", [np.zeros((180, 320, 3), np.uint8)] * 3)
    assert "Calibrate at this size" in run(*TRACK, "wide.mp4", status=1).stderr
    scene(scale=3)
    assert "boxes reach" in run(*TRACK, "--fps", 25, status=1).stderr


def test_speeds_need_a_ground_plane_and_a_frame_rate(run, scene):
    assert "--fps" in run(*TRACK, status=2).stderr
    assert "no ground plane" in run(*TRACK[:-1], "lens.yml", status=1).stderr


ROS_1 = """header:
  seq: 7
  frame_id: "camera"
height: 480
width: 640
distortion_model: "plumb_bob"
D: [-0.26, -0.04, 0.001, 0.0, 0.24]
K: [535.9, 0.0, 342.5, 0.0, 536.4, 235.5, 0.0, 0.0, 1.0]
binning_x: 0
roi:
  x_offset: 0
  y_offset: 0
  height: 0
  width: 0
  do_rectify: False
---
"""
ROS_2 = re.sub(r"\[(.*)\]", lambda found: "\n- " + found[1].replace(", ", "\n- "), ROS_1.lower())


@pytest.mark.parametrize("text", [ROS_1, 2 * ROS_1 + "header:\n  se", ROS_2, "---\n" + 3 * ROS_2])
def test_camera_info_dumps_are_read(tmp_path, text):
    (tmp_path / "info.txt").write_text(text)
    camera = boxwood.load_camera(tmp_path / "info.txt")
    assert (camera.size, lens_of(camera).tolist()) == ((640, 480), [535.9, 536.4, 342.5, 235.5])
    assert camera.lens.distortion.tolist() == [-0.26, -0.04, 0.001, 0, 0.24]


def test_camera_info_of_a_cropped_or_uncalibrated_camera(tmp_path):
    path = tmp_path / "info.yaml"
    path.write_text(ROS_1.replace("t: 0", "t: 100").replace("h: 0", "h: 200"))
    camera = boxwood.load_camera(path)
    assert (camera.size, lens_of(camera).tolist()) == ((200, 100), [535.9, 536.4, 242.5, 135.5])
    path.write_text(re.sub(r"K: .*", f"K: {[0.0] * 9}", ROS_1))
    with pytest.raises(DataError, match="uncalibrated"):
        boxwood.load_camera(path)


def test_a_ros_camera_file_is_read(tmp_path):
    (tmp_path / "ost.yaml").write_text(
        "image_width: 640\nimage_height: 480\ncamera_name: narrow_stereo\n"
        "camera_matrix:\n  rows: 3\n  cols: 3\n"
        "  data: [535.9, 0, 342.3, 0, 536.4, 235.6, 0, 0, 1]\n"
        "distortion_model: plumb_bob\n"
        "distortion_coefficients:\n  rows: 1\n  cols: 5\n  data: [-0.26, -0.04, 0.001, 0, 0.24]\n"
    )
    camera = boxwood.load_camera(tmp_path / "ost.yaml")
    assert camera.lens.matrix.tolist() == [[535.9, 0, 342.3], [0, 536.4, 235.6], [0, 0, 1]]
    assert camera.lens.distortion.tolist() == [-0.26, -0.04, 0.001, 0, 0.24]
