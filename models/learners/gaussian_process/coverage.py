"""How well a task's examples cover a query: how far it lies from them, and what it lacks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kshot.models.encoders import slots
from kshot.models.learners.gaussian_process.ensemble import Ensemble
from kshot.models.learners.gaussian_process.features import FeatureMap
from kshot.models.learners.gaussian_process.kernel import squared_distances, squared_lengths

MEASURED_ROWS = 128
EVEN_SHARE = 0.1
"""This share of the metric is spread evenly, so that no column can be absurd without notice."""
DISTANCE_FLOOR = 0.05
BORDER_QUANTILE = 0.9
BORDER_MARGIN = 1.5
MIN_BORDER = 0.5
"""Squared distances are scaled so that two random examples lie 2 apart on average."""


@dataclass(frozen=True)
class Coverage:
    metric: Tensor
    """[F] each feature's weight in the squared distance."""
    lengths: Tensor
    """[1, n] the examples' squared lengths in that metric."""
    usual: Tensor
    """The mean squared distance from an example to the nearest other one."""
    border: Tensor
    """A query that lies further than this from every example is unknown."""
    importance: Tensor
    """[slots] each slot's share in the variation of the predictions."""
    missing_rate: Tensor
    """[slots] the share of the examples in which each slot is missing."""

    @classmethod
    @torch.no_grad()
    def fit(cls, ensemble: Ensemble, features: FeatureMap, x: Tensor, t: Tensor) -> "Coverage":
        """Measure a sample of the examples x [n, 3, slots], whose centred answers are t [n, C]."""
        u, kernels, sample = ensemble.examples, ensemble.kernels, ensemble.rows[0, :MEASURED_ROWS]
        variances = torch.linalg.vector_norm(u, dim=0).square() / len(u)
        learned = (kernels.additive + kernels.amplitude[:, None] * kernels.interaction).mean(0)
        even = (variances.sum() + 1e-9).reciprocal()
        metric = torch.lerp(learned / (learned @ variances + 1e-9), even, EVEN_SHARE)
        dtype = ensemble.lengths.dtype
        lengths = squared_lengths(u.to(dtype), metric.to(dtype))
        distances = squared_distances(u[sample], u, metric).scatter(1, sample[:, None], torch.inf)
        nearest = distances.amin(1).nan_to_num(posinf=1)
        border = BORDER_MARGIN * nearest.quantile(BORDER_QUANTILE) + MIN_BORDER

        # Slope times value is, to first order, what a score loses when the slot is left blank.
        directions = t[sample] if t.shape[1] > 1 else torch.ones_like(t[sample])
        effects = ensemble.slopes(u[sample], directions) * u[sample]
        _, missing, kinds = slots.unpack_rows(x)
        by_slot = effects.new_zeros(len(sample), len(kinds))
        by_slot.index_add_(1, first_slots(kinds)[features.inputs % len(kinds)], effects)
        importance = by_slot.square().mean(0)
        importance /= importance.sum() + 1e-30
        return cls(
            metric,
            lengths,
            nearest.mean() + DISTANCE_FLOOR,
            border,
            importance,
            missing.to(u.dtype).mean(0),
        )

    def __call__(self, u: Tensor, examples: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries' relative distance, missing share of importance and novelty, all [q].

        Novelty is above one half past the border. It also rises where an important value is
        missing that the examples have, as much as if the value were replaced by a random one.
        """
        queries, examples, metric = (t.to(self.lengths.dtype) for t in (u, examples, self.metric))
        distance = squared_distances(queries, examples, metric, self.lengths).amin(1)
        missing = slots.unpack_rows(x)[1] * self.importance
        unexpected = distance.to(u.dtype) + 2 * missing @ (self.missing_rate == 0).to(u.dtype)
        lacking = missing @ (1 - self.missing_rate)
        return distance.to(u.dtype) / self.usual, lacking, unexpected / (unexpected + self.border)


def first_slots(kinds: Tensor) -> Tensor:
    """Return each slot's own index, or that of the first slot of its embedding."""
    index = torch.arange(len(kinds), device=kinds.device)
    starts = (kinds < slots.TEXT) | (kinds != kinds.roll(1)) | (index == 0)
    return (index * starts).cummax(0).values
