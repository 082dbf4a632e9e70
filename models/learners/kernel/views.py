"""The kernel on a pretrained encoder's embeddings [n, views, width]."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Params, Support
from kshot.models.learners.kernel.base import FeatureMap, sample_rows

CENTRING = 0.98
"""This share of the mean is subtracted. All of it would turn equal inputs into rounding noise."""
FIRST_VIEW_PRIOR = 0.7
"""Before meta-training, an encoder's usual embedding has twice the weight of another view."""
PRIOR_PAIRS = 2
"""The alignment is shrunk towards zero as if by this many more pairs of examples."""


@torch.no_grad()
def alignment(x: Tensor, y: Tensor) -> Tensor:
    """Return [views] how much more similar two examples are if they have the same answer.

    It is the slope of their similarity on y·y', in standard deviations of the similarity.
    """
    if len(x) < 3:
        return x.new_zeros(x.shape[1])
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    centred = F.normalize(x - CENTRING * x.mean(0), dim=-1).transpose(0, 1)
    similarity, same = (centred @ centred.mT)[:, first, second], (y @ y.T)[first, second]
    same = same - same.mean()
    return similarity @ same / (same.square().sum() + PRIOR_PAIRS) / (similarity.std(1) + 1e-4)


@dataclass(frozen=True)
class ViewKernel:
    """It centres and normalises each view, and weighs it by how well it suits the task."""

    shape: Sequence[int]

    def initial(self) -> Params:
        prior = torch.zeros(self.shape[0])
        prior[0] = FIRST_VIEW_PRIOR
        return {"views.prior": prior, "views.log_alignment_weight": torch.tensor(2.1)}

    def fit(self, theta: Params, support: Support) -> FeatureMap:
        sample = support.rows(sample_rows(support.y))
        aligned = alignment(sample.x, sample.y)
        evidence = aligned / (1 + aligned.max().clamp(min=0))
        logits = theta["views.prior"] + theta["views.log_alignment_weight"].exp() * evidence
        shares = support.sample_weights()
        mean = torch.tensordot(shares / shares.sum(), support.x, 1)
        return FeatureMap(CENTRING * mean, (logits.log_softmax(0) / 2).exp())

    def features(self, fitted: FeatureMap, x: Tensor) -> Tensor:
        """A view that is all zeros, as a label's name may have, stays so."""
        centred = x - fitted.centre
        lengths: Tensor = centred.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        return (centred * (fitted.weights[:, None] / lengths * x.any(-1, keepdim=True))).flatten(1)

    def unweighted(self, fitted: FeatureMap, x: Tensor) -> Tensor:
        return x[:, 0]
