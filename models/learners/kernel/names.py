"""Label names as evidence, trusted as far as the examples agree with them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Params

AGREEMENT_UNIT = 0.1
"""Agreement is measured in this unit, so that meta-learning moves its weight fast enough."""


class Names(NamedTuple):
    """What the names add to the regression. M of the N classes have a name."""

    x: Tensor
    """[M, d] the names as further examples."""
    y: Tensor
    """[M, N] their one-hot labels."""
    noise: Tensor
    """[M] their ridge."""
    linear: Tensor
    """[N, d] the weights of a linear term that is added to the scores."""
    agreement: Tensor
    """How much more similar a name is to its own class's examples than to the others."""


def fit_names(theta: Params, names: Tensor, x: Tensor, y: Tensor) -> Names:
    """Weigh the features of the `names` [N, d], zero where there is none, against `x` [n, d]."""
    named, seen, sizes = names.any(1), y.any(0), y.sum(0).clamp(min=1)
    # An image encoder's names share only one view with the inputs, which makes their term small.
    boost = torch.where(seen, 1, 1 / names.detach().square().sum(1).amax())
    # Names differ from examples in a common way, which says nothing of any class.
    names = F.normalize(names - names.sum(0) / (named.sum() + 1)) * named[:, None]
    own = (y.T @ x * names).sum(1)
    others = (names @ x.sum(0) - own) / (len(y) - sizes).clamp(min=1)
    checked = named & seen
    agreement = (own / sizes - others)[checked].sum() / checked.sum().clamp(min=1) / AGREEMENT_UNIT
    intercept, slope = theta["names.trust"]
    trust = (intercept + slope * agreement).sigmoid()
    # A class with no example has only its name, and the others' names must compete with that.
    trust = torch.where(seen, 1 - (1 - trust) * seen.to(y).mean(), 1)
    return Names(
        names[named],
        torch.eye(len(names), device=x.device)[named],
        (theta["names.log_noise"].exp() / (trust + 1e-6))[named],
        names * (boost * trust * theta["names.log_weight"].exp() / sizes.sqrt())[:, None],
        agreement,
    )
