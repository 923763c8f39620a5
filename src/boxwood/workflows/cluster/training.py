"""Training one network on several workers, with Ray Train."""

import logging
from collections.abc import Callable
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
from boxwood.workflows.cluster.nodes import Cluster, cause_of, scratch_near
from boxwood.workflows.loading import load

log = logging.getLogger(__name__)

Trained = Detector | Classifier


class _Trainer(DataParallelTrainer):  # type: ignore[misc]
    def _register_sigint_handler(self, controller: object) -> None:
        """Ray Train would answer Ctrl-C by exiting without a word, and keep the signal for good."""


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

        trainer = _Trainer(
            on_worker,
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                resources_per_worker={"CPU": threads},
                placement_strategy="SPREAD",
            ),
            run_config=ray.train.RunConfig(storage_path=str(scratch)),
        )
        with gauge("Training on the cluster", None), cluster.explaining():
            try:
                list(errand.results(trainer.fit().return_value))
            except ray.train.TrainingFailedError as error:
                raise _explained(error, cluster, job) from error
        return load(result, threads=job.threads, device="cpu")


def _explained(error: Exception, cluster: Cluster, job: Job) -> BoxwoodError:
    failures = [*getattr(error, "worker_failures", {}).values(), error]
    if mistakes := [one for one in failures if isinstance(one, BoxwoodError)]:
        return mistakes[0]
    can_resume = job.checkpoint and job.checkpoint.exists()
    return ClusterError(
        f"A worker of the cluster at {cluster.address} failed ({cause_of(failures[0])}). "
        f"Check the nodes, and run this again{' with --resume' if can_resume else ''}."
    )
