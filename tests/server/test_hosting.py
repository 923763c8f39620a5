import logging
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from served import GOLDEN, PATIENCE, SCENE, Client, answer_on, serving, wait_until
from starlette.routing import request_response
from studios import running_studio

from boxwood.errors import UsageError
from boxwood.server import connections, hosting, uploads

TOKEN = "correct-horse-battery"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client_of(process):
    announcement = process.stdout.readline() + process.stdout.readline()
    return Client(int(re.search(r"http://127\.0\.0\.1:(\d+)/", announcement)[1]))


def is_listening(client):
    with suppress(ConnectionError), client.connect():
        return True
    return False


def is_dropped(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_only_this_machines_own_names_are_loopback():
    assert all(map(hosting.is_loopback, ["127.0.0.1", "127.8.0.1", "::1", "LocalHost"]))
    others = ["0.0.0.0", "::", "192.0.2.1", "", "localhost.example", "127.0.0.1.example"]
    assert not any(map(hosting.is_loopback, others))


def test_on_loopback_other_hosts_and_origins_are_refused(gated):
    with serving(gated) as client:
        assert client.server.token is None
        for headers in [
            {"Origin": f"http://127.0.0.1:{client.port}"},
            {"Host": "localhost:9", "Origin": "http://localhost:9"},
            {"Host": "[::1]:9"},
            {"Host": "[::1]"},
        ]:
            assert client.predict(headers=headers).status == 200
        for headers in [
            {"Host": "site.example", "Origin": "http://site.example"},
            {"Host": "localhost.site.example"},
            {"Origin": "http://site.example"},
            {"Origin": "http://127.0.0.1:9"},
            {"Origin": "null"},
        ]:
            for answer in client.predict(headers=headers), client.get("/model", headers):
                assert (answer.status, list(answer.body)) == (403, ["error"])


def test_beyond_loopback_a_token_is_generated_and_required(gated, monkeypatch, caplog):
    monkeypatch.setattr(hosting, "is_loopback", lambda host: False)  # it still binds 127.0.0.1
    caplog.set_level(logging.DEBUG)
    with serving(gated) as client, hosting.Listener("127.0.0.1", 0) as another:
        token = client.server.token
        assert token != another.token
        assert token in str(client.server)
        assert client.predict(headers=bearer(token) | {"Host": "camera.example"}).status == 200
        for headers in {}, bearer(""), bearer(token[:-1]), bearer(token + "x"), bearer("é"):
            assert client.predict(headers=headers).status == 401
            assert client.get("/model", headers).status == 401
        assert client.predict(query=f"?token={token}").status == 401
        assert {client.get(path).status for path in ("/", "/docs", "/health")} == {200}
    assert token not in caplog.text + repr(client.server)


def test_a_token_from_the_environment_is_required_and_never_shown(gated, monkeypatch):
    monkeypatch.setenv("BOXWOOD_TOKEN", TOKEN)
    with serving(gated) as client:
        assert client.predict().status == 401
        assert client.predict(headers=bearer(TOKEN)).status == 200
        assert TOKEN not in str(client.server)


@pytest.mark.parametrize("token", ["short", "long enough but with spaces", "é" * 20])
def test_an_unfit_token_is_refused(token):
    with pytest.raises(UsageError, match="16 or more ASCII"):
        hosting.Listener("127.0.0.1", 0, token)


def test_a_port_in_use_is_named_before_the_model_is_loaded(run):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        output = run("serve", "missing.boxwood", "--port", port, status=1).output
    assert f"Port {port} is in use" in output


def test_slow_headers_are_dropped_but_a_slow_model_is_not(gated, monkeypatch):
    monkeypatch.setattr(connections, "_HEADER_SECONDS", 0.5)
    with serving(gated) as client, ThreadPoolExecutor(1) as pool:
        gated.backend.gate.clear()
        working = pool.submit(client.predict)
        wait_until(lambda: len(gated.backend.shapes) == 2)
        with client.connect() as silent, client.connect() as slow:
            slow.sendall(b"GET /health HTTP/1.1\r\nHo")
            assert is_dropped(silent)
            assert is_dropped(slow)
        gated.backend.gate.set()
        assert working.result().status == 200


def test_endless_headers_are_dropped(gated, monkeypatch):
    monkeypatch.setattr(connections, "_HEADER_SECONDS", 10 * PATIENCE)
    with serving(gated) as client, client.connect() as connection:
        with suppress(ConnectionError):
            connection.sendall(b"GET /health HTTP/1.1\r\nCookie: " + b"a" * 100_000)
        assert is_dropped(connection)
        assert client.get("/health", {"Cookie": "a" * 30_000}).status == 200


def test_stopping_finishes_running_and_waiting_requests(gated):
    with serving(gated) as client, ThreadPoolExecutor(3) as pool:
        gated.backend.gate.clear()
        requests = [pool.submit(client.predict) for _ in range(3)]
        wait_until(lambda: client.get("/health").body["images"] == 3)
        client.server.stop()
        wait_until(lambda: not is_listening(client))
        gated.backend.gate.set()
        assert [request.result().status for request in requests] == [200] * 3


def test_stopping_drops_a_slow_upload_but_answers_a_slow_model(gated, monkeypatch):
    monkeypatch.setattr(connections, "_SHUTDOWN_SECONDS", 0.1)
    monkeypatch.setattr(uploads, "_GRACE_SECONDS", 10 * PATIENCE)
    with serving(gated) as client, ThreadPoolExecutor(1) as pool:
        gated.backend.gate.clear()
        working = pool.submit(client.predict)
        wait_until(lambda: len(gated.backend.shapes) == 2)
        with client.begin_upload(len(SCENE), "Expect: 100-continue\r\n") as upload:
            assert upload.recv(100).startswith(b"HTTP/1.1 100")
            client.server.stop()
            assert is_dropped(upload)
        gated.backend.gate.set()
        assert working.result().status == 200


def test_stopping_drops_a_client_that_does_not_read_its_answer(monkeypatch):
    monkeypatch.setattr(connections, "_SHUTDOWN_SECONDS", 0.1)
    monkeypatch.setattr(connections, "_HEADER_SECONDS", 10 * PATIENCE)
    app, ready = hosting.page_route("large", bytes(20_000_000), {}), threading.Event()
    with ThreadPoolExecutor(1) as pool, hosting.Listener("127.0.0.1", 0) as listener:
        running = pool.submit(listener.run, request_response(app), (), ready.set)
        assert ready.wait(PATIENCE)
        with Client(int(listener.url.rpartition(":")[2])).connect() as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 200"
            listener.stop()
            running.result(PATIENCE)


def test_the_studio_drops_a_slow_request_without_a_traceback(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(connections, "_SHUTDOWN_SECONDS", 0.1)
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "scene.png").write_bytes(SCENE)
    with running_studio(tmp_path / "photos") as studio:
        connection = Client(studio.port).connect()
        head = "POST /api/classes HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Authorization: Bearer {studio.token}"
        connection.sendall(f"{head}\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
    with connection:
        assert is_dropped(connection)
    assert "Traceback" not in caplog.text


# The command, with a model that never answers after its warm-up.
STUCK_SERVER = """
import threading
from boxwood.pipeline.predictor import Predictor
from boxwood.cli import main
Predictor._predict = lambda *_: threading.Event().wait()
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_second_signal_ends_the_command_amid_a_request(name):
    command = [sys.executable, "-c", STUCK_SERVER, "serve", GOLDEN / "cnn.onnx", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            client = client_of(process)
            with client.begin_upload(len(SCENE)) as upload:
                upload.sendall(SCENE)
                wait_until(lambda: client.get("/health").body["images"] == 1)
                process.send_signal(signal.Signals[name])
                wait_until(lambda: not is_listening(client))
                time.sleep(2 * connections._REPEAT_SECONDS)
                assert process.poll() is None
                process.send_signal(signal.Signals[name])
                assert process.wait(PATIENCE) == 0
                assert is_dropped(upload)
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")
def test_the_command_finishes_an_upload_after_sigterm_and_succeeds():
    command = [sys.executable, "-m", "boxwood", "serve", GOLDEN / "cnn.onnx", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = client_of(process)
            with client.begin_upload(len(SCENE), "Expect: 100-continue\r\n") as upload:
                assert upload.recv(100).startswith(b"HTTP/1.1 100")
                process.send_signal(signal.SIGTERM)
                wait_until(lambda: not is_listening(client))
                upload.sendall(SCENE)
                assert answer_on(upload).status == 200
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


# A program with a SIGTERM handler of its own, which `serve` must leave in place.
PYTHON_SERVER = """
import signal, sys, boxwood
def announce(server):
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    signal.signal(signal.SIGTERM, lambda *_: server.stop())
    print(server, flush=True)
boxwood.serve(sys.argv[1], port=0, on_ready=announce)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_the_function_finishes_an_upload_after_a_signal_and_returns(name):
    command = [sys.executable, "-c", PYTHON_SERVER, GOLDEN / "cnn.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = client_of(process)
            with client.begin_upload(len(SCENE), "Expect: 100-continue\r\n") as upload:
                assert upload.recv(100).startswith(b"HTTP/1.1 100")
                process.send_signal(signal.Signals[name])
                wait_until(lambda: not is_listening(client))
                upload.sendall(SCENE)
                assert answer_on(upload).status == 200
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
