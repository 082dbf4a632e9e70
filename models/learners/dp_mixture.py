"""The mixture under a Dirichlet-process prior, for a stream whose kinds of task change.

Tasks join components by the Chinese restaurant process: in proportion to how many have joined
lately, or a new one with the small odds zeta. Each component keeps a record of its tasks' log
losses. A new kind shows as losses above those records, and gets a component once the evidence
outweighs zeta. Components that tasks don't join stay frozen, and so forget nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.lr_scheduler import ConstantLR, LRScheduler

from models.learners.base import Learner
from models.learners.mixture import Mixture, component
from models.support import Episode, Params

ZETA = 1e-12
COOL_DOWN = 500
"""For this many steps a new component takes every task, and none is added."""
WINDOW = 5
RECORD_TASKS = 500
LEAST_SHARE = 0.2


@dataclass(frozen=True, kw_only=True)
class DirichletMixture(Mixture):
    """`components` is the most there can be. `theta` also holds the stream's state."""

    components: int = 8

    def initial(self) -> Params:
        per_component = {
            name: torch.zeros(self.components) for name in ("joined", "mean", "square")
        }
        counts = {"used": 1.0, "cool_down": float(COOL_DOWN), "evidence": 0.0}
        state = per_component | {name: torch.tensor(value) for name, value in counts.items()}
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
        """A stream has no end to slow down for."""
        return ConstantLR(super().optimizer(theta, rate, steps).optimizer, 1)

    def batch_loss(self, theta: Params, batch: Episode) -> Tensor:
        state = {name[7:]: w.data for name, w in theta.items() if name.startswith("stream.")}
        used = int(state["used"])
        if state["cool_down"] > 0:
            state["cool_down"] -= 1
            gamma = torch.eye(used, device=batch.support.y.device)[[-1] * len(batch.support.y)]
        else:
            fixed = {name: weight.detach() for name, weight in theta.items()}
            evidence = self.over(lambda task: self.adapt(fixed, task.support)["evidence"], batch)
            gamma = (evidence + (state["joined"][:used] + 1e-3).log()).softmax(1)
        shares = gamma.mean(0)
        state["joined"][:used].lerp_(shares, 1 / WINDOW)
        joined = (shares >= LEAST_SHARE * shares.max()).nonzero()[:, 0]
        thetas = [component(theta, index) for index in joined.tolist()]
        losses = self.over(lambda task: self.losses(thetas, task), batch)
        if self.is_new_kind(state, joined, gamma[:, joined], (losses.detach() + 1e-3).log()):
            return theta["stream.evidence"] * 0  # No component learns from what may not be its own.
        return (gamma[:, joined] * losses).sum(1).mean()

    def is_new_kind(self, state: Params, joined: Tensor, gamma: Tensor, logs: Tensor) -> bool:
        """Weigh a batch's log losses [tasks, joined]. Adds a component, or adds to the records."""
        mean, square = state["mean"][joined], state["square"][joined]
        if state["cool_down"] == 0 and state["used"] < self.components:
            deviations = ((logs - mean) / (square - mean**2).clamp(min=0.01).sqrt()).clamp(-3, 3)
            # The log odds that of late the losses lie one deviation above their records.
            state["evidence"].add_((gamma * (deviations - 0.5)).sum()).clamp_(min=0)
            if state["evidence"] > -math.log(ZETA):
                state["used"] += 1
                state["cool_down"] += COOL_DOWN
                state["evidence"].zero_()
                return True
            if state["evidence"] > -math.log(ZETA) / 4:
                return True
        for name, values in (("mean", logs), ("square", logs**2)):
            state[name][joined] += (gamma * (values - state[name][joined])).sum(0) / RECORD_TASKS
        return False
