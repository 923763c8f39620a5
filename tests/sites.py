"""What `watch` runs against: MediaMTX, Mosquitto and a webhook on loopback, and a test scene."""

import getpass
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import av
import numpy as np
import yaml
from generated import HEIGHT, WIDTH, ground
from paho.mqtt import client as mqtt
from PIL import ImageDraw
from videos import write_video

DISC_MODEL = str(Path(__file__).parent / "golden" / "release_2" / "acf.boxwood")
MIDDLE = [WIDTH // 2, 0, WIDTH // 2, HEIGHT]  # the line that `write_passing_disc` crosses
HOST = "127.0.0.1"


def missing_servers():
    """Why the real servers cannot be run, or None."""
    missing = [name for name in ("mediamtx", "mosquitto") if not shutil.which(name)]
    return f"needs {' and '.join(missing)} on the PATH" if missing else None


def wait_for(condition, seconds=30, step=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited for {seconds} s in vain"
        time.sleep(step)
    return value


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def write_clip(path, frames, rate, **options):
    """H.264 as a camera sends it: no B-frames, and a key frame each second."""

    def prepare(stream):
        stream.codec_context.framerate = Fraction(rate)
        stream.options = {"g": str(rate), "bf": "0", "preset": "veryfast", **options}

    milliseconds = [round(1000 * number / rate) for number in range(len(frames))]
    return write_video(path, frames, milliseconds=milliseconds, prepare=prepare)


def write_passing_disc(path, rate=10, seconds=2):
    """A red disc goes from left to right and back, so that the clip can be looped."""
    background, frames = ground(np.random.default_rng(0)), []
    for phase in np.linspace(-1, 1, round(rate * seconds), endpoint=False):
        image, x = background.copy(), 8 + (WIDTH - 60) * (1 - abs(phase))
        ImageDraw.Draw(image).ellipse((x, 30, x + 43, 73), "red")
        frames.append(np.asarray(image))
    return write_clip(path, frames, rate)


class Service:
    """Something that can be started and stopped again and again, and runs within a block."""

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Server(Service):
    process = None

    def start(self):
        output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, cwd=self.folder, **output)
        wait_for(lambda: is_listening(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()


class MediaMtx(Server):
    """By default it would listen on every address, with several protocols."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        settings = {"rtspAddress": f"{HOST}:{self.port}", "rtspTransports": ["tcp"]}
        settings |= dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False)
        (folder / "mediamtx.yml").write_text(yaml.dump(settings | {"paths": {"all_others": None}}))
        self.command = ["mediamtx", "mediamtx.yml"]

    def url(self, name):
        return f"rtsp://{HOST}:{self.port}/{name}"


class Mosquitto(Server):
    """When it stops, it saves what a subscriber has yet to get."""

    def __init__(self, folder, login=None):
        self.folder, self.port = folder, free_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        settings = [f"listener {self.port} {HOST}", f"user {getpass.getuser()}"]
        settings += ["persistence true", "max_queued_messages 0"]
        if login:
            make = ["mosquitto_passwd", "-c", "-b", "passwords", *login]
            subprocess.run(make, cwd=folder, check=True, capture_output=True)
        settings.append("password_file passwords" if login else "allow_anonymous true")
        (folder / "mosquitto.conf").write_text("\n".join([*settings, ""]))
        self.command = ["mosquitto", "-c", "mosquitto.conf"]

    def stop(self):
        self.process.terminate()
        self.process.wait()


class Subscriber(Service):
    """Collects the topic and the record of each message."""

    def __init__(self, port, login=None):
        self.messages, self._port = [], port
        self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "test", clean_session=False)
        self._client.reconnect_delay_set(1, 1)
        self._client.on_message = lambda _client, _data, message: self.messages.append(
            (message.topic, json.loads(message.payload))
        )
        if login:
            self._client.username_pw_set(*login)

    @property
    def records(self):
        return [record for _, record in self.messages]

    def start(self):
        is_subscribed = threading.Event()
        self._client.on_subscribe = lambda *_: is_subscribed.set()
        self._client.connect(HOST, self._port)
        self._client.subscribe("#", qos=1)
        self._client.loop_start()
        assert is_subscribed.wait(10)

    def stop(self):
        self._client.disconnect()
        self._client.loop_stop()


class WebhookServer(Service):
    """Keeps each accepted request's record, time and headers. Set `status` to refuse them."""

    def __init__(self):
        self.port, self.status = free_port(), 200
        self.url = f"http://{HOST}:{self.port}/events"
        self.records, self.times, self.headers = [], [], []

    def start(self):
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"  # with no length in its answers, as a quick script has

            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), webhook.status
                if status == 200:
                    webhook.records.append(json.loads(body))
                    webhook.times.append(time.time())
                    webhook.headers.append(self.headers)
                self.send_response(status)
                self.send_header("Location", webhook.url)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, self.port), Handler)
        self._server.handle_error = lambda *_: None  # a client that was killed
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class Publisher(Service):
    """A camera: sends a clip of `write_clip` to an RTSP server in real time, in a loop."""

    def __init__(self, clip, url, rate):
        self._clip, self._url, self._rate = clip, url, rate
        self.is_stalled = False  # connected, and sending nothing
        self.sent = []  # POSIX seconds of each frame

    def start(self):
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self):
        self._stopped.set()
        self._thread.join()

    def numbers(self, length):
        """The clip's frames to send."""
        return (number % length for number in count())

    def _run(self):
        while not self._stopped.wait(0.2):
            with suppress(av.FFmpegError), av.open(str(self._clip)) as clip:
                self._send(clip)

    def _send(self, clip):
        packets = [(bytes(one), one.is_keyframe) for one in clip.demux() if one.size]
        with av.open(self._url, "w", "rtsp", container_options={"rtsp_transport": "tcp"}) as server:
            stream = server.add_stream_from_template(clip.streams.video[0])
            started = time.monotonic()
            for index, number in enumerate(self.numbers(len(packets))):
                if self._stopped.wait(started + index / self._rate - time.monotonic()):
                    return
                if not self.is_stalled:
                    packet = av.Packet(packets[number][0])
                    packet.stream, packet.time_base = stream, Fraction(1, self._rate)
                    packet.pts = packet.dts = index
                    packet.is_keyframe = packets[number][1]
                    self.sent.append(time.time())
                    server.mux(packet)
            self._stopped.set()


class Watch(Service):
    """`boxwood watch` in a process of its own, for a site that is given as plain values."""

    def __init__(self, folder, site, *options, environment=None):
        self.port, self.data = free_port(), folder / site.get("data", "site-data")
        self.log, self._environment = folder / "watch.log", environment
        (folder / "site.yaml").write_text(yaml.safe_dump(site, sort_keys=False))
        self._command = [sys.executable, "-m", "boxwood", "watch", str(folder / "site.yaml")]
        self._command += ["--port", str(self.port), *options]

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._environment
            )
        wait_for(lambda: self.process.poll() is not None or self.health(), seconds=120, step=0.2)

    def stop(self):
        self.process.terminate()
        return self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def health(self):
        """What `/health` answers, or None."""
        try:
            with urllib.request.urlopen(f"http://{HOST}:{self.port}/health") as answer:
                return json.load(answer)
        except urllib.error.HTTPError as answer:
            return json.load(answer)
        except OSError:
            return None

    def query(self, sql):
        with closing(sqlite3.connect(self.data / "boxwood-watch.sqlite")) as database:
            return database.execute(sql).fetchall()

    def stored(self):
        """The record of each event in the database, in order."""
        rows = self.query("SELECT record FROM events ORDER BY number")
        return [json.loads(record) for (record,) in rows]


def first_arrivals(records):
    """The records without their repeats, each of which must equal its first."""
    by_id = {}
    for record in records:
        assert by_id.setdefault(record["id"], record) == record
    return list(by_id.values())
