"""Progress, failures as values, and cancelling."""

import shutil

import pytest
from generated import QUICK

import boxwood


def test_training_reports_stages_that_all_end(shapes):
    events = []
    boxwood.train(shapes, "acf", on_event=events.append, **QUICK["acf"])
    reading = [event for event in events if event.stage == "Reading" and event.total == 16]
    assert [event.done for event in reading] == [*range(17), 16]
    for stage in {event.stage for event in events}:
        assert [event for event in events if event.stage == stage][-1].is_finished


def test_a_cancelled_network_keeps_its_weights_and_replaces_nothing(shapes, model, tmp_path):
    losses = []

    def cancel_from_half_way(event):
        if "loss" in event.metrics:
            losses.append(event.metrics["loss"])
        if len(losses) >= 60:
            raise boxwood.Cancelled

    model.save(out := tmp_path / "m.boxwood")
    how = QUICK["anchor-free"] | {"steps": 120}
    network = boxwood.train(shapes, "anchor-free", out=out, on_event=cancel_from_half_way, **how)
    assert network.card.is_interrupted
    assert network.card.training["steps"] == 60
    assert network.files == [tmp_path / "m-2.boxwood"]
    assert boxwood.load(out).method == "acf"

    continued = boxwood.train(
        shapes, "anchor-free", start=network, **how | {"steps": 1, "rate": 1e-9}
    )
    assert continued.card.validation["ap50"] == pytest.approx(
        network.card.validation["ap50"], abs=0.1
    )


def test_other_jobs_let_a_cancellation_through_and_write_nothing(shapes, tmp_path):
    def cancel(event):
        raise boxwood.Cancelled

    with pytest.raises(boxwood.Cancelled):
        boxwood.train(shapes, "acf", out=tmp_path / "m.boxwood", on_event=cancel)
    with pytest.raises(boxwood.Cancelled):
        boxwood.convert(shapes, tmp_path / "coco", "coco", on_event=cancel)
    assert not list(tmp_path.iterdir())


def test_a_run_gives_its_failures_as_values(model, shapes, tmp_path):
    folder = shutil.copytree(shapes / "images/test", tmp_path / "images")
    (folder / "1.png").write_text("not an image")
    events = []
    inputs = [folder, tmp_path / "absent.jpg"]
    run = boxwood.detect(inputs, model, out=tmp_path / "found.csv", on_event=events.append).finish()
    assert [one.source for one in run.failures] == [str(inputs[1]), str(folder / "1.png")]
    assert [event for event in events if isinstance(event, boxwood.Failure)] == run.failures
    assert (run.images, dict(run.counts)) == (3, {"disc": 3, "bar": 3})
    assert run.written == [tmp_path / "found.csv"]


def test_a_run_that_is_never_started_says_so(model, shapes, tmp_path):
    with pytest.warns(RuntimeWarning, match="finish"):
        boxwood.detect(shapes, model, out=tmp_path / "found.csv")
