"""How sure to be: temperature, novelty and error bars, from the examples' held-out answers.

Each blends what those answers show with a meta-learned prior, which carries small tasks.
"""

import math

import torch
from torch import Tensor

from kshot.models.episodes import Params, Support
from kshot.models.learners.kernel import temperature
from kshot.models.learners.kernel.base import TRAITS, HyperNetwork

FAMILIAR = HyperNetwork("familiar", TRAITS, ["nearest", "centre", "score"])
BORDER = HyperNetwork("border", TRAITS + 2, ["low", "usual", "shift"])
ERRORS = HyperNetwork("errors", TRAITS, ["prior", "weight", "distance", "shift"])
FALSE_ALARMS = 0.075
"""The share of a task's own queries that the default threshold aims to call unknown."""
SOFTNESS = 0.04
MAX_MEASURED = 2000


def initial() -> Params:
    return temperature.initial() | FAMILIAR.initial() | BORDER.initial() | ERRORS.initial()


def squares(rows: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vecdot(rows, rows)
    return lengths


def distances(plain: Tensor, others: Tensor) -> Tensor:
    """Squared."""
    return torch.addmm(squares(plain)[:, None] + squares(others), plain, others.T, alpha=-2)


def familiarity(phi: Params, to_examples: Tensor, to_centres: Tensor, scores: Tensor) -> Tensor:
    """[n] high near an example, near a class's centre, and where one class scores well."""
    nearest = torch.stack([to_examples.amin(1), to_centres.amin(1)], 1).clamp(min=0)
    signs = torch.cat([-(nearest + 0.5).log(), scores.amax(1, keepdim=True).clamp(max=1)], 1)
    return signs @ phi["signs"]


def fit_classes(theta: Params, phi: Params, support: Support, fit_of_examples: Tensor) -> Params:
    """`fit_of_examples` is the score that examples give their own class, on average."""
    y, sizes, traits = support.y, support.y.sum(0), phi["traits"]
    rows = torch.arange(0, len(y), math.ceil(len(y) / MAX_MEASURED), device=y.device)
    scores, truth, own_size = phi["held_out"][rows].detach(), y[rows], y[rows] @ sizes

    examples, held = phi["examples"], own_size > 1
    signs = temperature.signs(phi, scores, truth, examples[rows], fit_of_examples)
    fit = {"temperature": temperature.fit_temperature(theta, signs, scores[held], truth[held])}

    # Where familiarity ends: at a low quantile of the examples' own, each held out.
    to_examples = distances(examples[rows], examples).scatter(1, rows[:, None], 1e4)
    fit["centres"] = (y / sizes).T @ examples
    fit["signs"] = torch.stack(list(FAMILIAR(theta, traits).values())).softmax(0)
    stretch = (own_size / (own_size - 1).clamp(min=1e-2)).square()[:, None]
    to_centres = distances(examples[rows], fit["centres"])
    to_centres = torch.where(
        truth > 0, to_centres * stretch + 1e4 * (own_size < 2)[:, None], to_centres
    )
    own = familiarity(fit, to_examples, to_centres, scores).detach()
    low, usual = own.quantile(FALSE_ALARMS), own.mean()
    border = BORDER(theta, torch.cat([traits, 4 * torch.stack([low, usual])]))
    # With many examples of each class the quantile speaks for itself.
    doubt = 1 / (1 + (sizes.mean() - 1) / 10)
    guess = border["low"] * low + border["usual"] * usual + border["shift"] / 4
    return fit | {"border": low + doubt * guess, "familiar": own}


def query_familiarity(phi: Params, plain: Tensor, scores: Tensor) -> Tensor:
    near = distances(plain, phi["examples"]), distances(plain, phi["centres"])
    return familiarity(phi, *near, scores)


def novelty(phi: Params, plain: Tensor, scores: Tensor) -> Tensor:
    """[q] above one half for a query that is probably from none of the classes."""
    return ((phi["border"] - query_familiarity(phi, plain, scores)) / SOFTNESS).sigmoid()


def novelty_loss(phi: Params, plain: Tensor, scores: Tensor, belongs: Tensor) -> Tensor:
    """Outsiders should rank below members, and the border cut off `FALSE_ALARMS` of members."""
    values = query_familiarity(phi, plain, scores)
    above = values[belongs].detach() - phi["border"]
    loss = 20 * torch.maximum(FALSE_ALARMS * above, (FALSE_ALARMS - 1) * above).mean()
    if belongs.all():
        return loss
    gaps = (values[~belongs, None] - values[belongs]) / (values.std() + 1e-3)
    return loss + (4 * gaps).sigmoid().mean()


def fit_errors(theta: Params, phi: Params, residuals: Tensor) -> Params:
    dials = ERRORS(theta, phi["traits"])
    weight = 3 * dials["weight"].exp()
    squares = residuals.detach().square().sum() + weight * dials["prior"].exp() / 2
    variance = squares / (len(residuals) + weight) * dials["shift"].exp()
    examples = phi["examples"]
    apart = distances(examples[:256], examples).fill_diagonal_(torch.inf).amin(1)
    return {
        "variance": variance,
        "growth": dials["distance"].sigmoid(),
        "usual_distance": apart.nan_to_num(posinf=1).mean().clamp(min=0) + 0.05,
    }


def stddev(phi: Params, plain: Tensor) -> Tensor:
    """[q] the held-out error, widened for queries that are far from all examples."""
    apart = distances(plain, phi["examples"]).amin(1).clamp(min=0) / phi["usual_distance"]
    return phi["spread"].detach() * (phi["variance"] * (1 + phi["growth"] * (apart - 1))).sqrt()
