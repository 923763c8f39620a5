"""One camera: connecting again and again, running its pipeline, and recording its events."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from boxwood.errors import BoxwoodError, PictureError, UsageError
from boxwood.io.images import Frame
from boxwood.models.clip_classifier import ClipClassifier
from boxwood.models.detector import Detector
from boxwood.models.setup_monitor import SetupMonitor
from boxwood.pipeline.motion import MotionGate
from boxwood.pipeline.track_stages import FrameDetector, TrackedFrame
from boxwood.pipeline.tracking import TrackingPipeline
from boxwood.results import TrackEvent, TrackResult
from boxwood.structures.affine import Size
from boxwood.structures.polygons import Points
from boxwood.tracking.regions import Regions, RegionSpecs
from boxwood.watch.condition import Condition
from boxwood.watch.feed import Feed, FeedSource, Turns
from boxwood.watch.health import CameraHealth, CameraState
from boxwood.watch.plan import CameraPlan, check_name
from boxwood.watch.recorder import Recorder
from boxwood.watch.records import Record, new_event
from boxwood.watch.rules import OF_CAMERA, USAGE, Rule, missing_place
from boxwood.watch.site import Site, Snapshots, When
from boxwood.watch.store import Store
from boxwood.watch.verdicts import SteadyVerdict, read_verdicts
from boxwood.watch.views import RecentViews, View
from boxwood.watch.vitals import Vitals

log = logging.getLogger(__name__)

MAX_SHAPES = 100  # lines and zones that are drawn for one camera

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0  # seconds between attempts to connect
_STALL_SECONDS, _STALL_FRAMES = 3.0, 3  # without a frame for both, a camera counts as lost
_LONGEST_FRAME = 120.0  # seconds that a model may take
_FIRST_SAMPLES = 2.0  # seconds; `Condition` cannot tell a frozen stream sooner


class CameraWorker:
    """`run` has a thread to itself, and the supervisor calls `tick` about once a second."""

    def __init__(
        self, plan: CameraPlan, site: Site, turns: Turns, store: Store, recorder: Recorder
    ) -> None:
        self.name, self.task = plan.name, plan.model.card.task
        self.is_tracking = isinstance(plan.model, Detector)
        self._plan, self._site, self._turns = plan, site, turns
        self._store, self._recorder = store, recorder
        self._rules = [Rule(name, spec) for name, spec in plan.rules.items()]
        self._track_rules = [rule for rule in self._rules if rule.spec.when not in OF_CAMERA]
        frozen = [rule.seconds for rule in self._rules if rule.spec.when is When.FROZEN]
        self._frozen_seconds = max(min(frozen, default=USAGE[When.FROZEN].seconds), _FIRST_SAMPLES)
        self._vitals, self._condition = Vitals(plan.name), Condition()
        self._stopped, self._layout_lock = threading.Event(), threading.Lock()
        self._feed: Feed | None = None
        self._offline: tuple[CameraState, str | None] = CameraState.CONNECTING, None
        self._fault_since: dict[When, float] = {}  # monotonic
        self._views = RecentViews()
        self._size: Size | None = None  # of the frames to which `regions` refer
        self.regions = plan.layout.regions()
        # Track ids go on from those of earlier connections and earlier runs.
        state = store.state()
        self._last_track = self._track_offset = int(state.get(f"last track/{self.name}", 0))
        self._verdict = SteadyVerdict(plan.spec.hold, state.get(f"verdict/{self.name}"))
        self._setup = SetupMonitor(plan.model.backend)
        self._dropped_before = 0

    @property
    def areas(self) -> tuple[list[Points], list[Points]]:
        """The polygons of `regions` and of `ignore`."""
        roi = self._plan.layout.roi(self._size)
        return list(roi.regions), list(roi.ignored)

    def latest(self) -> View | None:
        """The last frame that was processed, even if the camera has been lost since."""
        return self._views.latest

    def health(self) -> CameraHealth:
        """The camera's state and rates."""
        return self._vitals.health()

    def set_regions(self, lines: RegionSpecs, zones: RegionSpecs) -> None:
        """Replace all lines and zones, from the next frame on and across restarts."""
        if not self.is_tracking:
            raise UsageError(f"{self.name}: its model is no detector, so it counts nothing.")
        if len(lines) + len(zones) > MAX_SHAPES:
            raise UsageError(f"That is over the limit of {MAX_SHAPES} lines and zones.")
        regions = Regions.parse(lines, zones)
        for name in [one.name for one in regions.lines] + [one.name for one in regions.zones]:
            check_name(name)
        for rule in self._rules:
            if missing := missing_place(rule.spec, regions):
                place = f"{missing[0]} {getattr(rule.spec, missing[0])}"
                raise UsageError(f"The rule {rule.name} needs the {place}. Keep that.")
        with self._layout_lock:
            if self._size is None:
                raise UsageError(f"{self.name}: has sent no frame yet, so its size is unknown.")
            regions.check(self._size)
            self._store.write(state=self._plan.layout.drawn_state(regions, self._size))
            self._plan.layout.draw(regions, self._size)
            self.regions = regions

    def run(self) -> None:
        """Process frames until `stop`, or until the end of a video file that does not loop."""
        pause = _FIRST_PAUSE
        while not self._stopped.is_set():
            frames, feed = self._vitals.frames, None
            try:
                self._condition = Condition()
                with Feed(self._plan.source, self._plan.spec.every, self._observe) as feed:
                    self._process(feed)
                self._offline = self._outcome(feed)
            except Exception as error:  # a fault in one camera must not end the others
                is_lost = feed is None and isinstance(error, PictureError)
                state = CameraState.LOST if is_lost else CameraState.FAILED
                self._offline = state, self._describe(error)
            self._feed, self._dropped_before = None, self._vitals.dropped
            has_run = self._vitals.frames > frames
            if has_run and feed and feed.is_recording and not self._plan.spec.loop:
                return  # to play it again would count everything twice
            pause = _FIRST_PAUSE if has_run else min(2 * pause, _LONGEST_PAUSE)
            is_looping = self._offline[0] is CameraState.OK
            self._stopped.wait(1 / feed.rate if feed and is_looping else pause)

    def stop(self) -> None:
        """Ask `run` to end its tracks and return. An attempt to connect cannot be interrupted."""
        self._stopped.set()
        if feed := self._feed:
            feed.stop()

    @property
    def is_connected(self) -> bool:
        """Whether `run` is processing a connection, and so may still give events."""
        return self._feed is not None

    def tick(self) -> None:
        """Record the camera's state, and check the rules on it."""
        state, cause = self._state()
        before = self._vitals.health().state
        if self._vitals.update(state, cause):
            self._log_state(before, state, cause)
        now, utc = time.monotonic(), time.time()
        self._recorder.note_state(self.name, state, utc)
        has_frames = state in (CameraState.OK, CameraState.FROZEN, CameraState.DARK)
        faults = {When.DARK: state is CameraState.DARK}
        faults[When.LOST] = not has_frames and state is not CameraState.ENDED
        self._fault_since = {
            k: self._fault_since.get(k, now) for k, holds in faults.items() if holds
        }
        seconds = {when: now - since for when, since in self._fault_since.items()}
        if state is CameraState.FROZEN:
            seconds[When.FROZEN] = self._condition.unchanged_seconds
        for rule in self._rules:
            if rule.spec.when in OF_CAMERA:
                self._record(rule.check_camera(seconds.get(rule.spec.when), now), utc)

    def _state(self) -> tuple[CameraState, str | None]:
        if (feed := self._feed) is None:
            return self._offline
        patience = max(_STALL_SECONDS, _STALL_FRAMES * self._plan.spec.every / feed.rate)
        seconds = time.monotonic() - feed.since
        if feed.is_waiting and seconds > patience and not feed.is_recording:
            return CameraState.LOST, "No frames arrive."
        if not feed.is_waiting and seconds > _LONGEST_FRAME:
            return CameraState.FAILED, "Its model gives no answer."
        if self._condition.is_dark:
            return CameraState.DARK, "Its image is black."
        if self._condition.unchanged_seconds >= self._frozen_seconds:
            return CameraState.FROZEN, "Its image no longer changes."
        return CameraState.OK, None

    def _log_state(self, before: CameraState, state: CameraState, cause: str | None) -> None:
        if cause:
            log.warning("%s: %s. %s", self.name, state, cause)
        elif state is CameraState.ENDED:
            log.info("%s: its video has ended.", self.name)
        elif before is not CameraState.CONNECTING:
            log.info("%s: works again.", self.name)

    def _outcome(self, feed: Feed) -> tuple[CameraState, str | None]:
        cause = self._describe(feed.error) if feed.error else None
        if not feed.is_recording:
            return CameraState.LOST, cause or "Its stream has ended."
        return (CameraState.OK, None) if self._plan.spec.loop else (CameraState.ENDED, cause)

    def _describe(self, error: Exception) -> str:
        text = str(error) if isinstance(error, BoxwoodError) else repr(error)
        return self._site.environment.hide(text)

    def _observe(self, frame: Frame) -> None:
        assert self._feed is not None
        self._vitals.frames += 1
        self._vitals.dropped = self._dropped_before + self._feed.dropped
        self._condition.update(frame)

    def _process(self, feed: Feed) -> None:
        """Run the pipeline on one connection."""
        self._fit_layout(feed)
        self._vitals.connections += not (feed.is_recording and self._vitals.connections)
        self._feed = feed
        if self._stopped.is_set():
            return
        source = FeedSource(stream=feed, white=self._plan.model.card.white, turns=self._turns)
        if isinstance(self._plan.model, Detector):
            self._track(feed, source, self._plan.model)
        else:
            self._judge(feed, source)

    def _fit_layout(self, feed: Feed) -> None:
        layout = self._plan.layout
        with self._layout_lock:
            if feed.size != self._size and layout.file_size not in (None, feed.size):
                message = "%s: is now %d x %d pixels. Its lines, zones and regions are scaled."
                log.warning(message, self.name, *feed.size)
            self._size, self.regions = feed.size, layout.regions(feed.size)
            if self._views.latest is None:  # so that the page can show why shapes do not fit
                self._show(feed)
            for key, value in layout.fit(feed.size).items():
                self._recorder.remember(key, value)

    def _track(self, feed: Feed, source: FeedSource, model: Detector) -> None:
        plan = self._plan
        detector = FrameDetector.from_model(model, plan.classes, plan.spec.threshold, plan.tracker)
        roi = plan.layout.roi(feed.size)
        pipeline = TrackingPipeline(plan.tracker, self.regions, plan.ground, roi=roi)
        self._track_offset = self._last_track
        for rule in self._track_rules:
            rule.restart()
        with closing(pipeline.run(source, detector)) as items:
            for item in items:
                if not isinstance(item, TrackedFrame):
                    self._record_tracks(item.events, None, pipeline.regions)
                    continue
                self._vitals.skipped += item.info.is_still
                self._show(feed, result=item.result)
                self._record_tracks(item.result.events, item.result, pipeline.regions)
                if pipeline.regions is not (regions := self.regions):
                    self._record_tracks(pipeline.replace_regions(regions), None, regions)

    def _judge(self, feed: Feed, source: FeedSource) -> None:
        plan, steady = self._plan, self._verdict
        roi = plan.layout.roi(feed.size)
        gate = MotionGate(roi)

        def is_still(frame: Frame) -> bool:
            is_skipped = gate.is_still(frame)
            self._vitals.skipped += is_skipped
            return is_skipped

        if plan.tracker.skip_still and not isinstance(plan.model, ClipClassifier):
            source = replace(source, is_still=is_still)
        readings = read_verdicts(plan.model, source, plan.spec.threshold, roi)
        for verdict, score, reason, drift in readings:
            frame, previous = feed.latest, steady.verdict
            view = self._show(feed, verdict=verdict, score=score)
            if steady.update(verdict, frame.time):
                self._recorder.remember(f"verdict/{self.name}", verdict)
                columns = {"time": frame.time, "frame": frame.number, "kind": "verdict"}
                columns |= {"name": verdict, "previous": previous, "score": round(score, 4)}
                self._record([columns | ({"reason": reason} if reason else {})], view.timestamp)
            if change := self._setup.update(drift, self.name, None):
                log.warning("%s", change)
                name = ", ".join(change.changes) or "as trained"
                columns = {"time": frame.time, "frame": frame.number, "kind": "setup", "name": name}
                self._record([columns], view.timestamp)

    def _show(
        self,
        feed: Feed,
        result: TrackResult | None = None,
        verdict: str | None = None,
        score: float | None = None,
    ) -> View:
        is_blurred = self._site.spec.snapshots is Snapshots.BLUR
        frame, number = feed.latest, self._vitals.frames
        if result is not None and len(result) and self._track_offset:
            result = replace(result, ids=result.ids + self._track_offset)
        utc = frame.utc or time.time()
        view = View(number, frame, utc, feed.size, is_blurred, result, verdict, score)
        self._views.add(view)
        return view

    def _record_tracks(
        self, events: Sequence[TrackEvent], result: TrackResult | None, regions: Regions
    ) -> None:
        """Record the events at lines and zones, and those of the rules on them and on `result`."""
        view, now = self._views.latest, time.monotonic()
        assert view is not None
        rows = [event.to_dict() for event in events]
        for rule in self._track_rules:
            rows += rule.check_events(events, now)
            if result is not None:
                rows += rule.check_tracks(result, regions, view.size, now)
        if not rows:
            return
        for row in rows:
            if row.get("track") is not None:
                row["track"] += self._track_offset
                self._last_track = max(self._last_track, row["track"])
        self._recorder.remember(f"last track/{self.name}", self._last_track)
        self._record(rows, view.timestamp)

    def _record(self, rows: Sequence[Record], utc: float) -> None:
        """`utc` is that of the latest frame. An event may be confirmed later than it happened."""
        if not rows:
            return
        latest, events = self._views.latest, []
        snapshots: dict[View | None, bytes] = {}
        for row in rows:
            view = self._views.showing(row.get("track"))
            if view and view not in snapshots and self._site.spec.snapshots is not Snapshots.OFF:
                snapshots[view] = view.snapshot(self.regions)
            age = latest.frame.time - row["time"] if latest and "time" in row else 0
            events.append(new_event(self.name, utc - age, row, snapshots.get(view)))
        self._recorder.add(events)
