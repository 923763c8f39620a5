import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from background_jobs import refuse, work_for_ever
from served import wait_until

from boxwood.errors import BoxwoodError, Cancelled, DataError
from boxwood.runtime.downloads import announce
from boxwood.runtime.worker import Worker


@pytest.fixture
def worker():
    with closing(Worker(niceness=0)) as worker:
        yield worker


def test_jobs_share_one_other_process_and_may_print(worker):
    first = worker.submit(os.getpid).future.result()
    worker.submit(os.write, 1, b"noise").future.result()
    assert worker.submit(os.getpid).future.result() == first != os.getpid()


@pytest.mark.skipif(not hasattr(os, "nice"), reason="needs nice")
def test_the_process_has_a_lower_priority():
    with closing(Worker(niceness=1)) as worker:
        assert worker.submit(os.nice, 0).future.result() == min(os.nice(0) + 1, 19)


def test_a_download_is_announced(capfd, worker):
    worker.submit(announce, "owner/name").future.result()
    assert "Downloading owner/name" in capfd.readouterr().err


def test_a_failure_gives_its_cause_and_the_next_job_runs(worker):
    with pytest.raises(DataError, match="too few boxes"):
        worker.submit(refuse).future.result()
    with pytest.raises(BoxwoodError, match="ZeroDivisionError"):
        worker.submit(divmod, 1, 0).future.result()
    with pytest.raises(BoxwoodError, match="ended with status"):
        worker.submit(os._exit, 3).future.result()
    assert worker.submit(divmod, 7, 2).future.result() == (3, 1)


def test_running_and_queued_jobs_can_be_cancelled(worker):
    scratch = worker.submit(tempfile.mkdtemp).future.result()
    running, queued = worker.submit(work_for_ever), worker.submit(work_for_ever)
    last = worker.submit(abs, -1)
    wait_until(lambda: running.progress and running.progress.done == 4)
    for job in queued, running:
        job.cancel()
        assert isinstance(job.future.exception(), Cancelled)
    assert last.future.result() == 1
    assert not Path(scratch).exists()


def test_closing_cancels_every_job(worker):
    jobs = [worker.submit(work_for_ever), worker.submit(work_for_ever)]
    worker.close()
    jobs.append(worker.submit(work_for_ever))
    assert all(isinstance(job.future.exception(), Cancelled) for job in jobs)


def test_the_process_ends_when_its_parent_is_killed():
    program = """
import tempfile, time
from boxwood.runtime.worker import Worker
worker = Worker(niceness=0)
scratch = worker.submit(tempfile.gettempdir).future.result()
job = worker.submit(time.sleep, 600)
time.sleep(0.2)
print(scratch, flush=True)
job.future.result()
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as parent:
        scratch = Path(parent.stdout.readline().strip())
        assert scratch.is_dir()
        parent.kill()
        parent.communicate(timeout=60)  # the background process holds stderr open while it lives
    assert not scratch.exists()
