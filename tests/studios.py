"""Studios for tests: on a thread of this process or as a command, on a free port of loopback."""

import http.client
import json
import queue
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from served import PATIENCE, Answer, wait_until

import boxwood


@dataclass
class Studio:
    port: int
    token: str

    def request(self, method, path, body=None, headers=None):
        """`body` is sent as JSON unless it is bytes. `headers` replace the token's."""
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"}
        if not (body is None or isinstance(body, bytes)):
            body = json.dumps(body)
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with closing(connection):
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            contents = response.read()
        is_json = response.headers["Content-Type"] == "application/json"
        body = json.loads(contents) if is_json else contents
        return Answer(response.status, body, response.headers)

    def call(self, method, path, body=None):
        """The body of an answer that must succeed."""
        answer = self.request(method, path, body)
        assert answer.status == 200, answer.body
        return answer.body


def studio_at(announcement):
    port, token = re.search(r"http://127.0.0.1:(\d+)/#token=(\S+)", announcement).groups()
    return Studio(int(port), token)


@contextmanager
def running_studio(data, **options):
    ready = queue.Queue()
    options |= {"browser": False, "on_ready": ready.put}
    thread = threading.Thread(target=boxwood.run_studio, args=[data], kwargs=options, daemon=True)
    thread.start()
    wait_until(lambda: not ready.empty() or not thread.is_alive())
    server = ready.get_nowait()
    try:
        yield studio_at(str(server))
    finally:
        server.stop()
        thread.join(PATIENCE)
    assert not thread.is_alive()


class RestartableStudio(Studio):
    """A studio that keeps its port from one run to the next, and gets a new token each time."""

    def __init__(self, data):
        super().__init__(0, "")
        self._data, self._running = data, ExitStack()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = {"port": self.port, "training": {"automatic": False}}
        studio = self._running.enter_context(running_studio(self._data, **options))
        self.port, self.token = studio.port, studio.token

    def stop(self):
        self._running.close()


@contextmanager
def studio_command(data):
    """Yield a client and the process of `boxwood studio`, which is killed at the end."""
    command = [sys.executable, "-m", "boxwood", "studio", str(data), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield studio_at(next(line for line in process.stdout if "#token=" in line)), process
        finally:
            process.kill()
