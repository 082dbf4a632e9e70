"""The kernel on a pretrained encoder: a mix of its layers' features, chosen for each task."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Params, Support
from kshot.models.learners.kernel.base import TRAITS, HyperNetwork, sampled_rows, size_traits

DIALS = HyperNetwork("views", TRAITS, ["centring", "boldness"])


def separation(x: Tensor, y: Tensor) -> Tensor:
    """[views] how well similarity goes with having the same answer: a difference in deviations."""
    centred = F.normalize(x - x.mean(0), dim=-1).transpose(0, 1)
    pairs = ~torch.eye(len(x), dtype=torch.bool, device=x.device)
    similarity = (centred @ centred.mT)[:, pairs]
    alike = (y @ y.T)[pairs]
    if len(alike) < 3:
        return x.new_zeros(x.shape[1])
    alike = alike - alike.mean()
    slope = similarity @ alike / (alike.square().sum() + 2)
    return slope / (similarity.std(1) + 1e-4)


@dataclass(frozen=True)
class ViewKernel:
    shape: Sequence[int]
    floor: float = 0.0
    """The least share of the first view. A text model's others help some tasks and hurt others."""

    def initial(self) -> Params:
        """A view's prior is linear in the shots and in how alike the examples are."""
        prior = torch.zeros(self.shape[0], 3)
        prior[0, -1] = 1.0
        return DIALS.initial() | {"views.prior": prior}

    def fit(self, theta: Params, support: Support) -> Params:
        sample = support.rows(sampled_rows(support))
        separations = separation(sample.x, sample.y)
        # Examples that are all alike are from a field that the last layer knows little of.
        count = len(sample.x)
        alikeness = (sample.x[:, 0].sum(0).square().sum() - count) / max(count * (count - 1), 1)
        measured = torch.stack([(4 * alikeness - 1).tanh(), separations[0].tanh()])
        traits = torch.cat([size_traits(support), measured])
        dials = DIALS(theta, traits)
        prior = theta["views.prior"] @ torch.cat([traits[[2, 4]], traits.new_ones(1)])
        shares = support.sample_weights() / support.sample_weights().sum()
        evidence = 3 * dials["boldness"].exp() * separations / (1 + separations.max().clamp(min=0))
        mix = (prior + evidence).softmax(0) * (1 - self.floor)
        return {
            "traits": traits,
            "centre": torch.tensordot(shares, support.x, 1) * dials["centring"].sigmoid(),
            "mix": torch.cat([mix[:1] + self.floor, mix[1:] + 1e-8]).sqrt(),
        }

    def features(self, phi: Params, x: Tensor) -> Tensor:
        return (F.normalize(x - phi["centre"], dim=-1) * phi["mix"][:, None]).flatten(1)

    def plain(self, phi: Params, x: Tensor) -> Tensor:
        return x[:, 0]
