"""Self-supervised pretraining of `i3d` on unlabelled clips.

One network learns two tasks at once: whether a window plays backwards (Wei and others, "Learning
and Using the Arrow of Time", CVPR 2018), and whether its frames are shuffled (Misra and others,
"Shuffle and Learn", ECCV 2016). Flow is computed before either change, so the estimator's errors
at a jump between frames cannot give the answer away.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.errors import DataError, PictureError
from boxwood.io.files import expand_home
from boxwood.io.video.clips import read_clip
from boxwood.io.video.sources import is_video
from boxwood.methods.actions.augmentation import augment_flow, random_window
from boxwood.methods.actions.layers import decode_flow
from boxwood.methods.actions.settings import I3dSettings
from boxwood.models.clip_data import CacheBudget
from boxwood.models.context import TrainContext
from boxwood.models.time_budget import Share
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.trainer import DataLoader, Trainer, Validation
from boxwood.runtime.events import Failure, report_failure, track
from boxwood.runtime.text import plural

log = logging.getLogger(__name__)

_PART_WINDOWS = 8  # a longer video is read in parts, so that no one array is large
_MIN_STEPS, _EPOCHS = 600, 20  # pretraining ends after the longer of these, if there is time
_PROBE_BATCHES = 16  # on which accuracy at the two tasks is measured


def find_unlabelled(folder: str) -> list[Path]:
    """The videos in a folder and below it, without hidden ones."""
    root = expand_home(folder)
    videos = [
        path
        for path in sorted(root.rglob("*"))
        if is_video(path) and not any(part[0] == "." for part in path.relative_to(root).parts)
    ]
    if not videos:
        raise DataError(
            f"{root}: is not a folder with videos. Give one as --set unlabelled=FOLDER."
        )
    return videos


def reverse_and_shuffle(flow: Tensor, stack: int) -> tuple[Tensor, Tensor]:
    """Play about half the windows backwards, and shuffle about half.

    Args:
        flow: (B, T, 2, H, W) windows.
        stack: This many fields make one of the network's frames, and stay together.

    Returns:
        The changed windows, and (B, 2) whether each is reversed and whether it is shuffled.
    """
    changes = torch.rand(len(flow), 2) < 0.5
    windows = []
    for original, (is_reversed, is_shuffled) in zip(flow, changes, strict=True):
        frames = (-original.flip(0) if is_reversed else original).unflatten(0, (-1, stack))
        order = torch.randperm(len(frames)) if is_shuffled else torch.arange(len(frames))
        windows.append(frames[order].flatten(0, 1))
    return torch.stack(windows), changes


class _PretextNetwork(nn.Module):
    """A flow stream's features, with one logit for each task."""

    def __init__(self, stream: Any, rate: float) -> None:
        super().__init__()
        self.stream, self.rate = stream, rate
        self.head = nn.Linear(stream.head.in_features, 2, device=stream.backbone.device)

    def forward(self, flow: Tensor) -> Tensor:
        return torch.as_tensor(self.head(self.stream.features(flow)))

    def loss(self, flow: Tensor, changes: Tensor) -> dict[str, Tensor]:
        losses = functional.binary_cross_entropy_with_logits(
            self(flow), changes.float(), reduction="none"
        ).mean(dim=0)
        return {"arrow": losses[0], "order": losses[1]}

    def param_groups(self) -> list[ParamGroup]:
        return [ParamGroup([*self.parameters()], self.rate)]


@dataclass(frozen=True, eq=False)
class _PretextLoader(DataLoader):
    """Augmented windows from anywhere in the unlabelled flow."""

    flows: Sequence[Tensor]  # (T, 2, H, W) each
    settings: I3dSettings
    device: torch.device

    def __next__(self) -> tuple[Tensor, Tensor]:
        lengths = torch.tensor([len(flow) for flow in self.flows]).float()
        windows = []
        for row in torch.multinomial(lengths, self.settings.batch, replacement=True).tolist():
            frames, speed = random_window(len(self.flows[row]), self.settings.window)
            windows.append(speed * self.flows[row][frames].float())
        flow = augment_flow(torch.stack(windows), mirror=bool(self.settings.mirror))
        flow, changes = reverse_and_shuffle(flow, self.settings.stack)
        return flow.to(self.device), changes.to(self.device)


def pretrain(
    videos: Sequence[Path],
    budget: CacheBudget,
    context: TrainContext,
    streams: Any,
    settings: I3dSettings,
) -> None:
    """Pretrain the first of the flow `streams`, and give the others its features."""
    pretraining = replace(context.phase(Share.PRETRAINING), checkpoint=None)
    flows = _read_flows(videos, settings, budget, context.phase(Share.PRETRAINING_CLIPS))
    frames = sum(len(flow) for flow in flows)
    log.info("Pretraining on %.0f s of unlabelled video.", frames / settings.fps)
    network = _PretextNetwork(streams[0], settings.rate)
    loader = _PretextLoader(flows, settings, streams[0].backbone.device)
    probes = [next(loader) for _ in range(_PROBE_BATCHES)]

    @torch.no_grad()
    def accuracies() -> list[float]:
        is_right = torch.cat([(network(flow) > 0) == changes for flow, changes in probes])
        return is_right.float().mean(dim=0).tolist()

    validation = Validation("pretext accuracy", lambda: round(sum(accuracies()) / 2, 3))
    max_steps = max(_MIN_STEPS, _EPOCHS * frames // (settings.window * settings.batch))
    trainer = Trainer(network, loader, validation, pretraining, "", max_steps=max_steps)
    if trainer.fit().is_interrupted:
        raise KeyboardInterrupt  # there is no classifier to keep yet
    log.info("On that video, it gets %.2f by arrow of time and %.2f by frame order.", *accuracies())
    budget.release(sum(flow.nbytes for flow in flows[1:]))  # the first is read whatever its size
    for stream in streams[1:]:
        stream.backbone.load_state_dict(streams[0].backbone.state_dict())


def _read_flows(
    videos: Sequence[Path], settings: I3dSettings, budget: CacheBudget, context: TrainContext
) -> list[Tensor]:
    """The (T, 2, H, W) flow of the videos, in random order, while memory and time last."""
    shuffled = [videos[row] for row in torch.randperm(len(videos)).tolist()]
    flows: list[Tensor] = []
    for done, path in enumerate(track(shuffled, "Reading unlabelled clips", len(videos))):
        try:
            for flow in _flow_parts(path, settings):
                if flows and (context.is_out_of_time() or not budget.take(flow.nbytes)):
                    log.warning(
                        "Pretraining had room for only %d of %s in full. Give more --minutes, or "
                        "--set memory=MEGABYTES.",
                        done,
                        plural(len(videos), "unlabelled video"),
                    )
                    return flows
                flows.append(flow)
        except PictureError as error:
            report_failure(Failure(str(path), error))
    if not flows:
        raise DataError(f"{settings.unlabelled}: none of its videos can be read. Check the files.")
    return flows


def _flow_parts(path: Path, settings: I3dSettings) -> Iterator[Tensor]:
    frames = settings.preprocess(read_clip(path, size=settings.size, fps=settings.fps))
    while part := list(islice(frames, _PART_WINDOWS * settings.window)):
        yield decode_flow(torch.from_numpy(np.stack(part))).half()
