import gc
import io
import struct
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import tifffile
from PIL import Image
from served import SCENE, answer_on, gated_model, serving, wait_until

from boxwood.pipeline.predictor import Predictor
from boxwood.server import uploads


def png(width, height):
    file = io.BytesIO()
    Image.new("RGB", (width, height)).save(file, "PNG")
    return file.getvalue()


def png_that_claims(width, height):
    """It has one pixel's data, so any attempt to decode it would call it truncated."""
    data = png(1, 1)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_the_size_limit_is_exact_for_declared_and_chunked_bodies(gated):
    with serving(gated, max_megabytes=0.1) as client:
        fits = SCENE.ljust(100_000, b"\0")
        assert client.predict(fits).status == client.predict(iter([fits])).status == 200
        for answer in (
            client.predict(fits + b"\0"),
            client.predict(iter([fits, b"\0"])),
            client.upload(('name="file"; filename="a.png"', fits)),
            client.predict(bytes(20_000_000), headers={"Connection": "close"}),  # as urllib sends
        ):
            assert answer.status == 413
            assert "0.1 MB" in answer.body["error"]
        assert client.predict().status == 200


def test_a_declared_size_is_refused_before_the_body_is_sent(gated):
    with (
        serving(gated) as client,
        client.begin_upload(10**12, "Expect: 100-continue\r\n") as socket,
    ):
        assert socket.recv(12) == b"HTTP/1.1 413"


def zipped_tiff(shape, **options):
    file = io.BytesIO()
    options |= {"photometric": "minisblack", "compression": "zlib"}
    if len(shape) == 3:
        options["planarconfig"] = "contig"
    tifffile.imwrite(file, np.zeros(shape, np.uint8), **options)
    return file.getvalue()


def test_a_tiff_that_inflates_beyond_its_header_is_refused(gated):
    file = io.BytesIO(zipped_tiff((1000, 16, 5), rowsperstrip=1000))
    with tifffile.TiffFile(file, mode="r+") as tiff:
        tiff.pages.first.tags["ImageWidth"].overwrite(2)
    with serving(gated) as client:
        assert client.predict(zipped_tiff((1000, 2, 5))).status == 200
        assert "larger than its header" in client.predict(file.getvalue()).body["error"]


def test_decompression_bombs_are_refused_by_their_header(gated):
    with serving(gated, max_megapixels=1) as client:
        assert client.predict(png(1000, 1000)).status == 200
        for body, cause in [
            (png_that_claims(1001, 1000), "limit of 1 megapixels"),
            (png_that_claims(100_000, 100_000), "100000 x 100000"),
            (zipped_tiff((400, 400, 40)), "40 bands"),
            (zipped_tiff((16, 16), tile=(2048, 1024)), "1024 x 2048"),
            (zipped_tiff((16, 16, 2), tile=(2048, 1024)), "1024 x 2048"),
        ]:
            answer = client.predict(body)
            assert answer.status == 413
            assert cause in answer.body["error"]


def test_every_thread_works_and_a_full_queue_is_refused():
    model = gated_model(threads=2)
    with serving(model, max_queue=1) as client, ThreadPoolExecutor(3) as pool:
        model.backend.gate.clear()
        model.backend.shapes.clear()
        admitted = [pool.submit(client.predict) for _ in range(3)]
        wait_until(lambda: client.get("/health").body["images"] == 3)
        wait_until(lambda: len(model.backend.shapes) == 2)
        with client.begin_upload(len(SCENE)) as socket:  # refused without its body
            answer = answer_on(socket)
        model.backend.gate.set()
        assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
        assert "queue is full" in answer.body["error"]
        assert [request.result().status for request in admitted] == [200] * 3
        assert client.predict().status == 200


def test_an_upload_that_ends_after_the_queue_has_filled_is_refused(gated):
    with serving(gated, max_queue=0) as client, ThreadPoolExecutor(1) as pool:
        gated.backend.gate.clear()
        with client.begin_upload(len(SCENE), "Expect: 100-continue\r\n") as late:
            assert late.recv(100).startswith(b"HTTP/1.1 100")
            first = pool.submit(client.predict)
            wait_until(lambda: client.get("/health").body["images"] == 1)
            late.sendall(SCENE)
            status = answer_on(late).status
        gated.backend.gate.set()
        assert (first.result().status, status) == (200, 503)


def test_large_images_run_one_at_a_time_beside_small_ones(monkeypatch):
    monkeypatch.setattr("boxwood.pipeline.predictor._LARGE_MEGAPIXELS", 0.01)
    model = gated_model(threads=3)
    predictor = Predictor(model, max_megapixels=1)
    model.backend.gate.clear()
    work = [predictor.submit(png(side, side)) for side in (200, 200, 50)]
    wait_until(lambda: {(200, 200, 3), (50, 50, 3)} <= set(model.backend.shapes))
    running = len(model.backend.shapes)
    model.backend.gate.set()
    assert running == 2
    assert all("class" in one.result() for one in work)


def test_stalled_uploads_take_no_place_and_time_out(gated, monkeypatch):
    monkeypatch.setattr(uploads, "_GRACE_SECONDS", 1.0)
    with serving(gated, max_queue=0) as client, client.begin_upload(30_000_000) as stalled:
        stalled.sendall(bytes(20_000_000))  # a fast start earns it no time
        assert client.predict().status == 200
        answer = answer_on(stalled)
        assert answer.status == 408
        assert "slower" in answer.body["error"]


def test_unfinished_uploads_are_bounded_together_and_freed_when_dropped(gated):
    with serving(gated, max_megabytes=0.1) as client:
        with ExitStack() as sockets:
            for _ in range(9):
                sockets.enter_context(client.begin_upload(100_000)).sendall(bytes(99_999))
            wait_until(lambda: "0.9 MB of uploads" in client.predict().body.get("error", ""))
        wait_until(lambda: client.predict().status == 200)


def test_refused_uploads_are_freed_without_the_garbage_collector(gated):
    """The command collects rarely, so a reference cycle would hold each body for a long time."""
    megabyte = bytes(10**6)
    with serving(gated, max_megabytes=1.5) as client:
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(5):
                assert client.predict(megabyte).status == 400
                assert client.predict(SCENE[:2000] + megabyte).status == 400
                assert client.predict(iter([megabyte] * 2)).status == 413
                assert client.upload(('name="a"; filename="a"', megabyte)).status == 400
                assert client.upload(*[('name="a"; filename="a"', megabyte)] * 2).status == 413
                assert (
                    client.upload(
                        ('name="a"; filename="a"', megabyte), ('name="b"; filename="b"', b"")
                    ).status
                    == 400
                )
            client.get("/health")
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert held < 3e6
