"""How sure to be of a label: the temperature that the examples' held-out answers bear out.

Its prior, which carries tasks of one shot, is linear in a few signs. A network there learns to
recognise the few data sets that it was trained on, and is far off on any other.
"""

import torch
from torch import Tensor

from kshot.models.episodes import Params

PRIOR_PRECISION = 8.0
SIGNS = 8


def normalize_logits(scores: Tensor) -> Tensor:
    """[q, N] kernel scores grow faster with a query's nearness than its odds do; this evens it."""
    centred = scores - scores.mean(1, keepdim=True)
    return centred / (centred.amax(1, keepdim=True) + 0.02).pow(0.4)


def initial() -> Params:
    return {"heat.prior": torch.zeros(SIGNS), "heat.shift": torch.zeros(4)}


@torch.no_grad()
def signs(phi: Params, scores: Tensor, y: Tensor, plain: Tensor, fit: Tensor) -> Tensor:
    """The task's sizes, its scores' scale, the pull and hits of names, and how uneven it is."""
    lean = phi["names"].norm(dim=1).mean() if "names" in phi else scores.new_zeros(())
    hits = (y.gather(1, scores.argmax(1, keepdim=True)).sum() + 1) / (len(y) + 2)
    # Where some classes are much nearer each other than the rest, they will be confused.
    across = (plain @ plain.T)[y @ y.T == 0]
    uneven = ((across - across.mean().nan_to_num()).square().sum() + 0.06) / (len(across) + 6)
    measured = torch.stack(
        [fit.clamp(min=0.05).log(), lean, hits * (lean > 0), (10 * uneven.sqrt() - 1).tanh()]
    )
    return torch.cat([phi["traits"][:3], measured, measured.new_ones(1)])


def refitted(guess: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    """From the posterior mean of its log, given evened `scores` for the labels `y`."""
    grid = torch.linspace(0, 5, 31, device=y.device)
    likelihood = ((grid.exp()[:, None, None] * scores).log_softmax(2) * y).sum((1, 2))
    prior = -PRIOR_PRECISION / 2 * (grid - guess.log()).square()
    return ((likelihood + prior).softmax(0) @ grid).exp()


def fit_temperature(theta: Params, signs: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    """Given held-out `scores` for the labels `y`."""
    guess = (2.1 + theta["heat.prior"] @ signs).exp()
    # Holding out makes a class smaller, by as much as it has few shots.
    shift = theta["heat.shift"] @ signs[[0, 1, 2, -1]] * bool(len(y))
    return refitted(guess, normalize_logits(scores), y) * shift.exp()
