"""Several Gaussian processes on one task, each of which was tuned without one fold of it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kshot.models.learners.gaussian_process.kernel import Kernel, squared_lengths
from kshot.models.progress import Progress

FOLDS = 4
SMALL_TASK_FOLDS = 8
MAX_SMALL_TASK = 40
"""A small task can't spare a quarter of its examples from tuning, and more folds cost little."""
MAX_TUNING_ROWS = 750
MAX_TUNING_ENTRIES = 2**22
"""A very wide table is tuned on fewer rows, which bounds the memory."""
MAX_PRECISE_ENTRIES = 2**21
"""More features than this are not copied to double precision for each batch of queries."""
QUERY_CHUNK = 256
MAX_MEMBER_ROWS = 2500
"""A member conditions on at most this many examples, since the cost of that grows as their cube."""


@dataclass(frozen=True)
class Folds:
    orders: Tensor
    """[k, n] the examples in a fixed random order, rotated so that the k-th fold comes first."""
    sizes: list[int]

    @classmethod
    def of(cls, count: int, device: torch.device) -> "Folds":
        folds = min(count, SMALL_TASK_FOLDS) if count <= MAX_SMALL_TASK else FOLDS
        folds = max(folds, math.ceil(count / MAX_MEMBER_ROWS))
        order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        parts = order.tensor_split(folds)
        orders = [torch.cat(parts[fold:] + parts[:fold]) for fold in range(folds)]
        return cls(torch.stack(orders).to(device), [len(part) for part in parts])

    def tuning_rows(self, width: int) -> Tensor:
        """Return [k, m] the examples that tune each member. A task's only example is kept."""
        most = min(MAX_TUNING_ROWS, MAX_TUNING_ENTRIES // width)
        return self.orders[:, max(self.sizes) % self.orders.shape[1] :][:, :most]


@dataclass(frozen=True)
class Ensemble:
    kernels: Kernel
    examples: Tensor
    """[n, F] the examples' features."""
    rows: Tensor
    """[k, w] the examples that each member conditions on."""
    weights: Tensor
    """[k, w, C] their dual coefficients, (K + noise · I)⁻¹ t."""
    lengths: Tensor
    """[k, 1, n] the examples' squared lengths, in the precision in which queries are answered."""

    @classmethod
    def fit(
        cls, kernels: Kernel, u: Tensor, t: Tensor, folds: Folds, progress: Progress
    ) -> tuple["Ensemble", Tensor]:
        """Condition on centred answers t [n, C], and return the held-out scores [n, C] too.

        An example's score is the leave-one-out mean of the member that was tuned without it
        (Rasmussen and Williams 2006, equation 5.12).
        """
        rows, weights, held_out = folds.orders[:, :MAX_MEMBER_ROWS], [], []
        for member, (own, size) in enumerate(zip(rows, folds.sizes, strict=True)):
            progress("solving", member, len(rows))
            precision = kernels.member(member).precision(u[own].double())
            alpha, diagonal = precision @ t[own].double(), precision.diagonal()[:size, None]
            # Leaving an example out also moves the mean by which the others were centred.
            shift = (1 - precision[:size].sum(1, keepdim=True) / diagonal) / max(len(t) - 1, 1)
            held_out.append((t[own[:size]] * (1 + shift) - alpha[:size] / diagonal).to(t))
            weights.append(alpha.to(t))
        scores = torch.cat(held_out)[folds.orders[0].argsort()]
        dtype = torch.float64 if u.numel() <= MAX_PRECISE_ENTRIES else u.dtype
        lengths = squared_lengths(u.to(dtype), kernels.interaction.to(dtype))
        return cls(kernels, u, rows, torch.stack(weights), lengths), scores

    def __call__(self, u: Tensor) -> Tensor:
        """Return the average of the members' posterior means [q, C] at the features u [q, F]."""
        dtype = self.lengths.dtype
        kernels, v, scores = self.kernels.member(slice(None), dtype), self.examples.to(dtype), []
        for part in torch.split(u.to(dtype), QUERY_CHUNK):
            covariances = kernels(part, v, kernels.cauchy(part, v, self.lengths))
            own = covariances.gather(2, self.rows[:, None].expand(-1, len(part), -1))
            scores.append((own @ self.weights.to(dtype)).mean(0))
        return torch.cat(scores).to(u.dtype)

    def slopes(self, u: Tensor, directions: Tensor) -> Tensor:
        """Return the gradient [q, F] by u of the scores, projected on `directions` [q, C]."""
        slopes = torch.zeros_like(u)
        for member, (own, alpha) in enumerate(zip(self.rows, self.weights, strict=True)):
            kernel, v = self.kernels.member(member, u.dtype), self.examples[own]
            coefficients = directions @ alpha.T
            pull = 2 * kernel.amplitude * coefficients * kernel.cauchy(u, v).square()
            slopes += kernel.additive * (coefficients @ v)
            slopes += kernel.interaction * (pull @ v - pull.sum(1, keepdim=True) * u)
        return slopes / len(self.rows)
