"""What the page shows of the model in the loop, in Chromium against the real server."""

import numpy as np
import pytest
import scripted_training
from PIL import Image, ImageDraw
from scripted_training import finish_training
from served import wait_until
from studio_browser import RED_BOX, expect

from boxwood.labelling import review, rounds
from boxwood.labelling.store import Store

TRAINING = {"automatic": True, "method": "acf", "first_round": 4, "niceness": 0}


@pytest.fixture
def squares(tmp_path, monkeypatch):
    for name in scripted_training.JOBS:
        monkeypatch.setattr(rounds, name, getattr(scripted_training, name))
    (tmp_path / "squares").mkdir()
    for number in range(10):
        write_square(tmp_path / "squares", number)
    return tmp_path / "squares"


@pytest.fixture
def project(squares):
    return squares.with_name("squares-studio")


def write_square(folder, number):
    greys = np.random.default_rng(number).integers(60, 160, (6, 8), np.uint8)
    image = Image.fromarray(greys).resize((400, 300)).convert("RGB")
    ImageDraw.Draw(image).rectangle([100, 60, 199, 159], "red")
    image.save(folder / f"{number:02}.png")


def finish(studio, count, state="todo", box=RED_BOX):
    """Finish the last images by name; the page shows the first."""
    for image in studio.call("GET", f"/api/images?state={state}")["images"][-count:]:
        boxes = [{"box": box, "class_id": 1}]
        edit = {"revision": image["revision"], "boxes": boxes, "done": True}
        studio.call("PUT", f"/api/images/{image['id']}", edit)


def wait_for_server(studio, state):
    """Its processes may take longer to start than the page is given to show something."""
    wait_until(lambda: studio.call("GET", "/api/loop")["state"] == state)


def shown(tab, name):
    return tab(f"#model-screen [data-loop={name}]")


def test_proposals_come_at_the_models_threshold_whatever_is_training(
    squares, project, start, open_tab, cleanup
):
    studio = start(squares, "red", **TRAINING)
    finish(studio, 4)
    wait_until((project / "waiting").exists)
    finish(studio, 3)  # so the second round is due as soon as the first ends
    tab = open_tab(studio, "00.png")
    finish_training(project)
    wait_until(lambda: studio.call("GET", "/api/images/1")["boxes"])
    expect(tab("#box-list")).to_contain_text("27%")
    expect(tab(".loop")).to_contain_text("Training round 2.")

    tab.press("m", "Shift+F")
    expect(shown(tab, "message")).to_have_text("Training the final model.")
    cleanup.close()
    write_square(squares, 10)
    studio = start(squares, **TRAINING)
    wait_until(lambda: studio.call("GET", "/api/images/11")["boxes"])
    tab = open_tab(studio, first=None)
    expect(tab(".loop")).to_contain_text("Training the final model.")


def test_a_pause_and_a_failure_are_shown_only_while_they_hold(
    squares, project, start, open_tab, cleanup
):
    studio = start(squares, "red", **TRAINING)
    tab = open_tab(studio, "00.png")
    tab.press("m")
    expect(shown(tab, "next-round")).to_have_text("the next round starts at 4")
    finish_training(project, "There is no memory left.")
    finish(studio, 4)
    wait_for_server(studio, "failed")
    expect(shown(tab, "error")).to_have_text("There is no memory left.")
    finish(studio, 2)
    expect(shown(tab, "state")).to_have_text("Training")
    expect(shown(tab, "error")).to_be_hidden()
    tab.press("Shift+T")
    expect(shown(tab, "state")).to_have_text("Paused")
    expect(shown(tab, "error")).to_be_hidden()
    expect(shown(tab, "next-round")).to_be_hidden()
    expect(tab("[data-command=cancel-training]")).to_be_disabled()

    cleanup.close()
    tab = open_tab(start(squares, **TRAINING), "00.png")
    tab.press("m")
    expect(shown(tab, "state")).to_have_text("Paused")
    tab.press("t")
    expect(shown(tab, "message")).to_contain_text("Training round 1.")


def test_up_to_date_means_the_present_labels_and_the_curve_one_set_of_images(
    squares, project, start, open_tab
):
    studio = start(squares, "red", **TRAINING)
    finish(studio, 4)
    finish_training(project)
    wait_for_server(studio, "idle")
    tab = open_tab(studio, first=None)
    expect(tab(".loop .tag")).to_have_text("Up to date")
    tab.press("m")
    finish(studio, 1, "done", box=[100, 60, 201, 161])
    expect(shown(tab, "message")).to_contain_text("learns from the latest labels")
    finish(studio, 3)
    finish_training(project)
    wait_for_server(studio, "idle")
    expect(tab("#chart circle")).to_have_count(2)
    expect(shown(tab, "state")).to_have_text("Up to date")

    finish(studio, 3)
    expect(shown(tab, "state")).to_have_text("Out of date")
    expect(shown(tab, "next-round")).to_be_hidden()
    (project / "models" / "round-1.boxwood").unlink()  # so it cannot be scored on the new labels
    finish(studio, 10, "done", box=[99, 59, 200, 160])
    tab.press("t")
    finish_training(project)
    expect(shown(tab, "rounds")).to_have_text("3 rounds so far")
    expect(shown(tab, "state")).to_have_text("Up to date")
    assert [point["round"] for point in studio.call("GET", "/api/loop")["curve"]] == [2, 3]
    expect(tab("#chart circle")).to_have_count(2)


def test_a_failed_audit_says_that_the_suspects_are_the_earlier_ones(
    squares, project, start, open_tab, monkeypatch
):
    monkeypatch.setattr(review, "too_few_images", lambda _: None)  # so the audit itself refuses
    studio = start(squares, "red")
    finish(studio, 1)
    place = [10, 10, 50, 50]
    entry = {"id": 1, "image": 10, "kind": "missing object", "score": 0.9, "box": place}
    entry |= {"class_id": None, "suggested_class_id": 1, "suggested_box": place}
    with Store(project, create=True) as store:
        store.set_value("audit", {"entries": [entry], "images": 1, "next_id": 2})
    tab = open_tab(studio, "00.png")
    tab.press("r")
    expect(tab("#review-tally")).to_contain_text("1 suspect")
    expect(tab("#review-failure")).to_be_hidden()
    tab.press("Shift+A")
    wait_until(lambda: studio.call("GET", "/api/audit")["state"] == "failed")
    expect(tab("#review-failure")).to_contain_text("from the one before. An audit needs")
    expect(tab("#review-failure")).to_be_visible()
