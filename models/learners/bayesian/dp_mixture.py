"""The mixture under a Dirichlet-process prior, for a stream whose kinds of task change.

Tasks join components by the Chinese restaurant process: those that many have joined lately, or
a new one with the small odds zeta. Each component keeps a record of its tasks' log losses. A new
kind shows as losses above those records, and gets a component once the evidence outweighs zeta.
Components that tasks don't join stay frozen, and so forget nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.lr_scheduler import ConstantLR, LRScheduler

from kshot.models.episodes import Episode, Params, detached
from kshot.models.learners.base import Learner
from kshot.models.learners.bayesian.mixture import Mixture, component

EVIDENCE_THRESHOLD = -math.log(1e-12)
"""This is -log(zeta), the evidence that a new component needs."""
COOL_DOWN = 500
"""For this many steps a new component takes every task, and none is added."""
WINDOW = 5
"""The prior counts the tasks of about this many recent steps."""
PRIOR_WEIGHT = 5
RECORD_TASKS = 500
"""A component's record averages over about this many tasks."""
MIN_SHARE = 0.2
"""A component with less than this share of the busiest one's tasks is idle."""


def log_likelihood_ratio(state: Params, chosen: Tensor, losses: Tensor) -> Tensor:
    """Return the log odds [tasks, chosen] that losses lie one deviation above the record."""
    mean, square = state["mean"][chosen], state["square"][chosen]
    deviations = (log_of(losses) - mean) / (square - mean**2).clamp(min=0.01).sqrt()
    return deviations.clamp(-3, 3) - 0.5


def log_of(losses: Tensor) -> Tensor:
    return (losses.detach() + 1e-3).log()


@dataclass(frozen=True, kw_only=True)
class DirichletMixture(Mixture):
    """`components` is the largest possible number. `theta` also holds the stream's state."""

    components: int = 8

    def initial(self) -> Params:
        state = {name: torch.zeros(self.components) for name in ("joined", "mean", "square")}
        counts = {"used": 1.0, "cool_down": float(COOL_DOWN), "evidence": 0.0}
        state |= {name: torch.tensor(value) for name, value in counts.items()}
        return super().initial() | {f"stream.{name}": value for name, value in state.items()}

    def inherit(self, fresh: Params, earlier: Params) -> Params:
        """Weights without a record are kept as they are, and a new component takes the stream."""
        if not any(name.startswith("component") for name in earlier):
            earlier = {f"component0.{name}": weight for name, weight in earlier.items()}
        if known := sum(bool(component(earlier, index)) for index in range(self.components - 1)):
            fresh = fresh | {"stream.used": torch.tensor(known + 1.0)}
        return Learner.inherit(self, fresh, earlier)

    def in_use(self, theta: Params) -> Sequence[int]:
        return range(int(theta["stream.used"].detach()))

    def optimizer(self, theta: Params, rate: float, steps: int) -> LRScheduler:
        """The rate stays constant, since a stream has no end."""
        return ConstantLR(super().optimizer(theta, rate, steps).optimizer, 1)

    def batch_loss(self, theta: Params, batch: Episode) -> Tensor:
        """Return the loss, and update the stream's state in place."""
        state = {name[7:]: w.data for name, w in theta.items() if name.startswith("stream.")}
        fixed = detached(theta)
        gamma = self.assign(fixed, state, batch)
        joined = (gamma.sum(0) >= MIN_SHARE * gamma.sum(0).max()).nonzero()[:, 0]
        thetas, gamma = [component(theta, index) for index in joined.tolist()], gamma[:, joined]
        losses = self.map_tasks(lambda task: self.losses(thetas, task), batch)
        if state["cool_down"] > 0:
            state["cool_down"] -= 1
        elif state["used"] < self.components:
            state["evidence"].add_(
                (gamma * log_likelihood_ratio(state, joined, losses)).sum()
            ).clamp_(min=0)
        if state["evidence"] > EVIDENCE_THRESHOLD / 4:
            if state["evidence"] > EVIDENCE_THRESHOLD:
                self.switch_component(fixed, state, batch)
            return theta["stream.evidence"] * 0  # No component learns from what may not be its own.
        for name, values in (("mean", log_of(losses)), ("square", log_of(losses) ** 2)):
            state[name][joined] += (gamma * (values - state[name][joined])).sum(0) / RECORD_TASKS
        return (gamma * losses).sum(1).mean()

    def assign(self, theta: Params, state: Params, batch: Episode) -> Tensor:
        """Return responsibilities [tasks, used], with those of recent tasks as the prior."""
        used, recent = int(state["used"]), state["joined"]
        if state["cool_down"] > 0 or used == 1:
            gamma = F.pad(recent.new_ones(len(batch.support.y), 1), (used - 1, 0))
        else:
            evidence = self.map_tasks(lambda task: self.adapt(theta, task.support).evidence, batch)
            gamma = (evidence + PRIOR_WEIGHT * (recent[:used] + 1e-3).log()).softmax(1)
        recent[:used].lerp_(gamma.mean(0), 1 / WINDOW)
        return gamma

    def switch_component(self, theta: Params, state: Params, batch: Episode) -> None:
        """Switch to an idle component whose record the batch fits, or else to a new one."""
        used = torch.arange(int(state["used"]), device=batch.support.y.device)
        losses = self.map_tasks(lambda task: self.losses(self.thetas(theta), task), batch)
        idle = state["joined"][used] < MIN_SHARE * state["joined"].max()
        fits = idle & (log_likelihood_ratio(state, used, losses).mean(0) < 0)
        fits &= losses.mean(0) < losses.mean(0)[~idle].min()
        if fits.any():
            state["joined"][used] = fits / fits.sum()
        else:
            state["used"] += 1
            state["cool_down"] += COOL_DOWN
        state["evidence"].zero_()
