"""Servers for tests. Each runs on a thread of this process, on a free port of loopback."""

import http.client
import json
import queue
import socket
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import boxwood

GOLDEN = Path(__file__).parent / "golden" / "v1"
SCENE = (GOLDEN / "scene.png").read_bytes()
PATIENCE = 120  # seconds; the first run compiles kernels


class Answer(NamedTuple):
    status: int
    body: Any  # parsed, if it is JSON
    headers: Any


def read_answer(response):
    body = response.read()
    is_json = response.headers["Content-Type"] == "application/json"
    return Answer(response.status, json.loads(body) if is_json else body.decode(), response.headers)


@dataclass
class Client:
    port: int
    server: Any = None

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with closing(connection):
            connection.request(method, path, body, headers or {})
            return read_answer(connection.getresponse())

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def predict(self, body=SCENE, query="", headers=None):
        return self.request("POST", f"/predict{query}", body, headers)

    def upload(self, *parts, query=""):
        """Post a form. Each part is its Content-Disposition's parameters, and its bytes."""
        body = b"".join(
            f"--edge\r\nContent-Disposition: form-data; {names}\r\n\r\n".encode() + data + b"\r\n"
            for names, data in parts
        )
        form = {"Content-Type": "multipart/form-data; boundary=edge"}
        return self.predict(body + b"--edge--\r\n", query, form)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def begin_upload(self, length, more_headers=""):
        """A socket that has sent a request's headers, and none of its body."""
        connection = self.connect()
        head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
        connection.sendall(f"{head}{more_headers}\r\n".encode())
        return connection


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return read_answer(response)


@contextmanager
def serving(model, **options):
    ready = queue.Queue()
    options |= {"port": 0, "threads": 1, "on_ready": ready.put}
    thread = threading.Thread(target=boxwood.serve, args=[model], kwargs=options, daemon=True)
    thread.start()
    wait_until(lambda: not ready.empty() or not thread.is_alive())
    server = ready.get_nowait()
    try:
        yield Client(int(server.url.rpartition(":")[2]), server)
    finally:
        server.stop()
        thread.join(PATIENCE)
    assert not thread.is_alive()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class GatedBackend:
    """A classifier's backend whose calls wait while its gate is closed."""

    def __init__(self, backend):
        self.settings, self._backend = backend.settings, backend
        self.gate = threading.Event()
        self.gate.set()
        self.shapes = []  # of the images that it has been given

    def predict(self, rgb):
        self.shapes.append(rgb.shape)
        assert self.gate.wait(PATIENCE)
        return self._backend.predict(rgb)


def gated_model(threads=1):
    model = boxwood.load(GOLDEN / "cnn.onnx", threads=threads)
    return replace(model, backend=GatedBackend(model.backend))
