"""What `kernel-ridge` keeps of a task. In the shapes, m counts examples and names."""

from dataclasses import dataclass, replace

from torch import Tensor

from kshot.models.learners.kernel.base import FeatureMap
from kshot.models.learners.kernel.calibration import ErrorModel
from kshot.models.learners.kernel.novelty import NoveltyDetector
from kshot.models.learners.kernel.ridge import rbf


@dataclass(frozen=True)
class Regressor:
    """f(x) = k(x, examples) @ weights + linear @ x + bias, for features x."""

    examples: Tensor
    """[m, d] the features of the examples, and then those of the label names."""
    gamma: Tensor
    weights: Tensor
    """[m, N]"""
    linear: Tensor | None = None
    """[N, d]"""
    bias: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        scores = rbf(x, self.examples.float(), self.gamma) @ self.weights
        if self.linear is not None:
            scores = scores.addmm(x, self.linear.float().T)
        return scores if self.bias is None else scores + self.bias


@dataclass(frozen=True)
class KernelState:
    feature_map: FeatureMap
    regressor: Regressor
    detector: NoveltyDetector
    logit_scale: Tensor | None = None
    """A task with labels has this, and one with targets has `errors`."""
    errors: ErrorModel | None = None
    margin_power: Tensor | None = None
    """[2] the offset and exponent by which format 1 damped large scores. Only its tasks have it."""
    loo_scores: Tensor | None = None
    """[n, N] each example's leave-one-out scores. They are not stored."""
    loo_nearest: Tensor | None = None
    """[c, 2] the detector's leave-one-out distances for `calibration_rows`. They are not stored."""

    def outputs(self, scores: Tensor) -> Tensor:
        """Return the logits or targets [q, N] for the regressor's `scores`."""
        if self.margin_power is not None:
            offset, exponent = self.margin_power
            scores = scores - scores.mean(1, keepdim=True)
            scores = scores / (scores.amax(1, keepdim=True) + offset).pow(exponent)
        return scores if self.logit_scale is None else scores * self.logit_scale

    def compact(self) -> "KernelState":
        """Return the state to store. Embeddings had 16 bits anyway, so labels need no more."""
        phi = replace(self, loo_scores=None, loo_nearest=None)
        if self.errors or self.feature_map.scale is not None:
            return phi
        regressor, detector = self.regressor, self.detector
        linear = None if regressor.linear is None else regressor.linear.half()
        examples, centres = detector.examples.half(), detector.centres.half()
        return replace(
            phi,
            regressor=replace(regressor, examples=regressor.examples.half(), linear=linear),
            detector=replace(detector, examples=examples, centres=centres),
        )
