import errno
import itertools
import re
import socket
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from videos import PASSWORD, camera, greys, number_of, write_seq, write_video

from boxwood import BoxwoodError, read_video
from boxwood.errors import PictureError, UsageError
from boxwood.io.video import ffmpeg
from boxwood.io.video.mp4 import open_mp4, read_metadata
from boxwood.io.video.seq import open_seq
from boxwood.io.video.sources import source_of, without_secrets

NOISE = list(np.random.default_rng(0).integers(0, 256, (50, 48, 64, 3), np.uint8))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264", "rtsp: ü.MOV"])
def test_frames_keep_their_numbers_and_times(tmp_path, name):
    path = write_video(tmp_path / name, greys(40))
    frames = list(read_video(path, start=3, every=12, threads=2))
    assert [f.number for f in frames] == [number_of(f.read()) for f in frames] == [3, 15, 27, 39]
    assert [f.time for f in frames] == pytest.approx([0.12, 0.6, 1.08, 1.56])


def test_uneven_frames_have_their_own_times(tmp_path):
    path = write_video(tmp_path / "a.mkv", greys(4), milliseconds=[500, 540, 1500, 1510])
    assert [frame.time for frame in read_video(path)] == [0, 0.04, 1, 1.01]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_the_containers_rotation_is_applied(tmp_path, quarters, mirrored):
    def turn(stream):
        stream.set_display_rotation(90 * quarters, hflip=mirrored)

    (frame,) = read_video(write_video(tmp_path / "a.mov", NOISE[:1], "png", prepare=turn))
    upright = np.rot90(NOISE[0], quarters)
    assert np.array_equal(frame.read(), upright[:, ::-1] if mirrored else upright)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_tags_need_not_be_utf8(tmp_path, name):
    def tag(stream):
        stream.container.metadata["comment"] = stream.metadata["title"] = "caf? door"

    path = write_video(tmp_path / name, greys(3), prepare=tag)
    assert b"caf? door" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"caf? door", "café door".encode("latin-1")))
    assert [number_of(frame.read()) for frame in read_video(path)] == [0, 1, 2]
    if name == "a.mp4":
        assert read_metadata(path).get("comment").endswith(" door")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.seq"])
def test_a_cut_file_gives_its_frames_and_then_says_where(tmp_path, name, threads):
    path = tmp_path / name
    if name == "a.seq":
        write_seq(path, NOISE)
    else:
        write_video(path, NOISE, "mjpeg", **({"movflags": "faststart"} if "mp4" in name else {}))
    content = path.read_bytes()
    image_start = b"\x89PNG" if name == "a.seq" else b"\xff\xd8\xff"
    starts = [found.start() for found in re.finditer(image_start, content)]
    assert len(starts) == len(NOISE)
    path.write_bytes(content[: (starts[30] + starts[31]) // 2])
    frames = []
    with pytest.raises(PictureError) as caught:
        frames.extend(read_video(path, threads=threads))
    assert len(frames) == 30
    assert "breaks off after frame 29," in str(caught.value)
    assert len(list(read_video(path, stop=10))) == 10


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4", "concat.avi", "session.mp4"])
def test_a_local_playlist_is_not_followed(tmp_path, name):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        url = f"http://127.0.0.1:{port}/a.ts"
        (tmp_path / name).write_text(
            {
                "list": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
                "concat": f"ffconcat version 1.0\nfile {url}\n",
                "session": f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 26\n",
            }[name.partition(".")[0]]
        )
        with pytest.raises(PictureError, match="playlists are not followed"):
            read_video(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("padding", [0, 8])
@pytest.mark.parametrize("format", ["PNG", "raw"])
def test_seq_is_read_in_any_order_and_timed_by_its_timestamps(tmp_path, format, padding):
    path = write_seq(tmp_path / "a.seq", NOISE[:5], format, padding)
    assert all(np.array_equal(open_seq(path).read(n), NOISE[n]) for n in (4, 0, 2))
    video = read_video(path)
    assert (video.rate, [frame.time for frame in video]) == (20, [0, 0.05, 0.1, 0.15, 0.2])


def test_a_real_seq(shared_data):
    frames = list(read_video(shared_data / "video/seq/peds30.seq"))
    assert [frame.read().shape for frame in frames] == [(480, 640, 3)] * 30
    assert frames[-1].time == 0.957


@pytest.mark.parametrize("name", ["a.seq", "raw.seq", "a.mp4"])
@given(st.lists(st.tuples(st.integers(540, 1400), st.integers(0, 255)), max_size=8))
def test_a_damaged_video_gives_frames_or_our_own_error(tmp_path_factory, name, changes):
    path = tmp_path_factory.mktemp("damaged") / name
    if name == "a.mp4":
        write_video(path, greys(4, 16, 16))
    else:
        write_seq(path, greys(4, 8, 8), "raw" if "raw" in name else "PNG")
    content = bytearray(path.read_bytes())
    for place, value in changes:
        content[place % len(content)] = value
    path.write_bytes(content)
    try:
        outcome = {frame.read().shape[2] for frame in read_video(path)}
    except PictureError as error:
        outcome = name in str(error)
    assert outcome in ({3}, True)


def test_a_drawing_of_odd_size_is_h264_that_browsers_take(tmp_path):
    colour = np.full((33, 47, 3), (220, 40, 90), np.uint8)
    with open_mp4(tmp_path / "a.mp4", 25) as mp4:
        for seconds in (2, 2.04, 3):
            mp4.write(colour, seconds)
    with av.open(tmp_path / "a.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 48, 34)
    content = (tmp_path / "a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    frames = list(read_video(tmp_path / "a.mp4"))
    assert [frame.time for frame in frames] == [0, 0.04, 1]
    assert frames[0].read()[16, 16].tolist() == pytest.approx([220, 40, 90], abs=4)


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_live_source_reconnects_and_drops_stale_frames(scheme, caplog):
    frames = []
    with camera(scheme, greys(50)) as url, read_video(url) as video:
        assert video.is_live
        for frame in video:
            frames.append(frame)
            time.sleep(0.05)
            if frame.number > 60:
                break
    assert len(frames) < 40
    assert all(number_of(frame.read()) == frame.number % 50 for frame in frames)
    assert all(a.number < b.number and a.time < b.time for a, b in itertools.pairwise(frames))
    assert "Reconnecting" in caplog.text
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.ts", "libx264", {}),
        ("a.h264", "libx264", {}),
        ("a.mkv", "libx264", {"live": "1"}),
        ("a.mjpeg", "mjpeg", {}),
    ],
)
def test_a_recording_at_a_url_is_read_whole_and_once(tmp_path, name, codec, options):
    recording = write_video(tmp_path / name, greys(20), codec, **options).read_bytes()
    with camera("http", [], recording) as url, read_video(f"{url}/{name}") as video:
        assert not video.is_live
        assert [number_of(frame.read()) for frame in video] == list(range(20))


@pytest.mark.parametrize("count", [500, 900])  # less and more than is read ahead
@pytest.mark.parametrize("name", ["a.ts", "a.h264"])
def test_a_recording_of_no_stated_length_is_recognised_by_its_speed(
    tmp_path, monkeypatch, name, count
):
    monkeypatch.setattr(ffmpeg, "_READ_AHEAD", 60)
    recording = write_video(tmp_path / name, greys(count, 16, 16)).read_bytes()
    with camera("http", [], recording, states_length=False) as url:
        frames = read_video(f"{url}/{name}", stop=1000)
        assert [frame.number for frame in frames] == list(range(count))


@pytest.mark.parametrize(("ending", "last"), [("/a.ts", 19), ("", 49)])
def test_a_slow_file_url_ends_when_it_starts_over(tmp_path, monkeypatch, ending, last):
    monkeypatch.setattr(ffmpeg, "_READ_AHEAD", -1)
    recording = write_video(tmp_path / "a.ts", greys(20)).read_bytes()
    with camera("http", [], recording, states_length=False) as url:
        assert [frame.number for frame in read_video(url + ending, stop=50)][-1] == last


class PolledCamera:
    """Stands in for FFmpeg's macOS camera, which answers EAGAIN between frames."""

    def __init__(self, container, frames):
        self.container, self.duration, self.size = container, None, -1
        self.packets = itertools.islice(container.demux(), frames)

    def __getattr__(self, name):
        return getattr(self.container, name)

    def demux(self):
        yield from itertools.islice(self.packets, 1)
        raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")


def test_a_camera_with_no_frame_ready_is_lost_only_after_the_timeout(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.avi", greys(10), "mjpeg")
    monkeypatch.setattr(ffmpeg, "open_container", lambda *_: PolledCamera(av.open(path), frames=8))
    monkeypatch.setattr(ffmpeg, "TIMEOUT", 0.5)
    frames = []
    with pytest.raises(PictureError, match="breaks off after frame 7"):
        frames.extend(ffmpeg.Decoder(source_of("camera:test")).frames())
    assert [number_of(frame.read()) for frame in frames] == list(range(8))


@pytest.mark.parametrize("starts", [(20, 0), (0, 0, 0), (500, 0, 100)])
def test_times_run_on_through_joined_recordings(tmp_path, starts):
    joined = tmp_path / "joined.ts"
    with joined.open("wb") as file:
        for start in starts:
            stamps = [1000 * start + 40 * number for number in range(10)]
            file.write(write_video(tmp_path / "a.ts", greys(10), milliseconds=stamps).read_bytes())
    times = np.array([frame.time for frame in read_video(joined)])
    assert len(times) == 10 * len(starts)
    assert times[:20] == pytest.approx(0.04 * np.arange(20))
    assert (np.diff(times) > 0).all()


@pytest.mark.parametrize(("quarters", "aspect"), [(0, Fraction(4, 3)), (1, Fraction(3, 4))])
def test_a_drawing_keeps_the_pixel_aspect_ratio(tmp_path, run, quarters, aspect):
    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(90 * quarters)

    source = write_video(tmp_path / "a.mov", greys(2), prepare=stretch)
    run("detect", source, "--model", "people", "--draw", tmp_path / "drawn")
    with av.open(tmp_path / "drawn/a.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == aspect


def test_a_fragmented_video_plays_after_its_process_dies(tmp_path):
    script = """
import os, pathlib, sys, numpy as np
from boxwood.io.video.mp4 import open_mp4
with open_mp4(pathlib.Path(sys.argv[1]), 25, threads=2, fragmented=True) as mp4:
    for number in range(50):
        mp4.write(np.full((48, 64, 3), 5 * number, np.uint8), number / 25)
    os._exit(0)  # as after SIGKILL, nothing is flushed or closed
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "new/a.mp4"], check=True)
    frames = list(read_video(tmp_path / "new/a.mp4"))
    assert len(frames) >= 50 - 13
    assert [number_of(frame.read()) for frame in frames] == list(range(len(frames)))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(len(frames)) / 25)


def test_a_fragmented_video_keeps_every_frame_after_an_error(tmp_path):
    with suppress(KeyboardInterrupt), open_mp4(tmp_path / "a.mp4", 25, fragmented=True) as mp4:
        for rgb, seconds in zip(greys(4), (0, 0.04, 3, 3.2), strict=True):
            mp4.write(rgb, seconds)
        raise KeyboardInterrupt
    assert [frame.time for frame in read_video(tmp_path / "a.mp4")] == [0, 0.04, 3, 3.2]


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_refused_password_is_not_in_the_traceback(scheme):
    with camera(scheme, greys(1)) as url, pytest.raises(BoxwoodError, match="401") as caught:
        read_video(url.replace(PASSWORD, PASSWORD * 2))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://me:p@ss/?#@cam:554/one", "rtsp://cam:554/one"),
        ("http://cam/video.cgi?user=me&pwd=a@b", "http://cam/video.cgi"),
        ("rtsp://cam/user=me&password=a/b&channel=1", "rtsp://cam/user=me&password=***&channel=1"),
        ("rtsp:/me:secret@cam/one", "rtsp:/cam/one"),
        ("me:secret@cam/one", "cam/one"),
    ],
)
def test_names_have_no_secrets(url, shown):
    assert without_secrets(url) == shown


@pytest.mark.parametrize("url", ["rtsp://me:se/cret@cam/one", "ftp://me:secret@cam/one"])
def test_a_url_that_cannot_be_right_is_refused_unopened(url):
    with pytest.raises(UsageError, match=r"^\w+://cam/one: "):
        source_of(url)


@pytest.mark.parametrize(
    ("system", "given", "expected"),
    [
        ("linux", "camera:1", ("v4l2", "/dev/video1")),
        ("linux", "0", ("v4l2", "/dev/video0")),
        ("darwin", "camera:0", ("avfoundation", "0:none")),
        ("win32", "camera:USB Camera", ("dshow", "video=USB Camera")),
    ],
)
def test_cameras_are_named_as_each_system_wants(monkeypatch, system, given, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        source = source_of(given)
    assert (source.device, source.target) == expected


def test_pyav_is_not_loaded_for_images():
    code = "import sys, boxwood.api.detect; sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
