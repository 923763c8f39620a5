"""Running a site: a thread for each camera and each receiver, and one for the store."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Self

import av
import numpy as np

from boxwood.io.images import Frame
from boxwood.io.video.blocks import block_sums
from boxwood.pipeline.motion import MotionGate
from boxwood.runtime.text import plural
from boxwood.runtime.threads import thread_count, thread_pool
from boxwood.structures.detections import Detections
from boxwood.tracking.sequence import Tracker
from boxwood.watch.camera import CameraWorker
from boxwood.watch.delivery import Courier, resume_positions
from boxwood.watch.feed import Turns
from boxwood.watch.health import CameraHealth, CameraState, Health
from boxwood.watch.plan import plan_site
from boxwood.watch.recorder import Recorder
from boxwood.watch.site import Site
from boxwood.watch.store import Store

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_OVERLOADED_SHARE = 0.05  # of a camera's recent frames that were dropped
_WARNING_SECONDS = 60.0  # between warnings of overload
_CLOSING_SECONDS = 3.0  # for which the cameras, and then the receivers, are awaited
_POSITIONS = "receivers"  # the key of their state


class Supervisor:
    """A site, which runs within a `with` block."""

    def __init__(self, site: Site, threads: int | None = None) -> None:
        self.site, self.threads = site, thread_count(threads)
        self._plan = plan_site(site)
        self._store: Store | None = None
        self._closed = threading.Event()
        self._warned_at = -_WARNING_SECONDS
        self._positions: dict[str, int] = {}

    def open_store(self) -> Store:
        """Lock and open the data folder, unless that is done. Entering the block does it too."""
        self._store = self._store or Store(self.site.data, self.site.spec.keep)
        return self._store

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.store = stack.enter_context(self.open_store())
            _warm_up()
            self._recorder = Recorder(self.store)
            self._couriers = self._make_couriers()
            pool = thread_pool(self.threads)
            stack.callback(pool.shutdown, wait=False)
            self.cameras = {
                plan.name: CameraWorker(plan, self.site, Turns(pool), self.store, self._recorder)
                for plan in self._plan.cameras
            }
            self._start_threads()
            stack.callback(self._stop_threads)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def health(self) -> Health:
        """The state of every camera and receiver, and of the disk."""
        cameras = [camera.health() for camera in self.cameras.values()]
        receivers = [courier.health() for courier in self._couriers.values()]
        storage = self._recorder.health()
        problems = [
            f"{one.name}: {one.state}. {one.cause or ''}".strip()
            for one in cameras
            if one.state not in (CameraState.OK, CameraState.ENDED)
        ]
        problems += [f"{one.name}: {one.cause}" for one in receivers if one.cause]
        overload = self._describe_overload(cameras)
        problems += filter(None, [storage.cause, overload])
        return Health(not problems, problems, overload is not None, cameras, receivers, storage)

    def _make_couriers(self) -> dict[str, Courier]:
        receivers, store = self._plan.receivers, self.store
        stored = store.state().get(_POSITIONS, {})
        positions = resume_positions(list(receivers), stored, store.last_number)
        self._recorder.remember(_POSITIONS, positions)  # no later than the first new event
        return {
            key: Courier(receiver, spec.only, store, positions[key], self.site.environment.hide)
            for key, (spec, receiver) in receivers.items()
        }

    def _start_threads(self) -> None:
        for plan in self._plan.cameras:
            for key, value in plan.layout.stale_state().items():
                self._recorder.remember(key, value)
            if plan.layout.is_drawn:
                log.info("%s: uses the lines and zones that were drawn on the page.", plan.name)
        self._writing = _start(partial(self._recorder.run, self._wake_couriers, self._delivered))
        self._delivering = [_start(courier.run) for courier in self._couriers.values()]
        self._watching = {camera: _start(camera.run) for camera in self.cameras.values()}
        self._ticking = _start(self._tick_until_closed)

    def _stop_threads(self) -> None:
        """The events of the tracks that end here are stored, and delivered if that is quick."""
        self._closed.set()
        self._ticking.join()
        for camera in self.cameras.values():
            camera.stop()
        _join(thread for camera, thread in self._watching.items() if camera.is_connected)
        self._recorder.close()
        self._writing.join()
        for courier in self._couriers.values():
            courier.close()
        _join(self._delivering)
        self._remember_positions()
        self._recorder.run(self._wake_couriers, self._delivered)

    def _tick_until_closed(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            for camera in self.cameras.values():
                try:
                    camera.tick()
                except Exception as error:  # a fault in one camera must not end the others
                    log.error("%s: %s", camera.name, self.site.environment.hide(repr(error)))
            self._remember_positions()
            if time.monotonic() - self._warned_at >= _WARNING_SECONDS:
                cameras = [camera.health() for camera in self.cameras.values()]
                if overload := self._describe_overload(cameras):
                    log.warning("%s", overload)
                    self._warned_at = time.monotonic()

    def _remember_positions(self) -> None:
        positions = {key: courier.position for key, courier in self._couriers.items()}
        if positions != self._positions:
            self._positions = positions
            self._recorder.remember(_POSITIONS, positions)

    def _wake_couriers(self) -> None:
        for courier in self._couriers.values():
            courier.wake()

    def _delivered(self) -> int:
        positions = (courier.position for courier in self._couriers.values())
        return min(positions, default=self.store.last_number)

    def _describe_overload(self, cameras: list[CameraHealth]) -> str | None:
        shares = [one.dropped_share for one in cameras if one.dropped_share > _OVERLOADED_SHARE]
        if not shares:
            return None
        return (
            f"Overloaded: {sum(shares) / len(shares):.0%} of the frames of "
            f"{plural(len(shares), 'camera')} are dropped on {plural(self.threads, 'core')}. "
            "Use smaller streams, a faster model, more cores, or `every` to skip frames."
        )


def _warm_up() -> None:
    """Compile the kernels now, and not while the first objects pass and frames are dropped."""
    tracker, gate, rgb = Tracker(), MotionGate(), np.zeros((64, 64, 3), np.uint8)
    sums = partial(block_sums, av.VideoFrame.from_ndarray(rgb))
    for step in range(8):
        gate.is_still(Frame(step, step / 10, rgb.copy, block_sums=sums))
        boxes = np.array([[0, 0, 20, 40], [10, 5, 30, 45]], np.float64) + step
        tracker.update(Detections(boxes, np.ones(2), np.arange(2)), step / 10, rgb)


def _start(work: Callable[[], None]) -> threading.Thread:
    """A daemon, since neither FFmpeg nor a socket can be interrupted while it connects."""
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _join(threads: Iterable[threading.Thread]) -> None:
    deadline = time.monotonic() + _CLOSING_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
