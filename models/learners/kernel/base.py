"""What a kernel is, and the measurements of a support set that kernels share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Params, Support

SAMPLED_ROWS = 192
TRAITS = 6


class Kernel(Protocol):
    """A similarity of inputs that is tuned to each task in one pass, without a search."""

    def initial(self) -> Params: ...

    def fit(self, theta: Params, support: Support) -> Params:
        """The task's settings, with `traits` [TRAITS]: what kind of task this is."""

    def features(self, phi: Params, x: Tensor) -> Tensor:
        """[n, width], of about unit length."""

    def plain(self, phi: Params, x: Tensor) -> Tensor:
        """[n, width] in which to judge how near an input is to the examples at all."""


@dataclass(frozen=True)
class HyperNetwork:
    """A small meta-learned network from measurements to named settings, which start at 0."""

    name: str
    inputs: int
    outputs: Sequence[str]
    hidden: int = 16

    def initial(self) -> Params:
        return {
            f"{self.name}.hidden": torch.randn(self.hidden, self.inputs + 1) * 0.4,
            f"{self.name}.output": torch.zeros(len(self.outputs), self.hidden),
            f"{self.name}.bias": torch.zeros(len(self.outputs)),
        }

    def __call__(self, theta: Params, measurements: Tensor) -> Params:
        hidden = F.linear(F.pad(measurements, (0, 1), value=1), theta[f"{self.name}.hidden"]).tanh()
        output = F.linear(hidden, theta[f"{self.name}.output"]) / self.hidden**0.5
        return dict(
            zip(self.outputs, (output + theta[f"{self.name}.bias"]).unbind(-1), strict=True)
        )


def sampled_rows(support: Support) -> Tensor:
    """Few enough rows to measure cheaply, with several of each class that they touch."""
    if support.regression:
        return torch.arange(min(len(support.y), SAMPLED_ROWS), device=support.y.device)
    order = support.y.argmax(1).argsort(stable=True)
    rank = (support.y.cumsum(0) * support.y).sum(1)[order]
    return order[rank <= max(6, SAMPLED_ROWS // support.y.shape[1])][:SAMPLED_ROWS]


def size_traits(support: Support) -> Tensor:
    """[4]. Sizes past those met in meta-training count as the largest of them."""
    rows, ways = support.y.shape
    shots = rows / ways
    sizes = support.y.new_tensor([min(shots, 40), min(ways, 100)]).log() / 2 - 1
    return torch.cat([sizes, sizes.new_tensor([2 / shots - 1, float(support.regression)])])


@torch.no_grad()
def evidence(gram: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """What the marginal likelihood says of a Gaussian process with this `gram` [n, n].

    Gives the posterior mean of log(noise / signal), and the gain per row over noise alone.
    """
    centred = (y - y.mean(0)).double()
    eigenvalues, basis = torch.linalg.eigh(gram.double())
    grid = torch.linspace(-9, 4, 27, device=gram.device, dtype=torch.float64)
    variances = eigenvalues.clamp(min=0) + grid.exp()[:, None]
    energy = (basis.T @ centred).square().sum(1) + 1e-12
    gains = (
        -((energy / variances).mean(1).log() + variances.log().mean(1) - energy.mean().log()) / 2
    )
    posterior = (gains * (len(y) - 1) - (grid + 1).square() / 18).softmax(0)
    return (posterior @ grid).to(gram.dtype), (posterior @ gains).to(gram.dtype)
