"""The learner for table rows: an ensemble of Gaussian processes with meta-learned tuning.

Each member tunes its kernel without one fold of the examples, and then conditions on that fold
too. Its leave-one-out predictions for the fold are thus held out from the tuning as well, so they
can calibrate the task and estimate its quality. docs/tables.md gives the equations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.artifacts.card import Card
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.table import TableEncoder
from kshot.models.episodes import Episode, Params, Support
from kshot.models.errors import KshotError
from kshot.models.examples import Json
from kshot.models.learners.base import Diagnostics, Learner
from kshot.models.learners.gaussian_process import calibration, tuning
from kshot.models.learners.gaussian_process.calibration import ClassCalibration, TargetCalibration
from kshot.models.learners.gaussian_process.coverage import Coverage
from kshot.models.learners.gaussian_process.ensemble import Ensemble, Folds
from kshot.models.learners.gaussian_process.features import FeatureMap, fit_features
from kshot.models.learners.gaussian_process.warping import (
    LINEAR_CURVATURE,
    Warp,
    is_mostly_tied,
    without_outliers,
)
from kshot.models.progress import Progress, silent
from kshot.models.task_types.base import Output
from kshot.models.training.config import TrainConfig

Z_90 = 1.645
ERROR_OFFSET = 0.3
"""The loss is the log of the unexplained share of variance plus this, so small errors count."""
LIKELIHOOD_WEIGHT = 0.25
INTERVAL_WEIGHT = 0.1


@dataclass(frozen=True)
class TableState:
    features: FeatureMap
    ensemble: Ensemble
    coverage: Coverage
    classes: ClassCalibration | None = None
    targets: TargetCalibration | None = None
    held_out: Tensor | None = None
    """[n, C] each example's output, had it been left out."""


@dataclass(frozen=True, kw_only=True)
class GaussianProcess(Learner[TableState]):
    progress: Progress = silent

    state_class = TableState
    general = True
    cross_validates = True
    keeps_examples = True

    def initial(self) -> Params:
        return tuning.initial() | calibration.initial()

    def adapt(self, theta: Params, support: Support) -> TableState:
        x, y = support.x, without_outliers(support.y) if support.regression else support.y
        features, groups, u = fit_features(x)
        task = tuning.task_statistics(y, groups)
        folds, warp = Folds.of(len(y), y.device), Warp.of(y) if support.regression else None
        rows = folds.tuning_rows(u.shape[1])
        kernels, curvature = tuning.tune(theta, task, groups, u[rows], y[rows], warp, self.progress)
        if warp and is_mostly_tied(y):
            curvature = torch.full_like(curvature, LINEAR_CURVATURE).log()
        warp = warp and replace(warp, curvature=curvature.mean().exp())
        t = warp(y) if warp else y
        centred = t - t.mean(0)
        ensemble, scores = Ensemble.fit(kernels, u, centred, folds, self.progress)
        phi = TableState(features, ensemble, Coverage.fit(ensemble, features, x, centred))
        statistics = torch.cat([task, calibration.statistics(scores, centred, kernels.noise)])
        if warp is None:
            classes = ClassCalibration.fit(theta, statistics, scores, y)
            return replace(phi, classes=classes, held_out=classes(scores))
        scores = scores - centred / max(len(y) - 1, 1)  # The others' mean lacks this example.
        targets = TargetCalibration.fit(theta, statistics, scores, t, warp)
        return replace(phi, targets=targets, held_out=targets.values(scores))

    def predict(self, theta: Params, phi: TableState, x: Tensor) -> Output:
        u = phi.features(x)
        scores = phi.ensemble(u)
        distance, lacking, novelty = phi.coverage(u, phi.ensemble.examples, x)
        if phi.classes:
            return Output(phi.classes(scores), novelty=novelty)
        assert phi.targets
        stddev = phi.targets.stddev(scores, distance, lacking)
        return Output(phi.targets.values(scores), stddev, novelty)

    def neighbor_features(self, theta: Params, phi: TableState, x: Tensor) -> tuple[Tensor, Tensor]:
        scales = phi.coverage.metric.sqrt()
        return phi.features(x) * scales, phi.ensemble.examples * scales

    def diagnostics(self, phi: TableState) -> Diagnostics:
        return Diagnostics(phi.held_out, importance=phi.coverage.importance)

    def compact(self, phi: TableState) -> TableState:
        return replace(phi, held_out=None)

    def reporting(self, progress: Progress) -> Self:
        return replace(self, progress=progress)

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """Score the squared error, and either the likelihood or the 90% interval."""
        phi, query = self.adapt(theta, episode.support), episode.query
        (values, stddev, _), y = self.predict(theta, phi, query.x), query.y
        if phi.classes:
            logits, shares = values + phi.classes.shares.log(), y.mean(0)
            entropy = 0.05 - shares.xlogy(shares).sum()
            values, extra = (
                logits.softmax(1),
                LIKELIHOOD_WEIGHT * F.cross_entropy(logits, y) / entropy,
            )
        else:
            assert stddev is not None
            errors = (values - y)[:, 0].detach()
            # This is the interval score of Gneiting and Raftery (2007), relative to the error.
            interval = Z_90 * stddev + 10 * (errors.abs() - Z_90 * stddev).clamp(min=0)
            extra = INTERVAL_WEIGHT * interval.mean() / (errors.square().mean().sqrt() + 0.01)
        unexplained = (values - y).square().mean(0).sum() / (y.var(0, correction=0).sum() + 0.01)
        return (unexplained + ERROR_OFFSET).log() + extra

    def default_config(self, card: Card) -> TrainConfig:
        ways, shots = [2, 2, 2, 2, 2, 2, 3, 3, 3, 5, 8], [1, 2, 3, 5, 5, 8, 12, 15, 25, 40, 100]
        steps, rate = (200, 0.005) if "base" in card.training else (600, 0.02)
        return TrainConfig(steps, 4, ways, shots, 40, rate, validations=2, batched=False)

    @classmethod
    def network_spec(cls, encoder: Encoder, shape: Sequence[int], network: str | None) -> Json:
        if network or not isinstance(encoder, TableEncoder):
            raise KshotError("gaussian-process is for table rows, and takes no `network`")
        return {"name": "none"}
