"""A small meta-learned network that turns statistics of a task into settings."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Params

HIDDEN = 16


@dataclass(frozen=True)
class HyperNetwork:
    """It has one hidden layer. Before meta-training, all of its outputs are 0."""

    name: str
    inputs: int
    outputs: Sequence[str]

    def initial(self) -> Params:
        return {
            f"{self.name}.hidden": torch.randn(HIDDEN, self.inputs + 1) * 0.4,
            f"{self.name}.output": torch.zeros(len(self.outputs), HIDDEN),
            f"{self.name}.bias": torch.zeros(len(self.outputs)),
        }

    def __call__(self, theta: Params, statistics: Tensor) -> Params:
        """Return each named output [...] for the statistics [..., inputs]."""
        hidden = F.linear(F.pad(statistics, (0, 1), value=1), theta[f"{self.name}.hidden"]).tanh()
        output = F.linear(hidden / HIDDEN**0.5, theta[f"{self.name}.output"])
        return dict(
            zip(self.outputs, (output + theta[f"{self.name}.bias"]).unbind(-1), strict=True)
        )
