"""A real site with a looping video, a lost camera, and counts from the end of summer time."""

import queue
import socket
import threading
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlencode

import pytest
import yaml
from served import PATIENCE, Client, wait_until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its camera `name` worked from 01:00 to 03:30 in Berlin on 26 October 2025: for 3.5 hours."""
    pytest.importorskip("prometheus_client")
    from sites import DISC_MODEL, HOST, MIDDLE, write_passing_disc

    import boxwood
    from boxwood.watch.records import Span, new_event
    from boxwood.watch.store import Store

    folder, name = tmp_path_factory.mktemp("site"), '=a/b "<img src=x onerror=alert(1)>'
    start = datetime.fromisoformat("2025-10-26T01:00+02:00").timestamp()
    crossing = {"kind": "line", "name": "gate", "direction": "forward", "class": "disc"}
    (folder / "data").mkdir()
    with Store(folder / "data") as store:
        events = [
            new_event(name, start + 3600 * hours, crossing, None) for hours in (1.5, 2.1, 2.2)
        ]
        store.write(events, [Span(name, "ok", start, start + 3.5 * 3600)])
    video = str(write_passing_disc(folder / "disc.mp4"))
    with socket.socket() as refusing:  # bound, but not listening
        refusing.bind((HOST, 0))
        cameras = {
            name: {"source": video, "model": DISC_MODEL, "loop": True, "lines": {"gate": MIDDLE}},
            "yard": {"source": f"rtsp://{HOST}:{refusing.getsockname()[1]}/a", "model": DISC_MODEL},
        }
        spec = {"data": "data", "timezone": "Europe/Berlin", "cameras": cameras}
        (folder / "site.yaml").write_text(yaml.dump(spec, sort_keys=False))
        ready = queue.Queue()
        options = {"port": 0, "threads": 1, "token": "t" * 16, "on_ready": ready.put}
        thread = threading.Thread(
            target=boxwood.run_watch, args=[folder / "site.yaml"], kwargs=options, daemon=True
        )
        thread.start()
        wait_until(lambda: not ready.empty() or not thread.is_alive())
        server = ready.get_nowait()
        client = SiteClient(int(server.url.rpartition(":")[2]), server, name)
        try:
            wait_until(lambda: client.api("events").body["events"][0]["has_snapshot"])
            wait_until(lambda: client.api("site").body["cameras"][1]["state"] == "lost")
            yield client
        finally:
            server.stop()
            thread.join(PATIENCE)


@dataclass
class SiteClient(Client):
    camera: str = ""

    @property
    def login(self):
        return {"Authorization": f"Bearer {self.server.token}"}

    def api(self, path, body=None, **query):
        address = f"/api/{path}?{urlencode({'camera': self.camera} | query)}"
        return self.request("GET" if body is None else "PUT", address, body, self.login)

    def shapes(self):
        return {one["name"]: one["points"] for one in self.api("frame").body["shapes"]["counted"]}
