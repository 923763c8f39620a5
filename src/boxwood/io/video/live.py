"""Reading a camera or a stream in real time, with dropped frames and reconnection."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from queue import Empty, Queue

from boxwood.errors import CertificateError, PictureError
from boxwood.io.images import Frame
from boxwood.io.video.ffmpeg import Decoder
from boxwood.io.video.sources import TIMEOUT, Source
from boxwood.runtime.events import ConnectionChanged, FramesDropped, emit
from boxwood.runtime.text import plural

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0  # seconds between attempts to reconnect
_FIRST_REPORT, _LONGEST_SILENCE = 1.0, 60.0  # seconds between reports of dropped frames
_BACKLOG_SECONDS, _MAX_BACKLOG = 0.5, 8  # of frames that may wait in a `ConnectionReader`
_STARTING_SECONDS = 2.0  # of video, in which it drops none


class LiveReader:
    """Decodes on a thread of its own, keeps only the newest frame, and reconnects."""

    def __init__(self, source: Source, decoder: Decoder, wanted: range) -> None:
        self._source, self._wanted = source, wanted
        self._newest: Queue[Frame] = Queue()
        self._changes: Queue[ConnectionChanged] = Queue()  # to emit on the caller's thread
        self._closed = threading.Event()
        self._error: Exception | None = None
        self.dropped = 0  # of the wanted frames
        self._received = self._offered = self._reported = self._emitted = self._connection = 0
        self._start_time = self._time = 0.0
        self._previous_first_packet = b""
        self._is_replay = False
        # A daemon, since FFmpeg cannot be interrupted on a silent connection.
        self._thread = threading.Thread(target=self._run, args=[decoder], daemon=True)

    def frames(self, is_stopped: Callable[[], bool]) -> Generator[Frame, None, None]:
        """Yield the newest frame each time, until `is_stopped()` or the last wanted frame."""
        self._thread.start()
        pause, reported_at = _FIRST_REPORT, time.monotonic()
        try:
            while not is_stopped() and (self._thread.is_alive() or not self._newest.empty()):
                frame = None
                with suppress(Empty):
                    frame = self._newest.get(timeout=0.1)
                self._emit_events()
                if frame:
                    yield frame
                if time.monotonic() - reported_at >= pause and self._report_dropped():
                    pause, reported_at = min(2 * pause, _LONGEST_SILENCE), time.monotonic()
        finally:
            self._closed.set()
            self._thread.join(1)
            self._report_dropped()
        if self._error:
            raise self._error

    def _emit_events(self) -> None:
        while not self._changes.empty():
            emit(self._changes.get())
        if self.dropped > self._emitted:
            self._emitted = self.dropped
            emit(FramesDropped(self._source.name, self._emitted))

    def _report_dropped(self) -> bool:
        """Warn of the frames that were dropped so far, if there are more than at the last time."""
        if self.dropped == self._reported:
            return False
        self._reported = self.dropped
        log.warning(
            "%s: dropped %d of %s to keep up, and what only they showed is missed. "
            "A faster model, more --threads or a smaller stream drops fewer.",
            self._source.name,
            self._reported,
            plural(self._offered, "frame"),
        )
        return True

    def _run(self, decoder: Decoder | None) -> None:
        try:
            while decoder:
                with closing(decoder), _retrying():
                    self._receive(decoder)
                # A stalled stream may resend its last key frame, which is not a replay.
                self._previous_first_packet = b"" if decoder.timed_out else decoder.first_packet
                decoder = self._reconnect()
        except Exception as error:
            self._error = error

    def _receive(self, decoder: Decoder) -> None:
        """Queue the frames of one connection. Numbers and times continue from the last one's."""
        offset = 0.0
        for frame in decoder.frames():
            if not self._received:
                self._start_time = time.monotonic()
            elif not frame.number:
                if self._detect_replay(decoder):
                    return
                self._connection += 1
                offset = max(time.monotonic() - self._start_time, self._time + 1 / decoder.rate)
            self._time = round(offset + frame.time, 6)
            if self._received in self._wanted:
                self._offered += 1
                self._offer(
                    replace(
                        frame,
                        number=self._received,
                        time=self._time,
                        connection=self._connection,
                        utc=time.time(),
                    )
                )
            self._received += 1
            if self._is_done():
                return

    def _offer(self, frame: Frame) -> None:
        self._drop_oldest()
        self._newest.put(frame)

    def _drop_oldest(self) -> None:
        with suppress(Empty):
            self._newest.get_nowait()
            self.dropped += 1

    def _detect_replay(self, decoder: Decoder) -> bool:
        """A file that is served without a length looks live, until it starts over."""
        if decoder.may_be_file and decoder.first_packet == self._previous_first_packet:
            log.warning(
                "%s: is a recording, but its server states no length, so it was read as a live "
                "source. Download it to get every frame.",
                self._source.name,
            )
            self._is_replay = True
        return self._is_replay

    def _reconnect(self) -> Decoder | None:
        if self._is_done():
            return None
        log.warning(
            "%s: lost after %s. Reconnecting.", self._source.name, plural(self._received, "frame")
        )
        self._changes.put(ConnectionChanged(self._source.name, is_connected=False))
        pause = _FIRST_PAUSE
        while not self._closed.wait(pause):
            with _retrying():
                decoder = Decoder(self._source)
                log.info("%s: connected again.", self._source.name)
                self._changes.put(ConnectionChanged(self._source.name, is_connected=True))
                return decoder
            pause = min(2 * pause, _LONGEST_PAUSE)
        return None

    def _is_done(self) -> bool:
        return self._closed.is_set() or self._is_replay or self._received > self._wanted[-1]


class ConnectionReader(LiveReader):
    """Reads one connection for a supervisor, which reconnects and reports by itself.

    A few frames may wait, since cameras share cores. A recording plays in real time.
    """

    def __init__(self, source: Source, decoder: Decoder, wanted: range) -> None:
        super().__init__(source, decoder, wanted)
        backlog = _BACKLOG_SECONDS * decoder.rate / wanted.step
        self._newest = Queue(min(max(round(backlog), 1), _MAX_BACKLOG))
        self._is_recording = not decoder.is_live
        self._progress = 0, time.monotonic()  # the frames received, and when that last changed

    def _run(self, decoder: Decoder | None) -> None:
        assert decoder is not None
        try:
            with closing(decoder):
                self._receive(decoder)
        except Exception as error:
            self._error = error

    def _offer(self, frame: Frame) -> None:
        if self._is_recording:
            self._closed.wait(self._start_time + frame.time - time.monotonic())
            frame = replace(frame, utc=time.time())
        # A connection starts with a burst, and a model's first call is slow.
        while frame.time < _STARTING_SECONDS and self._newest.full() and not self._is_done():
            waited_from = time.monotonic()
            self._closed.wait(0.02)
            self._start_time += time.monotonic() - waited_from
        if self._newest.full():
            self._drop_oldest()
        self._newest.put(frame)

    def _emit_events(self) -> None:
        """Also give up on a stream that sends only sound, for which FFmpeg would wait for ever."""
        super()._emit_events()
        received, since = self._progress
        if self._received != received or self._is_recording or self._newest.qsize():
            self._progress = self._received, time.monotonic()
        elif time.monotonic() - since > 2 * TIMEOUT:
            raise PictureError(f"{self._source.name}: sends no frames. Check the camera.")

    def _report_dropped(self) -> bool:
        return False


@contextmanager
def _retrying() -> Iterator[None]:
    """Suppress the errors that a new connection may cure."""
    try:
        yield
    except CertificateError:
        raise
    except PictureError:
        pass
