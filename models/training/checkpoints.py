"""The state of a training run, and its checkpoints."""

import glob
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
from torch.optim.lr_scheduler import LRScheduler

from kshot.models.artifacts.card import pack, unpack
from kshot.models.episodes import Params
from kshot.models.examples import Json


class CheckpointStore(Protocol):
    """Where a training keeps a checkpoint for each of its runs."""

    def read(self, number: int) -> bytes | None: ...

    def write(self, number: int, content: bytes) -> None: ...


@dataclass(frozen=True)
class FileCheckpointStore:
    stem: Path

    def path(self, number: int) -> Path:
        return self.stem.with_name(f"{self.stem.name}.{number}.checkpoint")

    def read(self, number: int) -> bytes | None:
        return self.path(number).read_bytes() if self.path(number).exists() else None

    def write(self, number: int, content: bytes) -> None:
        self.stem.parent.mkdir(parents=True, exist_ok=True)
        self.path(-1).write_bytes(content)
        self.path(-1).replace(self.path(number))

    def clear(self) -> None:
        for path in self.stem.parent.glob(f"{glob.escape(self.stem.name)}.?.checkpoint"):
            path.unlink()


@dataclass
class Run:
    """The state of a training run."""

    theta: Params
    best: Params
    step: int = 0
    curve: list[tuple[int, float]] = field(default_factory=list)
    """The validation loss by step."""

    @property
    def best_loss(self) -> float:
        return min(loss for _, loss in self.curve)

    @property
    def stale_validations(self) -> int:
        """The number of validations since the best one."""
        return len(self.curve) - 1 - int(np.argmin([loss for _, loss in self.curve]))


@dataclass(frozen=True)
class Checkpoint:
    """One run's checkpoint. A checkpoint from a run with another `identity` is ignored."""

    store: CheckpointStore
    number: int
    identity: Json

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()

    def save(self, run: Run, schedule: LRScheduler) -> None:
        optimizer = schedule.optimizer.state_dict()
        groups = {"theta": run.theta, "best": run.best, **optimizer["state"]}
        tensors = {f"{g}/{name}": t for g, group in groups.items() for name, t in group.items()}
        state = {"step": run.step, "curve": run.curve, "schedule": schedule.state_dict()}
        state |= {"digest": self.digest, "param_groups": optimizer["param_groups"]}
        self.store.write(self.number, pack(tensors, state))

    def restore(self, run: Run, schedule: LRScheduler) -> None:
        content = self.store.read(self.number)
        tensors, state = unpack(content) if content else ({}, {})
        if state.get("digest") != self.digest:
            return
        groups: dict[str, Params] = {}
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        run.step, run.curve = state["step"], state["curve"]
        run.best = {name: w.to(run.theta[name].device) for name, w in groups.pop("best").items()}
        for name, weight in groups.pop("theta").items():
            run.theta[name].data.copy_(weight)
        moments = {int(index): group for index, group in groups.items()}
        schedule.optimizer.load_state_dict(
            {"state": moments, "param_groups": state["param_groups"]}
        )
        schedule.load_state_dict(state["schedule"])
