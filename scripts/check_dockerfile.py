"""Follow the Dockerfile without Docker, in a temporary folder, and use the server that it starts.

The Python that runs this stands in for the base image. The server listens on a free port of
loopback. If root runs this, with a Python that other users may run, the server has the Dockerfile's
user. It needs Linux or macOS.
"""

import json
import os
import re
import secrets
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from http.client import HTTPConnection
from pathlib import Path
from string import Template

REPOSITORY = Path(__file__).parents[1]
GOLDEN = REPOSITORY / "tests" / "golden"


def read_instructions(root: Path, port: int) -> list[tuple[str, str]]:
    """Each instruction and its argument, with the image's absolute paths moved under `root`."""
    text = (REPOSITORY / "Dockerfile").read_text().replace("\\\n", " ")
    text = re.sub(r"/(source|opt|tmp|model)\b", rf"{root}/\1", text)
    text = text.replace("0.0.0.0", "127.0.0.1").replace("8000", str(port))
    return re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE)


def copy_context(target: Path) -> None:
    """Copy what .dockerignore lets through."""
    for name in re.findall(r"^!(.*)", (REPOSITORY / ".dockerignore").read_text(), re.MULTILINE):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if (REPOSITORY / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(REPOSITORY / name, target / name, ignore=ignore)
        else:
            shutil.copy(REPOSITORY / name, target / name)


def build(instructions: list[tuple[str, str]], root: Path) -> dict[str, str]:
    """Run the steps of both stages in one folder. Returns the container's environment."""
    variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    inherited = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    inherited["PIP_QUIET"] = "1"
    for name, argument in instructions:
        if name in ("ARG", "ENV"):
            pairs = shlex.split(Template(argument).substitute(variables))
            variables.update(pair.split("=", 1) for pair in pairs)
        elif name == "COPY" and argument.startswith(". "):
            copy_context(Path(argument.removeprefix(". ")))
        elif name == "RUN":
            subprocess.run(argument, shell=True, check=True, env=inherited | variables)
    shutil.rmtree(root / "source")  # the last stage does not have it
    return variables


def predict(port: int, token: str) -> tuple[int, dict]:
    connection = HTTPConnection("127.0.0.1", port)
    image = (GOLDEN / "v1" / "scene.png").read_bytes()
    connection.request("POST", "/predict", image, {"Authorization": f"Bearer {token}"})
    response = connection.getresponse()
    return response.status, json.load(response)


def check(root: Path, port: int) -> None:
    instructions, token = read_instructions(root, port), secrets.token_urlsafe()
    last = dict(instructions)
    user, group = map(int, last["USER"].split(":"))
    assert user != 0
    container = {"env": build(instructions, root) | {"BOXWOOD_TOKEN": token}, "cwd": root}
    python_folders = Path(sys.executable).resolve().parents
    if os.getuid() == 0 and all(one.stat().st_mode & stat.S_IXOTH for one in python_folders):
        container |= {"user": user, "group": group, "extra_groups": []}
    else:
        print("The server runs as you, and not as the Dockerfile's user.")
    root.chmod(0o755)
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    shutil.copy(GOLDEN / "v2" / "anchor-free.boxwood", root / "model.boxwood")
    health_check = json.loads(last["HEALTHCHECK"].partition("CMD")[2])

    def is_healthy() -> bool:
        return subprocess.run(health_check, capture_output=True, **container).returncode == 0

    command = json.loads(last["ENTRYPOINT"]) + json.loads(last["CMD"])
    with subprocess.Popen(command, stdout=subprocess.PIPE, **container) as server:
        try:
            assert any(line.startswith(b"Open") for line in server.stdout), (
                "the server did not start"
            )
            assert is_healthy()
            assert predict(port, "wrong")[0] == 401
            status, answer = predict(port, token)
            assert (status, len(answer["detections"])) == (200, 2), answer
        finally:
            server.terminate()
    assert server.returncode == 0
    assert not is_healthy()
    print("The Dockerfile's server is healthy, needs its token, detects, and stops on SIGTERM.")


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder), free_port)
