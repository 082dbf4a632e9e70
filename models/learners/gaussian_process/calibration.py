"""From the processes' scores to probabilities and error bars, fitted to held-out predictions.

Each fit is blended with a meta-learned prior, which carries tasks with few examples.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kshot.models.episodes import Params
from kshot.models.learners.gaussian_process.hypernetwork import HyperNetwork
from kshot.models.learners.gaussian_process.tuning import TASK_STATISTICS
from kshot.models.learners.gaussian_process.warping import Warp

HELD_OUT_STATISTICS = 3
CLASS_NETWORK = HyperNetwork(
    "classes", TASK_STATISTICS + HELD_OUT_STATISTICS, ["linear", "scale", "precision", "bias"]
)
TARGET_NETWORK = HyperNetwork(
    "targets",
    TASK_STATISTICS + HELD_OUT_STATISTICS,
    ["shrinkage", "skew", "prior", "weight", "width", "growth"],
)
LOG_SCALE_GRID = (-2.0, 2.0, 13)
MAX_FITTED_SCORES = 2**17
BIAS_STEPS = 4
PSEUDOCOUNT = 2


def initial() -> Params:
    return CLASS_NETWORK.initial() | TARGET_NETWORK.initial()


def statistics(scores: Tensor, centred: Tensor, noise: Tensor) -> Tensor:
    """Return how well held-out scores [n, C] match the answers, their size, and the noise."""
    size, total = scores.square().sum() + 1e-6, centred.square().sum() + 1e-6
    correlation = (scores * centred).sum() * (size * total).rsqrt()
    measured = [2 * correlation, 2 * (size / total).sqrt().clamp(max=1.5), noise.log().mean() / 2]
    return torch.stack(measured).detach()


@dataclass(frozen=True)
class ClassCalibration:
    """A score f estimates how much likelier a class is than its share π of the examples.

    The class-balanced logit is scale · (asinh(f / π) + linear · f) + bias.
    """

    shares: Tensor
    linear: Tensor
    scale: Tensor
    bias: Tensor

    def __call__(self, scores: Tensor) -> Tensor:
        return self.scale * ((scores / self.shares).asinh() + self.linear * scores) + self.bias

    @classmethod
    def fit(
        cls, theta: Params, statistics: Tensor, scores: Tensor, y: Tensor
    ) -> "ClassCalibration":
        """Fit the scale and the bias to held-out scores [n, C] and one-hot labels [n, C]."""
        settings, counts = CLASS_NETWORK(theta, statistics), y.sum(0)
        shares = (counts + PSEUDOCOUNT) / (counts + PSEUDOCOUNT).sum()
        linear, guess = settings["linear"].exp() / 2, settings["scale"].exp() * 0.7
        logits = cls(shares, linear, guess, 0 * shares)(scores)
        # The only example of a class can't be predicted from the others, so it tells nothing.
        scored = y * (counts > 1)
        some = slice(None, None, y.numel() // MAX_FITTED_SCORES + 1)
        grid = torch.linspace(*LOG_SCALE_GRID, device=y.device)
        trials = (grid.exp()[:, None, None] * logits[some] + shares.log()).log_softmax(2)
        posterior = (trials * scored[some]).sum((1, 2)) - 4 * settings["precision"].exp() * grid**2
        factor = (posterior.softmax(0) @ grid).exp()
        # The bias moves the mean probability of each class towards its share of the examples.
        bias, rows, wanted = torch.zeros_like(shares), scored.sum(1), scored.sum(0)
        pseudocount = 5 * settings["bias"].exp()
        for _ in range(BIAS_STEPS):
            expected = rows @ (factor * logits + shares.log() + bias).softmax(1)
            bias = bias + (counts > 1) * (wanted - expected - pseudocount * bias) / (
                wanted.maximum(expected) / 2 + pseudocount
            )
        return cls(shares, linear, guess * factor, bias)


@dataclass(frozen=True)
class TargetCalibration:
    """The Gaussian of a warped target, given its score and how far its row is from the examples."""

    warp: Warp
    mean: Tensor
    shrinkage: Tensor
    variance: Tensor
    """Of the error on a row at the usual distance from the examples."""
    growth: Tensor
    """The share of that variance that grows with the squared distance."""
    explained: Tensor
    """The variance that the columns explain, and which their absence adds to the error."""
    skew: Tensor
    """The standard deviation by which the mean of an unwarped target is corrected."""

    def values(self, scores: Tensor) -> Tensor:
        """Return the expected targets [q, 1] for the scores [q, 1]."""
        return self.warp.moments(self.mean + self.shrinkage * scores, self.skew)[0]

    def stddev(self, scores: Tensor, distance: Tensor, lacking: Tensor) -> Tensor:
        """Return [q], from the relative distance and the missing share of importance."""
        variance = self.variance * (1 + self.growth * (distance - 1)) + lacking * self.explained
        t = (self.mean + self.shrinkage * scores[:, 0]).detach()
        warp = replace(self.warp, curvature=self.warp.curvature.detach())
        return warp.moments(t, variance.sqrt())[1]

    @classmethod
    def fit(
        cls, theta: Params, statistics: Tensor, scores: Tensor, t: Tensor, warp: Warp
    ) -> "TargetCalibration":
        """Fit to held-out scores [n, 1] and warped targets [n, 1]."""
        settings, mean = TARGET_NETWORK(theta, statistics), t.mean()
        varies = t.max() > t.min()
        total = torch.where(varies, (t - mean).square().mean().detach() + 1e-6, 1)
        squares, weight = (t - mean - scores).detach().square().sum(), 2 * settings["weight"].exp()
        # Scores that fit almost exactly need no shrinking.
        shrinkage = 1 + settings["shrinkage"].tanh() * (squares / len(t) / total).clamp(max=0.5)
        prior = total * settings["prior"].exp() / 4
        variance = (squares + weight * prior) / (len(t) + weight) * settings["width"].exp()
        skew = variance.detach().sqrt() * 2 * settings["skew"].sigmoid() * varies
        growth = (settings["growth"] - 1).sigmoid()
        explained = (total - variance).clamp(min=0).detach()
        return cls(warp, mean, shrinkage, variance, growth, explained, skew)
