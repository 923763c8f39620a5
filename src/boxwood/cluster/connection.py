"""Joining a Ray cluster, or starting a local one that stays on loopback."""

import logging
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

import ray

from boxwood.cluster.nodes import Cluster
from boxwood.cluster.ray_adapter import environment, loopback_only, messages_to_log
from boxwood.errors import ClusterError, UsageError
from boxwood.runtime.text import plural
from boxwood.runtime.threads import thread_count

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})")
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")
_CONNECT_TIMEOUT = 20  # seconds
_TOKEN = secrets.token_hex()  # keeps other users out of a local cluster; Ray reads it only once
_QUIET_OPTIONS: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@contextmanager
def connection(address: str) -> Iterator[Cluster]:
    """Join or start the cluster that `connect` describes, and leave it after the block."""
    if ray.is_initialized():
        if address != "auto":
            raise UsageError('This program has joined a Ray cluster itself. Give "auto" for it.')
        yield Cluster(address)
        return
    with ExitStack() as stack:
        stack.enter_context(messages_to_log())
        if address == "local" or _LOOPBACK.fullmatch(address):
            stack.enter_context(loopback_only())
        if address == "local":
            home = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
            stack.enter_context(environment({"RAY_AUTH_TOKEN": _TOKEN}))
            stack.callback(ray.shutdown)
            _start_local(Path(home))
        else:
            _check_reachable(address)
            stack.callback(ray.shutdown)
            _join(address)
        cluster = Cluster(address)
        cores, nodes = plural(cluster.cores, "core"), plural(len(cluster.nodes), "node")
        log.info("Cluster %s: %s on %s.", address, cores, nodes)
        yield cluster


def _start_local(home: Path) -> None:
    """Start Ray on loopback. `home` gets a config file, or Ray would probe cloud metadata."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    home_variables = "HOME", "USERPROFILE"
    real_home = {name: str(Path.home()) for name in home_variables}  # for their caches
    private = dict.fromkeys(home_variables, str(home)) | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_worker_niceness": "0",  # at Ray's default, other programs starve training
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),  # loopback
    }
    with environment(private):
        ray.init(
            "local",
            num_cpus=thread_count(None),
            num_gpus=0,
            include_dashboard=False,
            runtime_env={"env_vars": real_home},
            _node_ip_address="127.0.0.1",
            **_QUIET_OPTIONS,
        )


def _check_reachable(address: str) -> None:
    """`ray.init` would go on trying for many minutes."""
    parts = _ADDRESS.fullmatch(address)
    if address != "auto" and not (parts and int(parts[3]) < 2**16):
        raise UsageError(f"--cluster {address}: give the head node's HOST:PORT, auto or local.")
    check = [sys.executable, "-m", "ray.scripts.scripts", "health-check", f"--address={address}"]
    try:
        subprocess.run(check, capture_output=True, timeout=_CONNECT_TIMEOUT, check=True)
    except subprocess.SubprocessError as error:
        raise ClusterError(
            f"The cluster at {address} cannot be reached. Check the address, that `ray start "
            f"--head` has run there with Ray {ray.__version__}, and any RAY_AUTH_TOKEN."
        ) from error


def _join(address: str) -> None:
    try:
        ray.init(address, **_QUIET_OPTIONS)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise ClusterError(
            f"The cluster at {address} cannot be joined ({error}). Run this on one of its nodes."
        ) from error
