"""`boxwood watch` against real MediaMTX and Mosquitto, which must be on the PATH. Linux only.

    python benchmarks/watching.py cameras [N] [MODEL]    at 720p: drops, counts and latency
    python benchmarks/watching.py peer YOLO.onnx [MODEL] CPU time a frame, beside YOLO26n
    python benchmarks/watching.py still [MODEL]          a still scene, beside decoding it
    python benchmarks/watching.py chaos [N] [SEED]       needs root, or `unshare -rm`, for a tmpfs
    python benchmarks/watching.py soak [MINUTES]         memory and disk, with four small cameras

YOLO.onnx is made as `networks.py` says, with imgsz=(288, 512). The peer also needs supervision.
"""

import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

import av
import numpy as np
from common import DATA

import boxwood
from boxwood.models.source import DEFAULT_MODEL
from boxwood.runtime.onnx_sessions import create_session

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import sites
from sites import MediaMtx, Mosquitto, Publisher, Subscriber, Watch, WebhookServer, wait_for

RATE = 10  # frames a second
STREET_SECONDS = 25
LINE = [640, 0, 640, 720]
NETWORK = str(Path(sites.DISC_MODEL).parents[1] / "v2" / "int8.boxwood")  # a tiny one, for discs


def status_megabytes(process, key="VmRSS"):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1000


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def write_street(path, seconds, is_still=False):
    """PETS 2009 as a 720p camera sends it, between two seconds of grey.

    Where it `is_still`, that is its first frame, with a sensor's noise.
    """
    frames = boxwood.read_video(DATA / "video" / "pets09_s2l1" / "vtest.avi", stop=seconds * RATE)
    scenes = [np.ascontiguousarray(frame.read()[72:504]) for frame in frames]
    if is_still:
        noise = np.random.default_rng(0).normal(0, 2, (RATE + 3, *scenes[0].shape[:2], 1))
        noisy = (scenes[0] + noise).clip(0, 255).astype(np.uint8)
        scenes = [noisy[number % len(noisy)] for number in range(len(scenes))]
    else:
        grey = [np.full_like(scenes[0], 128)] * RATE
        scenes = [*grey, *scenes, *grey]
    options = {"g": str(RATE), "bf": "0", "preset": "veryfast", "sc_threshold": "0"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, options, width=1280, height=720)
        for rgb in scenes:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        container.mux(stream.encode())
    return path


class Street(Publisher):
    """Sends grey until it is told to play, then the scene once, and then grey again."""

    is_playing = is_over = False

    def numbers(self, length):
        while not self.is_playing:
            yield from range(RATE)
        yield from range(RATE, length)
        self.is_over = True
        while True:
            yield from range(RATE)


def counted(health, key):
    return sum(camera[key] for camera in health["cameras"])


def milliseconds_a_frame(watch, seconds):
    """The CPU time of the whole process, once every camera runs."""
    wait_for(lambda: all(one["frames"] > 3 * RATE for one in watch.health()["cameras"]), 60, 0.5)
    frames, cpu = counted(watch.health(), "frames"), cpu_seconds(watch.process)
    time.sleep(seconds)
    cpu = cpu_seconds(watch.process) - cpu
    return 1000 * cpu / (counted(watch.health(), "frames") - frames)


def cameras(folder, number="16", model=DEFAULT_MODEL):
    """Drops, counts and latency. The publishers and the servers share the machine with `watch`."""
    clip, names = write_street(folder / "street.mp4", STREET_SECONDS), range(int(number))
    camera = {"model": model, "classes": ["person"], "lines": {"middle": LINE}}
    expected = boxwood.track(clip, **camera).finish().lines["middle"]
    with ExitStack() as stack:
        server, webhook = (
            stack.enter_context(MediaMtx(folder)),
            stack.enter_context(WebhookServer()),
        )
        streets = {}
        for name in map(str, names):
            streets[name] = stack.enter_context(Street(clip, server.url(name), RATE))
            time.sleep(1.1 / len(names))  # cameras are not in step
        site = {"cameras": {name: camera | {"source": server.url(name)} for name in streets}}
        watch = stack.enter_context(Watch(folder, site | {"send": [{"webhook": webhook.url}]}))
        wait_for(lambda: all(one["frames"] > 2 * RATE for one in watch.health()["cameras"]), 60, 1)
        before, cpu = watch.health(), cpu_seconds(watch.process)
        for street in streets.values():
            street.is_playing = True
        wait_for(lambda: all(street.is_over for street in streets.values()), 60, 0.2)
        after, cpu = watch.health(), cpu_seconds(watch.process) - cpu
        memory = status_megabytes(watch.process)
        time.sleep(1)
        watch.stop()
    frames, dropped, skipped = (
        counted(after, key) - counted(before, key) for key in ("frames", "dropped", "skipped")
    )
    print(f"{number} cameras: {dropped} of {frames + dropped} frames dropped", end=" ")
    print(f"({dropped / (frames + dropped):.2%}), and {skipped} skipped as still. {memory:.0f} MB.")
    print(f"CPU time: {1000 * cpu / frames:.2f} ms a frame.")
    counts = Counter((one["camera"], one["direction"]) for one in webhook.records)
    worst = max(abs(counts[name, way] - expected[way]) for name in streets for way in expected)
    print(f"`track` counts {expected}, and no camera differs by more than {worst}.")
    print_latencies(webhook, streets)
    print_confirmation_times(clip, camera)


def print_confirmation_times(clip, camera):
    """The part of the latency that is the scene's: a crossing counts once the foot is clear."""
    frames = boxwood.track(clip, lookahead=0, **camera)
    waits = sorted(round(one.time - event.time, 1) for one in frames for event in one.events)
    print(f"Of that, the people take these seconds to clear the line: {waits}")


def print_latencies(webhook, streets):
    """From the sending of the first frame with the foot beyond the line, to the webhook."""
    latencies = []
    for record, arrival in zip(webhook.records, webhook.times, strict=True):
        sent, utc = streets[record["camera"]].sent, datetime.fromisoformat(record["utc"])
        # `watch` counts frames from the key frame at which it joined. There is one each second.
        joined = round(utc.timestamp() - sent[record["frame"]] - 0.25)
        latencies.append(arrival - sent[record["frame"] + RATE * joined])
    median, high, worst = np.percentile(latencies, [50, 95, 100])
    print(f"Crossing to webhook, over {len(latencies)} crossings: median {median:.2f} s,", end=" ")
    print(f"95th percentile {high:.2f} s, longest {worst:.2f} s.")


def peer(folder, yolo, model=DEFAULT_MODEL, number="8"):
    """The peer runs flat out, in one loop. Untrained, it is given Boxwood's boxes to track."""
    import cv2
    import supervision

    cv2.setNumThreads(1)
    clip = write_street(folder / "street.mp4", 12)
    found = [one.to_supervision() for one in boxwood.detect(clip, model, classes=["person"])]
    session = create_session(Path(yolo).read_bytes())
    height, width = session.get_inputs()[0].shape[2:]

    def run_peer():
        video = cv2.VideoCapture(str(clip), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        tracker = supervision.ByteTrack(frame_rate=RATE)
        line = supervision.LineZone(supervision.Point(*LINE[:2]), supervision.Point(*LINE[2:]))
        started = time.process_time()
        for detections in found:
            blob = cv2.dnn.blobFromImage(video.read()[1], 1 / 255, (width, height), swapRB=True)
            session.run(None, {"images": blob})
            line.trigger(tracker.update_with_detections(detections))
        return 1000 * (time.process_time() - started) / len(found)

    camera = {"source": str(clip), "model": model, "classes": ["person"], "lines": {"middle": LINE}}
    theirs = run_peer()
    with Watch(folder, {"cameras": {str(n): dict(camera) for n in range(int(number))}}) as watch:
        ours = milliseconds_a_frame(watch, 8)
    theirs = (theirs + run_peer()) / 2
    for name, cost in (f"YOLO26n at {width} x {height}", theirs), (f"watch, {model}", ours):
        print(f"{name}: {cost:.2f} ms a frame, or {1000 / RATE / cost:.1f} cameras a core")
    print(f"{theirs / ours:.2f}x")


def still(folder, model=DEFAULT_MODEL, number="8"):
    """Both read the same RTSP streams, at the same time."""
    clip = write_street(folder / "still.mp4", 4, is_still=True)
    decoded = []

    def decode(url):
        with av.open(url, options={"rtsp_transport": "tcp"}) as container:
            container.streams.video[0].codec_context.thread_count = 1
            frames = container.decode(video=0)
            deque(islice(frames, 3 * RATE), 0)
            started = time.thread_time()
            deque(islice(frames, 10 * RATE), 0)
            decoded.append(1000 * (time.thread_time() - started) / (10 * RATE))

    with MediaMtx(folder) as server, Publisher(clip, url := server.url("still"), RATE):
        camera = {"source": url, "model": model, "lines": {"middle": LINE}}
        site = {"cameras": {str(n): dict(camera) for n in range(int(number))}}
        with Watch(folder, site) as watch, ThreadPoolExecutor(int(number)) as pool:
            wait_for(lambda: counted(watch.health(), "skipped"), 60, 0.5)
            decoding = pool.map(decode, [url] * int(number))
            time.sleep(3)
            ours, health = milliseconds_a_frame(watch, 10), watch.health()
            list(decoding)
    print(f"{counted(health, 'skipped')} of {counted(health, 'frames')} frames were skipped.")
    print(f"Decoding: {np.mean(decoded):.2f} ms a frame. watch: {ours:.2f} ms.", end=" ")
    print(f"{ours / np.mean(decoded):.2f}x")


class Disk:
    """A small file system in memory, whose space `stop` takes and `start` gives back."""

    def __init__(self, folder):
        self.folder, self._filler = folder, folder / "filler"

    def start(self):
        self._filler.unlink(missing_ok=True)

    def stop(self):
        with suppress(OSError), self._filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(2**16))

    @contextmanager
    def mounted(self):
        self.folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-osize=32m", "none", self.folder], check=True)
        try:
            yield self
        finally:
            subprocess.run(["umount", "--lazy", self.folder], check=True)


def wait_until_recovered(watch):
    """Until new events are stored and nothing is wrong, unless it is that the machine is busy."""
    deadline, count = time.monotonic() + 120, len(watch.stored())
    while True:
        health = watch.health()
        if len(health["problems"]) == health["is_overloaded"] and len(watch.stored()) > count:
            return
        if time.monotonic() > deadline:
            sys.exit(f"It did not recover: {health}")
        time.sleep(0.5)


def chaos(folder, failures="100", seed="0"):
    """Each failure lasts for a random time, and others begin meanwhile."""
    rng, seen, times = random.Random(int(seed)), {}, Counter()
    with ExitStack() as stack:
        disk = stack.enter_context(Disk(folder / "disk").mounted())
        server, webhook = (
            stack.enter_context(MediaMtx(folder)),
            stack.enter_context(WebhookServer()),
        )
        broker = stack.enter_context(Mosquitto(folder))
        subscriber = stack.enter_context(Subscriber(broker.port))
        publishers, cameras = disc_cameras(stack, folder, server, 2, 5, NETWORK)
        site = {"data": "disk/data", "cameras": cameras}
        site["send"] = [{"webhook": webhook.url}, {"mqtt": broker.url}]
        watch = stack.enter_context(Watch(folder, site))
        parts = {"kill -9": watch, "full disk": disk, "RTSP server": server, "broker": broker}
        parts |= {"receiver": webhook, "camera 0": publishers[0], "camera 1": publishers[1]}
        down = {}  # when each comes back
        while times.total() < int(failures) or down:
            time.sleep(rng.uniform(0.2, 1.5))
            for name in [name for name, until in down.items() if until < time.monotonic()]:
                del down[name]
                parts[name].start()
            if "kill -9" not in down and watch.process.poll() is not None:
                watch.start()  # as systemd would, if it could not start on the full disk
            with suppress(sqlite3.OperationalError):  # a reader also needs a little space
                seen |= {record["id"]: record for record in watch.stored()}
            if not down and watch.process.poll() is None and rng.random() < 0.3:
                wait_until_recovered(watch)
            name = rng.choice(list(parts))
            if name not in down and times.total() < int(failures) and rng.random() < 0.6:
                (watch.kill if name == "kill -9" else parts[name].stop)()
                times[name] += 1
                down[name] = time.monotonic() + rng.uniform(0.5, 8 if parts[name] is disk else 3)
        recovering = time.monotonic()
        wait_until_recovered(watch)
        print(f"{dict(times)}. All was well {time.monotonic() - recovering:.0f} s after the last.")
        warnings = "disk is full", "warning: camera", "warning: http", "warning: mqtt"
        print("Logged:", {text: watch.log.read_text().count(text) for text in warnings})
        watch.stop()
        stored = watch.stored()
        with suppress(AssertionError):
            wait_for(lambda: len(sites.first_arrivals(subscriber.records)) == len(stored), 10)
        (total,), *_ = watch.query("SELECT sum(count) FROM totals")
        (by_minute,), *_ = watch.query("SELECT sum(count) FROM counts")
        print(f"Database: {watch.query('PRAGMA integrity_check')[0][0]}, {len(stored)} events.")
    print(f"Stored and later lost: {len(seen.keys() - {record['id'] for record in stored})}.")
    print(f"Totals: {total}. Counts by minute: {by_minute}.")
    for name, records in ("Webhook", webhook.records), ("MQTT", subscriber.records):
        first = sites.first_arrivals(records)
        print(f"{name}: {len(first)} events and {len(records) - len(first)} repeats;", end=" ")
        print(f"the same as those stored, in order: {first == stored}.")


def disc_cameras(stack, folder, server, number, rate, model):
    """Publishers of a small scene with an event each second, and their part of a site file."""
    clip = sites.write_passing_disc(folder / "disc.mp4", rate, seconds=20 / rate)
    names = [f"camera{index}" for index in range(number)]
    publishers = [stack.enter_context(Publisher(clip, server.url(name), rate)) for name in names]
    camera = {"model": model, "lines": {"middle": sites.MIDDLE}}
    camera["zones"] = {"left": [0, 0, 60, 0, 60, sites.HEIGHT, 0, sites.HEIGHT]}
    return publishers, {name: camera | {"source": server.url(name)} for name in names}


def soak(folder, minutes="60"):
    """Print a sample each minute, and then how memory and disk have grown."""
    with ExitStack() as stack:
        server, broker = stack.enter_context(MediaMtx(folder)), Mosquitto(folder)
        webhook = stack.enter_context(WebhookServer())
        stack.enter_context(broker)
        publishers, cameras = disc_cameras(stack, folder, server, 4, 1, NETWORK)
        site = {"cameras": cameras, "keep": {"megabytes": 10}}
        site["rules"] = {"stay": {"when": "stay", "zone": "left", "seconds": 0.5, "cooldown": 5}}
        site["send"] = [{"webhook": webhook.url}, {"mqtt": broker.url}]
        watch, started, samples = stack.enter_context(Watch(folder, site)), time.monotonic(), []
        print("minute,memory_mb,disk_mb,threads,files,events,frames,dropped,cpu_seconds")
        for minute in range(1, int(minutes) + 1):
            disk = 0
            while time.monotonic() < started + 60 * minute:
                disk = max(disk, sum(file.stat().st_size for file in watch.data.iterdir()) / 1e6)
                time.sleep(1)
            if minute % 5 == 0:  # reconnections must not leak either
                publishers[minute % 4].stop()
                publishers[minute % 4].start()
            process, health = watch.process, watch.health()["cameras"]
            row = [minute, status_megabytes(process), disk]
            row += [len([*Path(f"/proc/{process.pid}", one).iterdir()]) for one in ("task", "fd")]
            row += [len(webhook.records), sum(camera["frames"] for camera in health)]
            row += [sum(camera["dropped"] for camera in health), cpu_seconds(process)]
            samples.append(row)
            print(",".join(f"{value:g}" for value in row), flush=True)
    minute, memory, disk = np.array(samples)[:, :3].T
    late = minute > len(minute) / 4
    slope = 60 * np.polyfit(minute[late], memory[late], 1)[0]
    print(f"Memory: {memory[late].min():.1f} to {memory[late].max():.1f} MB after the first")
    print(f"quarter, growing by {slope:.2f} MB an hour. Disk: at most {disk.max():.2f} of 10 MB.")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (cameras, peer, still, chaos, soak)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        jobs[sys.argv[1]](Path(scratch), *sys.argv[2:])
