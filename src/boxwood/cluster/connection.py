"""Joining a Ray cluster, or starting one that keeps to this machine."""

import logging
import os
import re
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ray

from boxwood.cluster.nodes import Cluster
from boxwood.errors import ClusterError, UsageError
from boxwood.runtime.threads import thread_count

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})")
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")
_PATIENCE = 20  # seconds
_TOKEN = secrets.token_hex()  # keeps other users out of a local cluster; Ray reads it only once
_QUIETLY: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@contextmanager
def connection(address: str) -> Iterator[Cluster]:
    if ray.is_initialized():
        if address != "auto":
            raise UsageError('This program has joined a Ray cluster itself. Give "auto" for it.')
        yield Cluster(address)
        return
    with ExitStack() as stack:
        stack.enter_context(patch("ray._private.worker.print_worker_logs", _remark))
        if address == "local" or _LOOPBACK.fullmatch(address):
            # Ray would learn this machine's address by routing to a public DNS server.
            stack.enter_context(patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        if address == "local":
            home = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
            stack.enter_context(patch.dict(os.environ, RAY_AUTH_TOKEN=_TOKEN))
            stack.callback(ray.shutdown)
            _start(Path(home))
        else:
            _check_that_it_answers(address)
            stack.callback(ray.shutdown)
            _join(address)
        cluster = Cluster(address)
        log.info("Cluster %s: %d cores on %d nodes.", address, cluster.cores, len(cluster.nodes))
        yield cluster


def _remark(news: dict[str, Any], *_: object) -> None:
    """Ray would print its news, such as a worker's death, among the results on standard output."""
    for line in news["lines"]:
        log.warning("Ray: %s", line.partition("\n")[0].partition(". ")[0])


def _start(home: Path) -> None:
    """Even with its statistics off, Ray probes clouds' metadata services unless it has a config."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    homes = "HOME", "USERPROFILE"
    workers = {name: str(Path.home()) for name in homes}  # for their caches
    private = dict.fromkeys(homes, str(home)) | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_worker_niceness": "0",  # or any other program takes the minutes of a training
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),  # loopback
    }
    with patch.dict(os.environ, private):
        ray.init(
            "local",
            num_cpus=thread_count(None),
            num_gpus=0,
            include_dashboard=False,
            runtime_env={"env_vars": workers},
            _node_ip_address="127.0.0.1",
            **_QUIETLY,
        )


def _check_that_it_answers(address: str) -> None:
    """`ray.init` would go on trying for many minutes."""
    parts = _ADDRESS.fullmatch(address)
    if address != "auto" and not (parts and int(parts[3]) < 2**16):
        raise UsageError(f"--cluster {address}: give the head node's HOST:PORT, auto or local.")
    check = [sys.executable, "-m", "ray.scripts.scripts", "health-check", f"--address={address}"]
    try:
        subprocess.run(check, capture_output=True, timeout=_PATIENCE, check=True)
    except subprocess.SubprocessError as error:
        raise ClusterError(
            f"The cluster at {address} cannot be reached. Check the address, that `ray start "
            f"--head` has run there with Ray {ray.__version__}, and any RAY_AUTH_TOKEN."
        ) from error


def _join(address: str) -> None:
    try:
        ray.init(address, **_QUIETLY)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise ClusterError(
            f"The cluster at {address} cannot be joined ({error}). Run this on one of its nodes."
        ) from error
