import json
import os
import subprocess
import sys

import pytest

from boxwood.errors import UsageError
from boxwood.runtime.threads import thread_count

V2 = "/sys/fs/cgroup/cpu.max"
V1_QUOTA, V1_PERIOD = "/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"

# A host of 64 cores, with the given affinity and cgroup files. NumPy's BLAS is loaded before the
# threads are counted, and SciPy's after.
PROGRAM = """
import builtins, io, json, os, sys
import numpy
from threadpoolctl import threadpool_info

files, affinity = json.loads(sys.argv[1])
real_open, real_exists = open, os.path.exists
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: set(range(affinity))
os.path.exists = lambda p: p in files if "/cgroup/" in str(p) else real_exists(p)
builtins.open = lambda p, *a, **k: io.StringIO(files[p]) if p in files else real_open(p, *a, **k)

from boxwood.runtime.threads import thread_count
cores = thread_count(None)
import scipy.linalg
from PIL.AvifImagePlugin import _get_default_max_threads
print(cores, _get_default_max_threads(), *(pool["num_threads"] for pool in threadpool_info()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
@pytest.mark.parametrize(
    ("files", "affinity", "expected"),
    [
        ({V2: "50000 100000"}, 64, 1),
        ({V2: "250000 100000"}, 64, 3),
        ({V2: "max 100000"}, 5, 5),
        ({V1_QUOTA: "100000", V1_PERIOD: "100000"}, 64, 1),
        ({V1_QUOTA: "-1", V1_PERIOD: "100000"}, 64, 64),
    ],
)
def test_threads_follow_the_cpu_quota_and_affinity(files, affinity, expected):
    command = [sys.executable, "-c", PROGRAM, json.dumps([files, affinity])]
    environment = {name: value for name, value in os.environ.items() if "_THREADS" not in name}
    cores, avif, *blas = map(int, subprocess.check_output(command, env=environment).split())
    assert cores == avif == expected
    assert 1 <= max(blas) <= expected


def test_a_given_count_is_kept():
    assert thread_count(200) == 200
    with pytest.raises(UsageError, match="1 or more"):
        thread_count(0)
