"""Videos whose every frame is known, and a camera that serves them on loopback."""

import base64
import io
import re
import socketserver
import ssl
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from urllib.parse import urlsplit

import av
import numpy as np
from generated import scene
from PIL import Image

USER, PASSWORD = "admin", "hunter2"
_CREDENTIALS = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def greys(count, width=64, height=48):
    """Frames that tell their number by their shade."""
    return [np.full((height, width, 3), 5 * n % 250, np.uint8) for n in range(count)]


def number_of(rgb):
    return round(rgb.mean() / 5)


def write_video(path, frames, codec="libx264", milliseconds=None, prepare=None, **options):
    """25 frames a second, unless `milliseconds` gives each frame's time."""
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, 25)
        encoder = stream.codec_context
        encoder.height, encoder.width, _ = frames[0].shape
        encoder.pix_fmt = {"mjpeg": "yuvj420p", "png": "rgb24"}.get(codec, "yuv420p")
        encoder.thread_count = 1  # by default it is the machine's cores, and the bytes depend on it
        unit = encoder.time_base = Fraction(1, 1000 if milliseconds else 25)
        if prepare:
            prepare(stream)
        for number, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb)
            frame.pts, frame.time_base = milliseconds[number] if milliseconds else number, unit
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_scenes(path, count, each=1):
    """`count` scenes of a disc and a bar, each held for `each` frames. Returns their boxes."""
    rng = np.random.default_rng(7)
    scenes = [scene(rng) for _ in range(count)]
    write_video(path, [np.asarray(image) for image, _ in scenes for _ in range(each)])
    return [boxes for _, boxes in scenes]


def encoded(rgb, format):
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, format)
    return file.getvalue()


def write_seq(path, frames, format="PNG", padding=0):
    """Norpix's layout. The stamps are 50 ms apart, though the header says 30 frames a second."""
    height, width, _ = frames[0].shape
    distance = 3 * width * height + 8 + padding
    header = bytearray(1024)
    struct.pack_into("<I24sii", header, 0, 0xFEED, "Norpix seq".encode("utf-16-le"), 3, 1024)
    code = {"PNG": 1, "JPEG": 201, "raw": 200}[format]
    fields = width, height, 24, 8, 3 * width * height, code, len(frames), 0, distance, 30.0
    struct.pack_into("<9Id", header, 548, *fields)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(header)
        for number, rgb in enumerate(frames):
            if format == "raw":
                file.write(rgb[..., ::-1].tobytes())
            else:
                image = encoded(rgb, format)
                file.write(struct.pack("<I", len(image) + 4) + image)
            file.write(struct.pack("<IH2x", *divmod(7900 + 50 * number, 1000)) + bytes(padding))
    return path


@contextmanager
def camera(scheme, frames, recording=None, states_length=True):
    """The URL of a `camera_server` without TLS."""
    with camera_server(frames, recording, states_length) as server:
        yield server.url(scheme)


@contextmanager
def camera_server(frames, recording=None, states_length=True, certificate=None):
    """A camera that wants a password, and hangs up each time it has sent `frames`.

    It speaks H.264 over RTSP, or Motion JPEG over HTTP; or serves a `recording`'s bytes. With the
    path of a `certificate`, whose key is beside it, it speaks TLS. Fill its `files` with bytes
    and its `redirects` with URLs, by path. It keeps the `requests` that it got.
    """
    with _Server(("127.0.0.1", 0), _Camera) as server:
        server.frames, server.recording, server.states_length = frames, recording, states_length
        server.certificate, server.files, server.redirects, server.requests = (
            certificate,
            {},
            {},
            [],
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = wants_password = True

    def url(self, scheme, path="/live"):
        return f"{scheme}://{USER}:{PASSWORD}@127.0.0.1:{self.server_address[1]}{path}"

    def finish_request(self, request, address):
        if not self.certificate:
            super().finish_request(request, address)
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.certificate.with_suffix(".key"))
        with suppress(OSError), context.wrap_socket(request, server_side=True) as secure:
            super().finish_request(secure, address)


class _Camera(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while request := "".join(iter(lambda: self.rfile.readline().decode().lstrip(), "")):
                if self.answer(request):
                    return

    def answer(self, request):
        self.server.requests.append(request)
        method, target, version = request.split()[:3]
        path = urlsplit(target).path
        sequence = "".join(re.findall(r"CSeq: \d+\r\n", request))

        def reply(headers="", body=b"", status="200 OK"):
            has_length = self.server.states_length and "multipart" not in headers
            length = f"Content-Length: {len(body)}\r\n" if has_length else ""
            self.wfile.write(f"{version} {status}\r\n{sequence}{headers}{length}\r\n".encode())
            self.wfile.write(body)

        if path in self.server.redirects:
            reply(f"Location: {self.server.redirects[path]}\r\n", status="302 Found")
        elif self.server.wants_password and _CREDENTIALS not in request:
            reply('WWW-Authenticate: Basic realm="camera"\r\n', status="401 Unauthorized")
        elif method == "DESCRIBE":
            reply(body=b"v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n")
        elif method == "SETUP":
            reply("Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n")
        elif method == "PLAY":
            reply()
            self.send(_rtp(self.server.frames))
        elif path in self.server.files:
            content = self.server.files[path]
            if span := re.search(r"Range: bytes=(\d+)-(\d+)", request):
                first, last = map(int, span.groups())
                header = f"Content-Range: bytes {first}-{last}/{len(content)}\r\n"
                reply(header, content[first : last + 1], "206 Partial Content")
            else:
                reply(body=content)
        elif method == "GET" and self.server.recording:
            reply(body=self.server.recording)
        elif method == "GET":
            reply("Content-Type: multipart/x-mixed-replace;boundary=frame\r\n")
            part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
            images = [encoded(rgb, "JPEG") for rgb in self.server.frames]
            self.send(part % (len(jpeg), jpeg) for jpeg in images)
        else:
            reply()
        return method in ("GET", "PLAY")

    def send(self, frames):
        for frame in frames:
            self.wfile.write(frame)
            time.sleep(0.005)


def _rtp(frames):
    """Each frame as RTP packets of one NAL unit, interleaved in the RTSP connection."""
    codec = av.CodecContext.create("libx264", "w")
    codec.height, codec.width, _ = frames[0].shape
    codec.pix_fmt, codec.framerate, codec.options = "yuv420p", 25, {"tune": "zerolatency"}
    sent = 0
    for number, rgb in enumerate(frames):
        (packet,) = codec.encode(av.VideoFrame.from_ndarray(rgb))
        units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
        for unit in units:
            sent += 1
            kind = 96 | 128 * (unit is units[-1])
            head = struct.pack(
                ">cBHBBHII", b"$", 0, 12 + len(unit), 128, kind, sent, 3600 * number, 1
            )
            yield head + unit
