"""Training one network on several workers, with Ray Train."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from boxwood.errors import BoxwoodError, ClusterError
from boxwood.machine.progress import gauge
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.model.family import Crew, Deadline, Hardware, Job
from boxwood.workflows.cluster.errand import Errand
from boxwood.workflows.cluster.nodes import Cluster, scratch_near
from boxwood.workflows.loading import load

log = logging.getLogger(__name__)

Trained = Detector | Classifier


def train_together(
    cluster: Cluster,
    train: Callable[[Job], Trained],
    job: Job,
    workers: int | None,
    threads: int | None,
) -> Trained:
    """Every worker calls `train`, with its own place in the job's crew.

    Args:
        workers: By default one a node, and two where there is one node.
        threads: Of each worker. By default as many as the nodes have room for.
    """
    workers = workers or min(max(len(cluster.nodes), 2), cluster.cores)
    each_node = -(-workers // len(cluster.nodes))
    threads = threads or max(min(cluster.node_cores) // each_node, 1)
    cluster.need_room(workers, threads)
    log.info("Training on %d workers with %d cores each.", workers, threads)
    left, hardware = job.deadline.left, Hardware(threads, "cpu")

    with scratch_near(job.checkpoint or Path()) as scratch:
        cluster.need_shared([], scratch.parent)
        result = scratch / "trained.boxwood"

        def work(rank: int) -> list[None]:
            from boxwood.neural.crew import joined

            with joined(crew := Crew(rank, workers), scratch / "meeting"):
                own = replace(job, hardware=hardware, deadline=Deadline.within(left), crew=crew)
                model = train(own)
            if rank == 0:
                model.save(result)
            return []

        errand = Errand(work)

        def on_worker() -> list[bytes]:
            messages = list(errand.run(ray.train.get_context().get_world_rank()))
            list(errand.results(messages))  # an error must end the others, who wait for this one
            return messages

        trainer = DataParallelTrainer(
            on_worker,
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                resources_per_worker={"CPU": threads},
                placement_strategy="SPREAD",
            ),
            run_config=ray.train.RunConfig(storage_path=str(scratch)),
        )
        with gauge("Training on the cluster", None), cluster.explaining(), _interruptible():
            try:
                list(errand.results(trainer.fit().return_value))
            except ray.train.TrainingFailedError as error:
                raise _cause_of(error, cluster, job) from error
        return load(result, threads=job.threads, device="cpu")


def _cause_of(error: Exception, cluster: Cluster, job: Job) -> BoxwoodError:
    failures = [*getattr(error, "worker_failures", {}).values(), error]
    if mistakes := [one for one in failures if isinstance(one, BoxwoodError)]:
        return mistakes[0]
    cause = (str(failures[0]).strip() or type(failures[0]).__name__).splitlines()[-1]
    can_resume = job.checkpoint and job.checkpoint.exists()
    return ClusterError(
        f"A worker of the cluster at {cluster.address} failed ({cause}). "
        f"Check the nodes, and run this again{' with --resume' if can_resume else ''}."
    )


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train answers Ctrl-C by exiting as if all were well, and keeps the signal afterwards."""
    before = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as exit:
        raise exit if exit.code else KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, before)
