"""A real Ray cluster of two nodes, in a network namespace that has nothing but loopback.

Run as a program, it hosts the cluster: it prints the address, and stops when its input ends.
"""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_NEEDS_USER_NAMESPACE = hasattr(os, "geteuid") and os.geteuid() != 0
UNSHARE = ["unshare", "--net", "--mount", *(["--map-root-user"] if _NEEDS_USER_NAMESPACE else [])]
_ISOLATE = 'ip link set lo up && mount --bind "$HOME/nsswitch.conf" /etc/nsswitch.conf && exec "$@"'


def skip_reason():
    """Why no namespace can be made here, or None."""
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        return "needs Linux's unshare, nsenter and ip, to keep Ray on loopback"
    tried = subprocess.run([*UNSHARE, "ip", "link", "set", "lo", "up"], capture_output=True)
    return f"needs a network namespace: {tried.stderr.decode()}" if tried.returncode else None


@dataclass(frozen=True)
class TwoNodes:
    address: str
    server: int  # the process whose namespace it is
    environment: dict

    def start(self, *command, **options):
        """Any program, inside the namespace."""
        enter = ["nsenter", f"--target={self.server}", "--net", "--mount"]
        enter += ["--user", "--preserve-credentials"] if _NEEDS_USER_NAMESPACE else []
        enter += ["env", f"--chdir={Path.cwd()}"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options = {"env": self.environment, **pipes, **options}
        return subprocess.Popen([*enter, *map(str, command)], **options)

    def workers(self, title):
        """The ids of the processes in the namespace whose titles start with `title`."""
        ours = Path(f"/proc/{self.server}/ns/net").readlink()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_ours = (process / "ns" / "net").readlink() == ours
                if is_ours and (process / "cmdline").read_text().startswith(title):
                    yield int(process.name)

    def boxwood(self, *arguments, address=None):
        address = address or self.address
        return self.start(sys.executable, "-m", "boxwood", *arguments, "--cluster", address)


@contextmanager
def two_nodes(home):
    """`home` is an empty folder."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes clouds' metadata services
    (home / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    environment = os.environ | {
        "HOME": str(home),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
        "GLOO_SOCKET_IFNAME": "lo",
        "RAY_AUTH_MODE": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_worker_niceness": "0",  # or the tests that run beside these starve them
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }
    command = [*UNSHARE, "sh", "-c", _ISOLATE, "sh", sys.executable, __file__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as server:
        address = next(line for line in server.stdout if line.startswith("127.0.0.1:"))
        yield TwoNodes(address.strip(), server.pid, environment)


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="ray") as scratch:  # short, since it will hold sockets
        os.environ["RAY_TMPDIR"] = scratch
        from ray.cluster_utils import Cluster

        cluster = Cluster(enable_token_auth=False)
        try:
            for _ in range(2):
                cluster.add_node(
                    num_cpus=2, num_gpus=0, node_ip_address="127.0.0.1", include_dashboard=False
                )
            print(cluster.address, flush=True)
            sys.stdin.read()
        finally:
            cluster.shutdown()
