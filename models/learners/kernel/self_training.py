"""Learning from unlabelled inputs by soft k-means (as in Ren et al. 2018).

The classifier's scores give soft labels, these give each class a prototype, and the similarities
to the prototypes are mixed into the scores for the next round. The result is linear in the
features, so it adds at most a row per class to a stored model and to a prediction. In the
shapes, u counts unlabelled inputs, n examples, d features, r principal components and N classes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Support
from kshot.models.learners.kernel.base import MIN_SPREAD
from kshot.models.learners.kernel.calibration import log_scale_posterior
from kshot.models.learners.kernel.state import Regressor
from kshot.models.progress import Progress

MIN_UNLABELED = 16
MAX_SHOTS, MAX_EXAMPLES = 30, 2048
"""Past these, unlabelled inputs add nothing that is worth the time."""
COMPONENTS = 192
WHITENING_SHRINKAGE = 2.0
"""This many times the mean variance is added to each component's before it is whitened."""
ROUNDS = 4
SHARPNESS = 5.0
"""Scores become soft labels by a softmax, at this many logits for each standard deviation."""
BALANCE, BALANCE_STEPS = 0.75, 6
"""At 1 the soft labels would give all classes equal sizes, and at 0 they would be left alone."""
FOLDS = 5
TRUST, TRUST_STDDEV, TRUST_GRID = 0.5, 0.2, (0.0, 0.8, 5)
"""The prototypes' share in the scores has a Gaussian prior, which held-out examples update.

Its mean is `TRUST` up to one example a class, and falls with the square root of their number.
"""

Fit = Callable[[Support], tuple[Regressor, Tensor, Tensor]]
"""Its first results are a support set's classifier and its leave-one-out scores [n, N]."""


@dataclass(frozen=True)
class Pool:
    """The features of the unlabelled inputs, and their partly whitened principal components."""

    x: Tensor
    """[u, d]"""
    mean: Tensor
    projection: Tensor
    """[d, r]"""
    z: Tensor
    """[u, r] the projected inputs."""

    @classmethod
    def of(cls, x: Tensor, view_weights: Tensor) -> "Pool":
        """Each view is first scaled so that its spread among the inputs equals its weight."""
        mean = x.mean(0)
        views = (x - mean).view(len(x), len(view_weights), -1)
        spreads = torch.linalg.vector_norm(views, dim=(0, 2)) / len(x) ** 0.5
        scales = (view_weights / (spreads + 1e-6)).repeat_interleave(views.shape[2])
        centred = views.flatten(1).mul_(scales)
        # The inputs are in random order, so the first ones can start a step of subspace iteration.
        basis = torch.linalg.qr(centred.T @ (centred @ centred[:COMPONENTS].T)).Q
        z = centred @ basis
        variances, rotation = torch.linalg.eigh(z.T @ z / len(z))
        whitening = rotation * (variances + WHITENING_SHRINKAGE * variances.mean() + 1e-9).rsqrt()
        return cls(x, mean, scales[:, None] * basis @ whitening, z @ whitening)

    def project(self, x: Tensor) -> Tensor:
        return (x - self.mean) @ self.projection


class Prototypes(NamedTuple):
    """The similarities to the prototypes are z @ weights + bias, in the unit of the scores."""

    weights: Tensor
    """[r, N]"""
    bias: Tensor
    offset: Tensor
    """[N] the part of the classifier's own scores that only tells which names it favours."""


def soft_labels(scores: Tensor, balance: float) -> Tensor:
    """Return [u, N], with the classes' sizes moved towards equal by unbalanced Sinkhorn steps."""
    odds = (SHARPNESS * scores / (scores.std() + 1e-9)).softmax(1)
    factors = torch.ones_like(odds[0])
    for _ in range(BALANCE_STEPS):
        shares = (odds @ factors).reciprocal() @ odds * factors / len(odds)
        factors = (factors / (shares * len(factors) + 1e-3)).pow(balance)
    return F.normalize(odds * factors, p=1)


def fit_prototypes(pool: Pool, classifier: Regressor, x: Tensor, y: Tensor) -> Prototypes:
    """Cluster the pool, starting from a `classifier` of the examples `x` [n, d] and `y` [n, N]."""
    own, ways = classifier(pool.x), y.shape[1]
    own = own - own.mean(1, keepdim=True)
    unit, labelled = (own - own.mean(0)).std(), y.T @ pool.project(x)
    # With few classes, a large class can't be told from a name that the encoder favours.
    balance = BALANCE * (ways - 1) / (ways + 1)
    correction = 0 if len(y) else balance
    scores = own - correction * own.mean(0)
    for _ in range(ROUNDS):
        labels = soft_labels(scores, balance)
        sizes = labels.sum(0) + y.sum(0) + 1e-3
        means = (labels.T @ pool.z + labelled) / sizes[:, None]
        centre = means.mean(0)
        weights = F.normalize(means - centre).T
        weights = weights - weights.mean(1, keepdim=True)
        similarities = (pool.z - centre) @ weights
        factor, offset = unit / (similarities.std() + 1e-9), (labels / sizes).mean(1) @ own
        scores = torch.lerp(own - correction * offset, factor * similarities, TRUST)
    return Prototypes(factor * weights, -factor * centre @ weights, correction * offset)


def held_out_similarities(pool: Pool, support: Support, fit: Fit, progress: Progress) -> Tensor:
    """Return [n, N] each example's similarities to prototypes that its label had no part in.

    The clustering is repeated without each fold, since an example's label would otherwise come
    back through its unlabelled neighbours.
    """
    x, y = support.x, support.y
    similarities = torch.zeros_like(y)
    folds = y.argmax(1).argsort(stable=True).argsort() % FOLDS
    for fold in range(min(FOLDS, len(y))):
        progress("self-training", fold, FOLDS)
        kept = folds != fold
        weights, bias, _ = fit_prototypes(pool, fit(support.rows(kept))[0], x[kept], y[kept])
        similarities[~kept] = pool.project(x[~kept]) @ weights + bias
    return similarities


def fit_trust(log_prior: Tensor, own: Tensor, similarities: Tensor, y: Tensor) -> Tensor:
    """Return the posterior mean of the prototypes' share in the scores.

    The classifier's `own` scores and the `similarities` [n, N] are held out from the labels `y`.
    `log_prior` is that of the logit scale, which is integrated out.
    """
    grid = torch.linspace(*TRUST_GRID, device=y.device)
    rows, expected = y @ y.sum(0) > 1, TRUST / max(len(y) / y.shape[1], 1) ** 0.5
    mixes = (own[rows].lerp(similarities[rows], trust) for trust in grid)
    evidence = [log_scale_posterior(log_prior, scores, y[rows]) for scores in mixes]
    posterior: Tensor = (
        torch.stack(evidence).logsumexp(1) - ((grid - expected) / TRUST_STDDEV).square() / 2
    )
    return posterior.softmax(0) @ grid


def mixed(classifier: Regressor, pool: Pool, prototypes: Prototypes, trust: Tensor) -> Regressor:
    """Return the regressor that mixes the classifier's scores with the similarities."""
    similarity = (pool.projection @ prototypes.weights).T
    own = torch.zeros_like(similarity) if classifier.linear is None else classifier.linear
    bias = (0 if classifier.bias is None else classifier.bias) - prototypes.offset
    return Regressor(
        classifier.examples,
        classifier.gamma,
        (1 - trust) * classifier.weights,
        own.lerp(similarity, trust),
        bias.lerp(prototypes.bias - similarity @ pool.mean, trust),
    )


def is_worthwhile(support: Support, unlabeled: Tensor) -> bool:
    """Say whether the `unlabeled` inputs [u, views, width] can add to a task with labels."""
    count, ways = support.y.shape
    return (
        not support.regression
        and unlabeled.dim() == 3
        and len(unlabeled) >= max(MIN_UNLABELED, 2 * ways)
        and count <= min(MAX_SHOTS * ways, MAX_EXAMPLES)
        and bool(2 * unlabeled[:COMPONENTS].var(0).sum() > MIN_SPREAD)
    )


def with_prior_trust(classifier: Regressor, pool: Pool, support: Support) -> Regressor:
    """Return the improved classifier of a task that has no example to measure the trust by."""
    prototypes = fit_prototypes(pool, classifier, support.x, support.y)
    return mixed(classifier, pool, prototypes, pool.mean.new_tensor(TRUST))


def self_train(
    pool: Pool, support: Support, fit: Fit, log_prior: Tensor, progress: Progress
) -> tuple[Regressor, Tensor]:
    """Return the classifier of a support set of features and its held-out scores [n, N]."""
    x, y, (classifier, loo_scores, _) = support.x, support.y, fit(support)
    similarities = held_out_similarities(pool, support, fit, progress)
    trust = fit_trust(log_prior, loo_scores, similarities, y)
    regressor = mixed(classifier, pool, fit_prototypes(pool, classifier, x, y), trust)
    return regressor, loo_scores.lerp(similarities, trust)
