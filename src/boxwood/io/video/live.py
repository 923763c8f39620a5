"""Keeping up with a camera or a stream, which does not wait for us."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace
from queue import Empty, Queue

from boxwood.errors import PictureError
from boxwood.io.images import Frame
from boxwood.io.video.ffmpeg import Decoder
from boxwood.io.video.sources import Source

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0  # seconds between attempts to reconnect


class Receiver:
    """Decodes on a thread of its own, keeps only the newest frame, and reconnects."""

    def __init__(self, source: Source, decoder: Decoder, wanted: range) -> None:
        self._source, self._wanted = source, wanted
        self._newest: Queue[Frame] = Queue()
        self._closed = threading.Event()
        self._failure: Exception | None = None
        self._received = self._dropped = 0
        self._began = self._time = 0.0
        self._previous_start = b""  # the first packet of the previous connection
        self._is_replay = False
        # A daemon, since FFmpeg cannot be called back from a silent connection.
        self._thread = threading.Thread(target=self._run, args=[decoder], daemon=True)

    def frames(self, is_stopped: Callable[[], bool]) -> Generator[Frame, None, None]:
        self._thread.start()
        try:
            while not is_stopped() and (self._thread.is_alive() or not self._newest.empty()):
                with suppress(Empty):
                    yield self._newest.get(timeout=0.1)
        finally:
            self._closed.set()
            self._thread.join(1)
        if self._failure:
            raise self._failure
        if self._dropped:
            log.info("%s: dropped %d frames to keep up.", self._source.name, self._dropped)

    def _run(self, decoder: Decoder | None) -> None:
        try:
            while decoder:
                with closing(decoder), suppress(PictureError):
                    self._receive(decoder)
                # A stalled stream may well send its last key frame again, which is no replay.
                self._previous_start = b"" if decoder.timed_out else decoder.first_packet
                decoder = self._reconnect()
        except Exception as error:
            self._failure = error

    def _receive(self, decoder: Decoder) -> None:
        """Numbers and times run on from the last connection's."""
        offset = 0.0
        for frame in decoder.frames():
            if not self._received:
                self._began = time.monotonic()
            elif not frame.number:
                if self._detect_replay(decoder):
                    return
                offset = max(time.monotonic() - self._began, self._time + 1 / decoder.rate)
            self._time = round(offset + frame.time, 6)
            if self._received in self._wanted:
                with suppress(Empty):
                    self._newest.get_nowait()
                    self._dropped += 1
                self._newest.put(replace(frame, number=self._received, time=self._time))
            self._received += 1
            if self._is_done():
                return

    def _detect_replay(self, decoder: Decoder) -> bool:
        """A file that is served without a length looks live, until it starts over."""
        if decoder.may_be_file and decoder.first_packet == self._previous_start:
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
        log.warning("%s: lost after %d frames. Reconnecting.", self._source.name, self._received)
        pause = _FIRST_PAUSE
        while not self._closed.wait(pause):
            with suppress(PictureError):
                decoder = Decoder(self._source)
                log.info("%s: connected again.", self._source.name)
                return decoder
            pause = min(2 * pause, _LONGEST_PAUSE)
        return None

    def _is_done(self) -> bool:
        return self._closed.is_set() or self._is_replay or self._received > self._wanted[-1]
