"""Training one network on several workers, with Ray Train."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from boxwood.cluster.nodes import Cluster, cause_of, scratch_near
from boxwood.cluster.remote_call import RemoteCall
from boxwood.errors import BoxwoodError, ClusterError
from boxwood.models.context import Deadline, DistributedContext, Hardware, TrainContext
from boxwood.models.model import Model
from boxwood.models.source import ModelSource
from boxwood.runtime.events import progress
from boxwood.tasks.loading import load_model

log = logging.getLogger(__name__)


class _Trainer(DataParallelTrainer):  # type: ignore[misc]
    def _register_sigint_handler(self, controller: object) -> None:
        """Ray Train would answer Ctrl-C by exiting without a word, and keep the signal for good."""


def train_on_cluster(
    cluster: Cluster,
    train: Callable[[TrainContext], Model],
    context: TrainContext,
    workers: int | None,
    threads: int | None,
) -> Model:
    """Every worker calls `train`, with its own place in the job's crew.

    Args:
        workers: By default one a node, and two where there is one node.
        threads: Of each worker. By default as many as the nodes have room for.
    """
    workers = workers or min(max(len(cluster.nodes), 2), cluster.cores)
    each_node = -(-workers // len(cluster.nodes))
    threads = threads or max(min(cluster.node_cores) // each_node, 1)
    cluster.require_room(workers, threads)
    log.info("Training on %d workers with %d cores each.", workers, threads)
    left, hardware = context.deadline.left, Hardware(threads, "cpu")

    with scratch_near(context.checkpoint or Path()) as scratch:
        cluster.require_shared([], scratch.parent)
        result = scratch / "trained.boxwood"

        def work(rank: int) -> list[None]:
            from boxwood.nn.distributed import joined

            with joined(crew := DistributedContext(rank, workers), scratch / "meeting"):
                own = replace(
                    context, hardware=hardware, deadline=Deadline.within(left), distributed=crew
                )
                model = train(own)
            if rank == 0:
                model.save(result)
            return []

        errand = RemoteCall(work)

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
        with progress("Training on the cluster", None), cluster.explaining():
            try:
                list(errand.results(trainer.fit().return_value))
            except ray.train.TrainingFailedError as error:
                raise _explained(error, cluster, context) from error
        model = load_model(ModelSource(result, device="cpu"), context.threads)
        return replace(model, source=None)  # its file is about to be removed


def _explained(error: Exception, cluster: Cluster, context: TrainContext) -> BoxwoodError:
    failures = [*getattr(error, "worker_failures", {}).values(), error]
    if mistakes := [one for one in failures if isinstance(one, BoxwoodError)]:
        return mistakes[0]
    can_resume = context.checkpoint and context.checkpoint.exists()
    return ClusterError(
        f"A worker of the cluster at {cluster.address} failed ({cause_of(failures[0])}). "
        f"Check the nodes, and run this again{' with --resume' if can_resume else ''}."
    )
