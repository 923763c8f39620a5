import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

pytest.importorskip("huggingface_hub")


@pytest.fixture
def hub():
    """A hub on loopback that has no models, and keeps each request's path and user agent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("first", ["boxwood", "huggingface_hub.constants"])
def test_a_download_asks_only_for_the_model_and_describes_no_setup(hub, tmp_path, first):
    program = f"""if True:
        import {first}
        from boxwood.runtime.downloads import fetch
        fetch("owner/name", ["*.json"], bool, "")
    """
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("HF_")
    } | {
        "HF_HOME": str(tmp_path),
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "no_proxy": "127.0.0.1",
    }
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert b"owner/name cannot be downloaded" in done.stderr
    assert hub.requests
    for path, user_agent in hub.requests:
        assert "owner/name" in path
        assert "torch" not in user_agent
