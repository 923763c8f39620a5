"""What `track` costs on a still scene, against decoding it; and what skipping does to PETS.

python benchmarks/still_scenes.py DATA [MODEL]
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

import boxwood
from boxwood.pipeline.motion import MotionGate
from boxwood.structures.roi import RegionOfInterest

RATE, KEY_INTERVAL, SECONDS, DISTINCT_SECONDS = 10, 20, 120, 4
# The standard deviation of the sensor's noise, the brightness, and x264's rate control.
SCENES = {
    "clean": (0, 1.0, {"crf": "23"}),
    "noisy": (4, 1.0, {"b": "2M", "maxrate": "2M", "bufsize": "2M"}),
    "noisy, compressed hard": (3, 1.0, {"crf": "32"}),
    "dark and noisy": (4, 0.15, {"crf": "28"}),
}
CORNER = 0, 150, 200, 330  # which people enter and leave
LINES = {"middle": (384, 0, 384, 576), "left": (100, 0, 100, 576)}
ZONES = {"square": (250, 150, 600, 150, 600, 400, 250, 400)}


def write_still(path, frame, noise, brightness, options):
    """720p H.264 of one frame under changing noise. Its first seconds repeat, to save encoding."""
    planes = frame.reformat(1280, 720, "yuv420p").to_ndarray().astype(np.float32)
    black = np.where(np.arange(len(planes)) < 720, 16, 128)[:, None]
    planes, rng = black + (planes - black) * brightness, np.random.default_rng(0)
    options = {"preset": "veryfast", "g": str(KEY_INTERVAL), "bf": "0", "threads": "1", **options}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, options=options, width=1280, height=720)
        encoded = []
        for _ in range(DISTINCT_SECONDS * RATE):
            noisy = planes + noise * rng.standard_normal(planes.shape, np.float32)
            samples = noisy.round().clip(0, 255).astype(np.uint8)
            encoded += stream.encode(av.VideoFrame.from_ndarray(samples, "yuv420p"))
        encoded += stream.encode(None)
        for number in range(SECONDS * RATE):
            original = encoded[number % len(encoded)]
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base = stream, original.time_base
            packet.pts = packet.dts = number
            packet.is_keyframe = original.is_keyframe
            container.mux(packet)


def decode(path):
    """Only decoding: no conversion to RGB."""
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass


def track(path, model, **options):
    return (
        boxwood.track(path, model, lines=LINES, zones=ZONES, classes=["person"], **options)
        .finish()
        .as_dict()
    )


def cpu_seconds(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def main(data, name="everyday"):
    pets, model = Path(data) / "video/pets09_s2l1/vtest.avi", boxwood.load(name, threads=1)
    with av.open(str(pets)) as container:
        frame = next(one for n, one in enumerate(container.decode(video=0)) if n == 60)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "still.mp4"
        for scene, conditions in SCENES.items():
            write_still(path, frame, *conditions)
            track(path, model, frames=range(8))  # loads the kernels
            decoding, _ = cpu_seconds(decode, path)
            tracking, totals = cpu_seconds(track, path, model)
            each = 1000 / totals["frames"]
            print(
                f"{scene}: {tracking / decoding:.2f}x ({tracking * each:.2f} ms a frame against "
                f"{decoding * each:.2f}), {totals['tracks']} tracks"
            )
    for title, regions in ("PETS, one end of the road", CORNER), ("PETS", ()):
        compare_counts(title, pets, model, regions)


def compare_counts(title, path, model, regions):
    gate = MotionGate(RegionOfInterest.parse(regions))
    still = sum(map(gate.is_still, boxwood.read_video(path)))
    print(f"{title}: {still} still frames")
    for skip_still in True, False:
        totals = track(path, model, regions=regions, skip_still=skip_still)
        entered = {name: zone["entered"] for name, zone in totals["zones"].items()}
        print(f"  {skip_still=}: {totals['tracks']} tracks, {totals['lines']}, {entered}")


if __name__ == "__main__":
    main(*sys.argv[1:])
