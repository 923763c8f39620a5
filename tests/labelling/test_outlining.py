import threading
import time
from contextlib import ExitStack
from queue import Queue

import numpy as np
import pytest
from tiny_sam import FloodFill, flood_fill

from boxwood.errors import ModelError, PictureError
from boxwood.labelling.outlining import MAX_CACHED, Outliner, State
from boxwood.models.segmenter import Click, Prompt

pytestmark = pytest.mark.torch

PROMPT, NO_BOXES = Prompt((Click(20, 15),)), np.empty((0, 4))


def read(key):
    if key == "broken":
        raise PictureError("broken.jpg: is cut short.")
    rgb = np.zeros((40, 60, 3), np.uint8)
    rgb[10:30, 12:36] = 200
    return rgb


def wait_for(outliner, key, state):
    deadline = time.monotonic() + 30
    while (status := outliner.status(key)).state is not state:
        assert time.monotonic() < deadline, status
        time.sleep(0.002)
    return status


@pytest.fixture
def start():
    """Makes an outliner, and closes it after the test."""
    with ExitStack() as stack:

        def start(segmenter=FloodFill, read=read):
            stack.enter_context(flood_fill(segmenter))
            outliner = Outliner(read)
            stack.callback(outliner.close)
            return outliner

        yield start


def test_nothing_is_loaded_until_an_image_is_asked_for(start):
    outliner = start(segmenter=None)
    outliner.prepare([])
    assert outliner.status().state is outliner.poll("a").state is State.OFF


def test_a_click_before_encoding_starts_it_and_can_then_be_repeated(start):
    outliner = start()
    status, candidates = outliner.outline("a", PROMPT, NO_BOXES)
    assert (status.state, candidates) == (State.LOADING, [])
    wait_for(outliner, "a", State.READY)
    _, candidates = outliner.outline("a", PROMPT, NO_BOXES)
    assert [each.box.tolist() for each in candidates] == [[12, 10, 36, 30], [6, 4, 42, 36]]


def test_stale_requests_are_dropped_and_clicks_do_not_wait_for_the_encoder(start):
    started, permits = Queue(), threading.Semaphore(1)

    def read_when_permitted(key):
        started.put(key)
        assert permits.acquire(timeout=30)
        return read(key)

    outliner = start(read=read_when_permitted)
    outliner.prepare("abcd")
    assert [started.get(timeout=30) for _ in range(2)] == ["a", "b"]
    assert outliner.outline("a", PROMPT, NO_BOXES)[1]
    outliner.prepare("wxyz!")
    assert outliner.outline("y", PROMPT, NO_BOXES)[0].state is State.ENCODING
    permits.release(10)
    wait_for(outliner, "z", State.READY)
    assert list(started.queue) == list("ywxz")


def test_an_image_that_another_tab_displaced_is_encoded_when_polled(start):
    outliner = start()
    outliner.prepare("wxyz")
    wait_for(outliner, "z", State.READY)
    assert outliner.poll("a").state is State.ENCODING
    wait_for(outliner, "a", State.READY)


def test_the_least_recently_used_embedding_makes_room(start):
    outliner = start()
    for key in range(1, MAX_CACHED + 1):
        outliner.prepare([0, key])
        wait_for(outliner, key, State.READY)
    assert [key for key in range(MAX_CACHED + 1) if outliner.status(key).state is State.OFF] == [1]


def test_an_unreadable_image_fails_alone(start):
    outliner = start()
    outliner.prepare(["broken", "a"])
    wait_for(outliner, "a", State.READY)
    status, _ = outliner.outline("broken", PROMPT, NO_BOXES)
    assert (status.state, status.error) == (State.FAILED, "broken.jpg: is cut short.")


def test_a_failed_download_says_why_and_can_be_tried_again(start):
    errors = Queue()

    class NotDownloaded(FloodFill):
        is_downloaded = False

        def download(self):
            if error := errors.get(timeout=30):
                raise error

    outliner = start(NotDownloaded)
    outliner.prepare(["a"])
    wait_for(outliner, "a", State.DOWNLOADING)
    errors.put(ModelError("No connection."))
    assert wait_for(outliner, "a", State.FAILED).error == "No connection."
    errors.put(None)
    outliner.prepare(["a"])
    wait_for(outliner, "a", State.READY)


def test_without_the_extra_it_gives_the_install_command(start, monkeypatch):
    monkeypatch.setattr("boxwood.runtime.extras.has_module", lambda name: name != "transformers")
    status, _ = start().outline("a", PROMPT, NO_BOXES)
    assert status.state is State.NOT_INSTALLED
    assert 'pip install "boxwood[hub]"' in status.error
