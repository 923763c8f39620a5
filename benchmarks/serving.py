"""`boxwood serve` against `boxwood detect` on the same JPEGs, and its memory. It needs Linux.

python benchmarks/serving.py rate [--model people] [--cores 2] [--seconds 3] [--rounds 4]
python benchmarks/serving.py memory [--model people] [--requests 20000]

The server, its clients and `detect` all run on the same cores. The clients share one thread, and
each sends its next request as soon as it has its answer.
"""

import argparse
import io
import itertools
import os
import re
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from common import frames
from PIL import Image

import boxwood

CLIENTS = 8
SMALL = 160, 120  # the images of the memory run


class Server:
    """A `boxwood serve` process, and what /proc says of it."""

    def __init__(self, process):
        self._proc = Path("/proc", str(process.pid))
        announcement = process.stdout.readline() + process.stdout.readline()
        self.port = int(re.search(r":(\d+)/", announcement)[1])

    def cpu_seconds(self):
        user, system = (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        return (
            int(re.search(r"VmRSS:\s*(\d+)", (self._proc / "status").read_text())[1]) * 1024 / 1e6
        )


@contextmanager
def serving(model):
    command = [sys.executable, "-m", "boxwood", "serve", model, "--port", "0"]
    environment = os.environ | {"BOXWOOD_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def jpegs(size=(640, 480)):
    files = []
    for rgb in frames():
        file = io.BytesIO()
        Image.fromarray(rgb).resize(size).save(file, "JPEG", quality=90)
        files.append(file.getvalue())
    return files


def post(port, images, count):
    """Send `count` requests over `CLIENTS` connections that are kept alive."""
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    requests = itertools.islice(itertools.cycle(head % len(one) + one for one in images), count)
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for request in itertools.islice(requests, CLIENTS):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.sendall(request)
            selector.register(client, selectors.EVENT_READ, bytearray())
        while selector.get_map():
            for (client, _, _, received), _ in selector.select():
                data = client.recv(2**16)
                if not data:
                    sys.exit("The server closed a connection.")
                received += data
                if not is_complete(received):
                    continue
                received.clear()
                if request := next(requests, None):
                    client.sendall(request)
                else:
                    selector.unregister(client)


def is_complete(response):
    head, separator, body = response.partition(b"\r\n\r\n")
    if not separator or len(body) < int(re.search(rb"content-length: (\d+)", head)[1]):
        return False
    if not head.startswith(b"HTTP/1.1 200"):
        sys.exit(f"The server refused a request: {body.decode()}")
    return True


def timed(work, *arguments):
    """Wall seconds, and this process's CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


def rate(options):
    """Interleaved rounds. Neither side is charged for starting or for loading the model."""
    images, model = jpegs(), boxwood.load(options.model)
    boxwood.asgi_app(model)  # the server's warm-up saves page faults, so `detect` has it too
    with tempfile.TemporaryDirectory() as scratch, serving(options.model) as server:
        folder = Path(scratch, "images")
        folder.mkdir()

        def fill_folder(count):
            for number in range(count):
                (folder / f"{number}.jpg").write_bytes(images[number % len(images)])

        def detect():
            boxwood.detect(folder, model, out=Path(scratch, "found.jsonl")).finish()

        fill_folder(len(images))
        detect()
        post(server.port, images, len(images))
        count = len(images) * max(1, round(options.seconds / timed(detect)[0]))
        fill_folder(count)
        print(f"{count} images a round.   images a second       CPU ms an image")
        print("                       detect    serve   detect   server  clients")
        rates, costs = [], []
        for _ in range(options.rounds):
            detect_wall, detect_cpu = timed(detect)
            before = server.cpu_seconds()
            serve_wall, client_cpu = timed(post, server.port, images, count)
            server_cpu = server.cpu_seconds() - before
            milliseconds = [1000 * cpu / count for cpu in (detect_cpu, server_cpu, client_cpu)]
            figures = count / detect_wall, count / serve_wall, *milliseconds
            print(" " * 20, *(f"{figure:8.2f}" for figure in figures))
            rates.append(detect_wall / serve_wall)
            costs.append(detect_cpu / (server_cpu + client_cpu))
    print(
        f"serve's rate is {statistics.median(rates):.0%} of detect's (median; the target is 80%)."
    )
    print(f"By CPU time alone, clients included, it is {statistics.median(costs):.0%}.")


def memory(options):
    images, step = jpegs(SMALL), options.requests // 10
    with serving(options.model) as server:
        print("requests  resident MB  CPU ms a request")
        print(f"{0:8} {server.megabytes():12.1f}")
        for done in range(step, options.requests + 1, step):
            before = server.cpu_seconds()
            post(server.port, images, step)
            milliseconds = 1000 * (server.cpu_seconds() - before) / step
            print(f"{done:8} {server.megabytes():12.1f} {milliseconds:17.2f}", flush=True)


def main():
    measures = {"rate": rate, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model", default="people")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3, help="of each side, in each round")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--requests", type=int, default=20_000)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    measures[options.measure](options)


if __name__ == "__main__":
    main()
