"""Kernel ridge regression (as in R2D2, Bertinetto et al. 2019): f(x) = k(x, X)(K + Λ)⁻¹Y.

The hyperparameters are meta-learned, so nothing is searched for. The same solve gives every
example's leave-one-out prediction, from which the task is calibrated. `docs/methods.md` has the
equations. In the shapes, n counts examples, d features, q queries and N classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from kshot.models.artifacts.card import Card
from kshot.models.data.sampling.augmentation import AugmentedSampler
from kshot.models.data.sampling.samplers import EncodedDataset, EpisodeSampler, Rows
from kshot.models.encoders.base import Encoder
from kshot.models.episodes import Episode, Params, Support
from kshot.models.errors import KshotError
from kshot.models.examples import Json
from kshot.models.learners.base import Diagnostics, Learner
from kshot.models.learners.kernel import losses, ridge, zero_shot
from kshot.models.learners.kernel.base import (
    FeatureMap,
    Kernel,
    TaskStatistics,
    calibration_rows,
    sample_rows,
)
from kshot.models.learners.kernel.calibration import ErrorModel, fit_logit_scale
from kshot.models.learners.kernel.kernels import build_kernel
from kshot.models.learners.kernel.metric import apply_metric, fit_metric
from kshot.models.learners.kernel.names import fit_names
from kshot.models.learners.kernel.novelty import fit_detector
from kshot.models.learners.kernel.self_training import (
    Pool,
    is_worthwhile,
    self_train,
    with_prior_trust,
)
from kshot.models.learners.kernel.state import KernelState, Regressor
from kshot.models.progress import Progress, silent
from kshot.models.task_types.base import Output
from kshot.models.training.config import TrainConfig

MIN_NOISE = 1e-4
"""This keeps the system positive definite when examples are equal."""
MAX_SIZE_CORRECTION = 2.5
"""A small class's scores are raised by at most this factor, or it takes other classes' queries."""
INITIAL_WEIGHTS: dict[str, float | list[float]] = {
    "ridge.log_gamma": -1.1,
    "ridge.log_noise": -1.9,
    "ridge.target_noise": [-1.6, 1.3],
    "ridge.class_size_exponent": 0.57,
    "names.trust": [-1.0, 2.7],
    "names.log_noise": -0.75,
    "names.log_weight": -0.35,
    "logit_scale.prior": [1.25, 0.2, 1.1, 0.0, 0.1, -0.4],
    "variance.log_prior": [0.6, -0.65],
    "variance.distance_share": 0.3,
    "novelty.weights": [0.43, 0.36, -0.72],
    "novelty.threshold_prior": [-0.35, -0.04, 0.04, 0.37, 0.25],
    "novelty.log_prior_count": 2.5,
    "novelty.size_penalties": [0.09, 0.2],
}
"""These lie between what meta-training finds for texts and for images, so they work untrained."""


@dataclass(frozen=True, kw_only=True)
class KernelRidge(Learner[KernelState]):
    kernel: Kernel
    progress: Progress = silent

    state_class = KernelState
    family = "kernel"
    general = True
    zero_shot = True
    keeps_examples = True
    cross_validates = True

    def initial(self) -> Params:
        weights = {name: torch.tensor(value) for name, value in INITIAL_WEIGHTS.items()}
        return weights | self.kernel.initial()

    def adapt(self, theta: Params, support: Support) -> KernelState:
        return self.adapt_semi_supervised(theta, support, None)

    def adapt_semi_supervised(
        self, theta: Params, support: Support, unlabeled: Tensor | None
    ) -> KernelState:
        """Fit the features and the regression, and calibrate by its leave-one-out predictions."""
        y, mean, spread = standardised(support)
        feature_map, features = self.fit_features(theta, replace(support, y=y))
        regressor, loo_scores, agreement = self.regress(theta, features)
        pool = self.pool(theta, feature_map, support, unlabeled)
        fit = partial(self.regress, theta)
        if not len(y):
            regressor = with_prior_trust(regressor, pool, features) if pool else regressor
            origin = self.kernel.unweighted(feature_map, 0 * support.names[:1])
            return zero_shot.state(feature_map, regressor, features, origin, pool)

        unweighted = self.kernel.unweighted(feature_map, support.x.detach())
        statistics, rows = TaskStatistics.of(unweighted, y), calibration_rows(y)
        log_prior = statistics.linear(
            theta["logit_scale.prior"], agreement, support.names.any().to(y)
        )
        if pool:
            regressor, loo_scores = self_train(pool, features, fit, log_prior, self.progress)
        classes = torch.ones_like(y) if support.regression else y
        detector, nearest = fit_detector(theta, statistics, unweighted, classes, loo_scores, rows)
        phi = KernelState(feature_map, regressor, detector)
        if support.regression:
            return replace(
                phi,
                regressor=replace(regressor, weights=regressor.weights * spread, bias=mean),
                errors=ErrorModel.fit(theta, y - loo_scores, nearest[:, 0], spread),
                loo_scores=mean + spread * loo_scores,
            )

        if not (seen := y.any(0)).all():
            phi = zero_shot.judged_by_score(phi, ~seen | (seen.sum() < 2), pool)
        scored = rows[y[rows] @ y.sum(0) > 1]
        scale = fit_logit_scale(log_prior, loo_scores[scored], y[scored])
        return replace(phi, logit_scale=scale, loo_scores=loo_scores, loo_nearest=nearest)

    def pool(
        self, theta: Params, fitted: FeatureMap, support: Support, unlabeled: Tensor | None
    ) -> Pool | None:
        """Return the unlabelled inputs' features, if the task can learn from them."""
        if unlabeled is None or not is_worthwhile(support, unlabeled):
            return None
        return Pool.of(self.kernel.features(fitted, apply_metric(theta, unlabeled)), fitted.weights)

    def fit_features(self, theta: Params, support: Support) -> tuple[FeatureMap, Support]:
        """Return the task's feature map, and the support set with the features that it gives."""
        named, x = bool(support.names.any()), apply_metric(theta, support.x)
        names = apply_metric(theta, support.names) if named else support.names
        fitted = self.kernel.fit(theta, mapped := replace(support, x=x, names=names))
        if named and not support.y.any(0).all():
            fitted = zero_shot.centred_with_names(fitted, mapped)
        names = self.kernel.features(fitted, names) if named else names
        return fitted, replace(support, x=self.kernel.features(fitted, x), names=names)

    def regress(self, theta: Params, support: Support) -> tuple[Regressor, Tensor, Tensor]:
        """Fit a support set of features.

        It also returns the leave-one-out scores [n, N], and the names' agreement with the examples.
        """
        gamma, agreement = theta["ridge.log_gamma"].exp(), support.y.new_zeros(())
        x, y, noise = support.x, support.y, noise_of(theta, support, gamma)
        names = fit_names(theta, support.names, x, y) if support.names.any() else None
        if names:
            x, y = torch.cat([x, names.x]), torch.cat([y, names.y])
            noise, agreement = torch.cat([noise, names.noise]), names.agreement.detach()
        # The noise of targets can be too small for single precision.
        dtype = torch.float64 if support.regression else torch.float32
        weights, loo = ridge.solve(x, y, noise, gamma, dtype, self.progress)
        if support.regression:
            return Regressor(x, gamma, weights), loo, agreement

        # A small class gets lower scores, and leaving an example out makes its class smaller.
        sizes = support.y.sum(0)
        correction = partial(size_correction, theta, sizes.clamp(min=1).mean())
        weights = weights * correction(sizes)
        loo = loo[: len(support.y)] * correction(sizes - support.y)
        if not names:
            return Regressor(x, gamma, weights), loo, agreement
        bias = None if sizes.all() else zero_shot.empty_class_bias(sizes)
        loo = loo + support.x @ names.linear.T + (0 if bias is None else bias)
        return Regressor(x, gamma, weights, names.linear, bias), loo, agreement

    def scores(self, theta: Params, phi: KernelState, x: Tensor) -> Tensor:
        """Return [q, N] the predicted targets, or the logits before they are scaled."""
        return phi.regressor(self.kernel.features(phi.feature_map, apply_metric(theta, x)))

    def nearest(self, phi: KernelState, x: Tensor) -> Tensor:
        """Return [q, 2] the squared distances to the nearest example and class centre."""
        return phi.detector.nearest(self.kernel.unweighted(phi.feature_map, x.detach()))

    def predict(self, theta: Params, phi: KernelState, x: Tensor) -> Output:
        scores, nearest = self.scores(theta, phi, x), self.nearest(phi, x)
        stddev = phi.errors.stddev(nearest[:, 0]) if phi.errors else None
        return Output(phi.outputs(scores), stddev, phi.detector.novelty(nearest, scores))

    def neighbor_features(
        self, theta: Params, phi: KernelState, x: Tensor
    ) -> tuple[Tensor, Tensor]:
        queries = self.kernel.features(phi.feature_map, apply_metric(theta, x))
        return queries, phi.regressor.examples.float()

    def diagnostics(self, phi: KernelState) -> Diagnostics:
        return Diagnostics(None if phi.loo_scores is None else phi.outputs(phi.loo_scores))

    def compact(self, phi: KernelState) -> KernelState:
        return phi.compact()

    def reporting(self, progress: Progress) -> Self:
        return replace(self, progress=progress)

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """Return the loss of the answers plus that of `unknown`. A query may have no class."""
        phi, query = self.adapt(theta, episode.support), episode.query
        scores, nearest = self.scores(theta, phi, query.x), self.nearest(phi, query.x)
        loss = losses.novelty(*phi.detector.margins(nearest, scores), query.sample_weights())
        if phi.errors:
            return loss + losses.targets(scores, phi.errors.stddev(nearest[:, 0]), episode)
        return loss + losses.labels(phi.outputs(scores), query)

    def inherit(self, fresh: Params, earlier: Params) -> Params:
        """Keep a metric too, which only some initializations have."""
        return fresh | earlier

    def fit_domain(self, data: EncodedDataset, tasks: Sequence[Rows]) -> Params:
        if data.x.dim() != 3 or not data.task_type.has_classes:
            return {}
        return fit_metric(data.x, [rows for task in tasks for rows in data.by_class(task)])

    def episode_sampler(self, samplers: Sequence[EpisodeSampler]) -> EpisodeSampler:
        return AugmentedSampler(samplers)

    def default_config(self, card: Card) -> TrainConfig:
        rows = card.network["name"] == "table"
        ways = [2, 2, 3, 4, 6, 10] if rows else [2, 2, 3, 5, 10, 20, 40, 80]
        shots = [1, 2, 3, 5, 10, 20, 40] if rows else [1, 1, 2, 2, 3, 5, 10, 30]
        steps, rate = (200, 0.01) if "base" in card.training else (400, 0.02)
        return TrainConfig(steps, 4, ways, shots, 20, rate, validations=4, batched=False)

    @classmethod
    def network_spec(cls, encoder: Encoder, shape: Sequence[int], network: str | None) -> Json:
        if network:
            raise KshotError("kernel-ridge brings its own kernel in place of a `network`")
        return {"name": "table"} if len(shape) == 1 else {"name": "views", "shape": list(shape)}

    @classmethod
    def from_card(cls, card: Card) -> Self:
        return cls(kernel=build_kernel(card.network))


def standardised(support: Support) -> tuple[Tensor, Tensor, Tensor]:
    """Return targets at zero mean and unit variance, or labels as they are, and the way back."""
    y = support.y
    if not support.regression:
        return y, y.new_zeros(()), y.new_ones(())
    mean, spread = y.mean(), y.std(correction=0).clamp(min=1e-6)
    return (y - mean) / spread, mean, spread


def size_correction(theta: Params, mean_size: Tensor, sizes: Tensor) -> Tensor:
    """Return the factors for the scores of classes of these sizes."""
    factors = (mean_size / sizes.clamp(min=1)).pow(theta["ridge.class_size_exponent"])
    return factors.clamp(max=MAX_SIZE_CORRECTION)


def noise_of(theta: Params, support: Support, gamma: Tensor) -> Tensor:
    """Return the diagonal [n] of Λ. It grows with a class's size, so all classes count equally."""
    log_noise = theta["ridge.log_noise"]
    if support.regression:
        sample = support.rows(sample_rows(support.y))
        intercept, slope = theta["ridge.target_noise"]
        estimate = ridge.estimate_log_noise(ridge.rbf(sample.x, sample.x, gamma), sample.y)
        log_noise = intercept + slope * estimate
    weights = support.sample_weights()
    return log_noise.exp() * weights.mean() / weights + MIN_NOISE
