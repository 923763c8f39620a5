"""In the browser: masks, rotated boxes and key points are shown, and kept through edits."""

import numpy as np
import pytest
from studio_browser import HEIGHT, WIDTH, expect
from studios import RestartableStudio

import boxwood
from boxwood.data.project.records import Box, Edit, Outline
from boxwood.labelling.project import open_project
from boxwood.structures import rotated
from boxwood.structures.keypoints import Skeleton

DIAGONAL = (100.0, 100.0, 120.0, 30.0, 30.0)
ROTATED = Box(
    tuple(rotated.enclosing_boxes(np.array([DIAGONAL]))[0].tolist()), 1, rotated_box=DIAGONAL
)
POSED = Box((250, 40, 350, 140), 1, keypoints=((270, 60, 1), (330, 120, 0.5), (0, 0, 0)))


def masked(corners):
    """A box whose mask is its left half."""
    x0, y0, x1, y1 = corners
    bitmap = np.zeros((HEIGHT, WIDTH), bool)
    bitmap[y0:y1, x0 : (x0 + x1) // 2] = True
    changes = np.flatnonzero(np.diff(bitmap.T.ravel(), prepend=False))
    runs = np.diff(changes, prepend=0, append=bitmap.size)
    return Box(corners, 1, outline=Outline(corners, runs=tuple(runs.tolist())))


MASKED = masked((200, 180, 300, 260))


@pytest.fixture
def folder(photos):
    """A project whose a.png has the three shapes: as labels, and b.png as proposals."""
    with open_project(photos) as project:
        store = project.store
        store.add_class("cat")
        store.add_class("dog")
        store.set_value("skeleton", Skeleton(("nose", "tail", "paw"), ((0, 1), (1, 2))))
        project.save(1, Edit(0, (ROTATED, POSED, MASKED), done=True))
        store.propose(2, (ROTATED, POSED, MASKED))
        return store.folder


@pytest.fixture
def tab(start, open_tab, folder):
    tab = open_tab(start(folder), "b.png")
    tab.open_from_grid("a.png")
    return tab


def truth(tab, folder, name="a.png"):
    tab.saved()
    return boxwood.read_dataset(folder).find(name).truth


def expect_painted(tab, painted, clear):
    """Wait until the overlay has paint at some points of the image, and none at others."""
    tab.page.mouse.move(0, 0)
    has_paint = """([points, wanted]) => {
        const canvas = document.getElementById("overlay");
        const { left, top } = canvas.getBoundingClientRect();
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const { data, width } = copy.getImageData(0, 0, canvas.width, canvas.height);
        const at = ([x, y]) => data[4 * (Math.round(y - top) * width + Math.round(x - left)) + 3];
        return points.every((point, index) => at(point) > 0 === index < wanted);
    }"""
    points = [tab.on_screen(*point) for point in (*painted, *clear)]
    tab.page.wait_for_function(has_paint, arg=[points, len(painted)], timeout=20_000)


def test_shapes_are_shown_and_follow_their_boxes_as_on_the_server(tab, folder):
    before = truth(tab, folder)
    corner, bone, in_mask = rotated.corners(np.array([DIAGONAL]))[0, 2], (300, 90), (225, 220)
    upright_corner = ROTATED.box[0], ROTATED.box[3]
    expect_painted(tab, [corner.tolist(), (270, 60), bone, in_mask], [upright_corner, (275, 220)])

    for _ in before.boxes:
        tab.press("ArrowDown", *["Shift+ArrowDown"] * 3, *["Alt+Shift+ArrowRight"] * 6, "2")
    tab.drag(250, 220, 330, 220)
    expect_painted(tab, [(305, 220)], [in_mask])
    after = truth(tab, folder)
    assert np.allclose(after.boxes - before.boxes, [[0, 3, 6, 3]] * 2 + [[80, 3, 86, 3]], atol=0.6)
    expected = before.move_to(after.boxes)
    assert after.rotated_boxes == pytest.approx(expected.rotated_boxes, nan_ok=True)
    assert after.keypoints[1] == pytest.approx(expected.keypoints[1])
    assert (after.outlines, after.labels.tolist()) == (expected.outlines, [1, 1, 1])

    tab.press("g")
    cell = tab(".cell[title='a.png']")
    expect(cell.locator(".keypoint")).to_have_count(2)
    expect(cell.locator(".outline")).to_have_count(1)
    tab.press("l", *["Control+z"] * 31)
    assert truth(tab, folder).outlines == before.outlines
    assert tab.saved()["boxes"][0]["rotated_box"] == list(DIAGONAL)


def test_a_rotated_box_is_resized_and_turned_and_key_points_are_placed(tab, folder):
    def along(distance):
        return 100 + distance * np.cos(np.radians(30)), 100 + distance * np.sin(np.radians(30))

    tab.click(100, 100)
    tab.drag(*along(60), *along(80))
    assert truth(tab, folder).rotated_boxes[0] == pytest.approx([*along(10), 140, 30, 30], abs=1)
    spacing = 16 / (tab.on_screen(1, 0)[0] - tab.on_screen(0, 0)[0])
    tab.drag(*along(80 + spacing), along(10)[0] + 80, along(10)[1] - 80)
    tab.press("e", "e", "q")
    turned = truth(tab, folder)
    assert turned.rotated_boxes[0] == pytest.approx([*along(10), 140, 30, -43], abs=1)
    enclosing = rotated.enclosing_boxes(turned.rotated_boxes[:1])
    assert turned.boxes[:1] == pytest.approx(enclosing, abs=0.01)

    tab.click(300, 70)
    tab.drag(270, 60, 280, 75)
    tab.drag(250 + 2 * spacing, 140 + spacing, 260, 130)  # the paw waits below the box
    for point in (280, 75), (330, 120):
        tab.page.mouse.click(*tab.on_screen(*point), button="right")
    posed = truth(tab, folder)[1:2]
    assert np.allclose(posed.keypoints[0, :, :2], [(280, 75), (0, 0), (260, 130)], atol=1)
    assert (posed.keypoints[0, :, 2].tolist(), *posed.boxes[0]) == ([0.5, 0, 1], *POSED.box)

    tab.click(275, 220)
    tab.press("e")  # the upright box grows, and the mask stays on its object
    assert np.array_equal(truth(tab, folder).outlines[2], turned.outlines[2])
    tab.press("Shift+Delete")
    assert truth(tab, folder).outlines is None


def test_a_moved_key_point_is_a_conflict_and_accepted_proposals_keep_their_shapes(tab, folder):
    image = tab.saved()
    image["boxes"][1]["keypoints"][0] = [300, 50, 1]
    tab.click(300, 70)
    tab.page.mouse.move(*tab.on_screen(330, 120))
    tab.page.mouse.down()  # so that the page takes no other version meanwhile
    tab.studio.call("PUT", "/api/images/1", {"revision": 1, "boxes": image["boxes"]})
    tab.page.mouse.move(*tab.on_screen(310, 130), steps=2)
    tab.page.mouse.up()
    expect(tab("#conflict-versions .keypoint")).to_have_count(4)
    tab("#conflict-theirs").click()
    tab.expect_failed_requests("409")
    labelled = truth(tab, folder)
    assert labelled.keypoints[1, :2].tolist() == [[300, 50, 1], [330, 120, 0.5]]

    tab.open_from_grid("b.png")
    tab.press("Enter")
    assert [box["origin"] for box in tab.saved("b.png")["boxes"]] == ["accepted"] * 3
    accepted = truth(tab, folder, "b.png")
    assert accepted.outlines == labelled.outlines
    assert accepted.rotated_boxes[0].tolist() == list(DIAGONAL)
    assert np.array_equal(accepted.keypoints[1], POSED.keypoints)


def test_an_unsent_edit_of_shapes_outlives_a_restart(cleanup, open_tab, folder):
    studio = cleanup.enter_context(RestartableStudio(folder))
    tab = open_tab(studio, "b.png")
    studio.stop()
    tab.drag(270, 60, 280, 75)  # a proposal's key point needs no click first
    tab.press("ArrowUp", "e")
    expect(tab("#save-state")).to_have_text("1 image not saved")
    tab.leave()
    tab.expect_failed_requests("/api/")
    studio.start()
    turned, posed, outlined = open_tab(studio, "b.png").saved()["boxes"]
    assert turned["rotated_box"] == pytest.approx([*DIAGONAL[:4], 32])
    assert np.allclose(posed["keypoints"], [(280, 75, 1), *POSED.keypoints[1:]], atol=1)
    assert tuple(outlined["outline"]["runs"]) == MASKED.outline.runs
