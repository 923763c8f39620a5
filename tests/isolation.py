"""Running a program with an empty home folder and no network, and listing what it tried to do.

It runs in a network namespace that has only loopback, so nothing can leave. `strace` records the
system calls of all its threads and child processes, and so sees native code too.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import two_nodes

# Names are looked up on the namespace's own loopback, where nothing answers but `strace` sees it.
_SYSTEM_FILES = {"nsswitch.conf": "hosts: files dns\n", "resolv.conf": "nameserver 127.0.0.1\n"}
_DNS_PORT = "53"
_ISOLATE = """set -e
    ip link set lo up
    mount --bind ../nsswitch.conf /etc/nsswitch.conf
    mount --bind ../resolv.conf /etc/resolv.conf
    if [ -d /var/run/nscd ]; then mount -t tmpfs none /var/run/nscd; fi  # it would look names up
    exec "$@"
"""
_CALLS = "connect,bind,sendto,sendmsg,sendmmsg,openat,?open,?creat"
_STRACE = ["strace", "-ff", "--seccomp-bpf", "-qq", "-y", f"-etrace={_CALLS}", "-o../calls"]
_ADDRESS = re.compile(r'port=htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"(.+?)"')
_WRITTEN = re.compile(r"^(?:creat\(|open.*O_(?:WRONLY|RDWR)).* = \d+<(/.*?)>$", re.MULTILINE)


def skip_reason():
    """Why a program cannot be isolated here, or None."""
    return two_nodes.skip_reason() if shutil.which("strace") else "needs strace"


@dataclass(frozen=True)
class Traces:
    addresses: set  # the host and port of each connection, datagram and listening socket
    files: set  # written and left behind, outside the working folder and `__pycache__`
    stderr: str

    @property
    def beyond_loopback(self):
        """A name look-up counts, wherever the resolver is."""
        return {
            (host, port)
            for host, port in self.addresses
            if port == _DNS_PORT or not ip_address(host.removeprefix("::ffff:")).is_loopback
        }


def run_isolated(folder, *arguments):
    """Run Python in `folder/work`, with `folder/home` as its home. `folder` must be empty."""
    home, temporary, work = folder / "home", folder / "tmp", folder / "work"
    for one in home, temporary, work:
        one.mkdir()
    for name, text in _SYSTEM_FILES.items():
        (folder / name).write_text(text)
    # Nothing else is inherited: a switch that is set here, or `CI`, could hide telemetry.
    environment = {
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "PATH": os.environ["PATH"],
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OMP_NUM_THREADS": "1",
    }
    command = [*two_nodes.UNSHARE, "sh", "-c", _ISOLATE, "sh", *_STRACE, sys.executable, *arguments]
    done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    calls = "".join(path.read_text() for path in folder.glob("calls.*"))
    written = {*map(Path, _WRITTEN.findall(calls)), *home.rglob("*"), *temporary.rglob("*")}
    files = {
        path
        for path in written
        if path.is_file() and not path.is_relative_to(work) and "__pycache__" not in path.parts
    }
    return Traces({(host, port) for port, host in _ADDRESS.findall(calls)}, files, done.stderr)
