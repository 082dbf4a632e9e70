"""Kernel ridge regression (as in R2D2, Bertinetto et al. 2019): f(x) = k(x, X)(K + Λ)⁻¹Y.

Nothing is searched for. Meta-learned dials read the kernel, the ridge Λ and the trust in label
names off the support set. The same solve gives every example's held-out answer, from which
`confidence` calibrates the task.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.artifacts.card import Card
from kshot.models.data.sampling.augmentation import AugmentedSampler
from kshot.models.data.sampling.samplers import EncodedDataset, EpisodeSampler, Rows
from kshot.models.encoders.base import Encoder
from kshot.models.episodes import Episode, Params, Support
from kshot.models.errors import KshotError
from kshot.models.examples import Json
from kshot.models.learners.base import Diagnostics, Learner
from kshot.models.learners.kernel import confidence
from kshot.models.learners.kernel.base import TRAITS, HyperNetwork, Kernel, evidence, sampled_rows
from kshot.models.learners.kernel.confidence import squares
from kshot.models.learners.kernel.kernels import build_kernel
from kshot.models.learners.kernel.metric import fit_metric, mapped
from kshot.models.learners.kernel.temperature import normalize_logits
from kshot.models.task_types.base import Output
from kshot.models.training.config import TrainConfig

RIDGE = HyperNetwork(
    "ridge", TRAITS, ["noise", "evidence", "curve", "sharpness", "offset", "balance", "fisher"]
)
NAMES = HyperNetwork("names", TRAITS + 2, ["trust", "noise", "pull", "centring"])
BULKY = ("rows", "examples", "centres", "names")


def gram(phi: Params, a: Tensor, b: Tensor, b_squares: Tensor | None = None) -> Tensor:
    """A constant, a linear and a Gaussian term. `b_squares` are `b`'s squared lengths."""
    dots = a @ b.T
    lengths = squares(a)[:, None] + (squares(b) if b_squares is None else b_squares)
    gaussian = (lengths.sub(dots, alpha=2).clamp(min=0) * -phi["sharpness"]).exp()
    return phi["offset"] + torch.lerp(dots, gaussian, phi["curve"])


def discriminant(fits: Tensor, strength: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix and bias from ridge scores to Fisher's, given each class's mean scores [N, N].

    With many classes, least squares lets a class that lies between others be drowned by them.
    """
    identity = torch.eye(len(fits), device=fits.device)
    fits = (fits + fits.T) / 2
    fits = fits / torch.linalg.eigvalsh(fits.detach())[-1].clamp(min=1)
    mixing = torch.linalg.inv(identity - strength * fits)
    mixing = mixing / mixing.diag().mean()
    bias = -strength * (fits * mixing).sum(1) / 2
    return mixing, bias - bias.mean()


@dataclass(frozen=True, kw_only=True)
class KernelRidge(Learner[Params]):
    kernel: Kernel

    state_class = dict
    family = "kernel"
    general = True

    def initial(self) -> Params:
        return self.kernel.initial() | RIDGE.initial() | NAMES.initial() | confidence.initial()

    def inherit(self, fresh: Params, earlier: Params) -> Params:
        """With the metric, which only some have."""
        return fresh | earlier

    def adapt(self, theta: Params, support: Support) -> Params:
        y, count = support.y, len(support.y)
        if support.regression:
            level, spread = y.mean(), y.std(correction=0).clamp(min=1e-6)
            support = replace(support, y=(y := (y - level) / spread))
        plain = support.x
        support = replace(support, x=mapped(theta, plain), names=mapped(theta, support.names))
        phi = self.kernel.fit(theta, support)
        dials = RIDGE(theta, phi["traits"])
        phi["curve"], phi["sharpness"] = (
            (dials["curve"] + 2).sigmoid(),
            dials["sharpness"].exp() / 2,
        )
        phi["offset"] = dials["offset"].exp() / 10
        rows = self.kernel.features(phi, support.x)

        sample = sampled_rows(support)
        fitted, _ = evidence(gram(phi, rows[sample], rows[sample]), y[sample])
        log_noise = dials["noise"] + torch.lerp(
            -torch.ones_like(fitted), fitted, dials["evidence"].sigmoid()
        )
        # An example of a large class counts for less, so that all classes weigh the same.
        shares = support.sample_weights()
        noise = (log_noise.exp() + 1e-4) * shares.mean() / shares

        answers, leaning = y, torch.zeros_like(y)
        if support.names.any():
            names, name_noise, phi["names"] = self.use_names(theta, phi, support)
            leaning = rows @ phi["names"].T
            rows, noise = torch.cat([rows, names]), torch.cat([noise, name_noise])
            answers = torch.cat([y, torch.eye(len(names), device=y.device)])
        # Double precision costs little for few rows, and there the ridge can be tiny.
        system = gram(phi, rows, rows) + noise.diag()
        precise = system.double() if support.regression or count < 1000 else system
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(precise))
        weights = inverse @ answers.to(inverse.dtype)
        held_out = (answers - weights / inverse.diag()[:, None])[:count].to(y.dtype)
        phi |= {"rows": rows, "squares": squares(rows), "weights": weights.to(y.dtype)}
        phi["examples"] = self.kernel.plain(phi, plain)

        if support.regression:
            phi |= {"level": level, "spread": spread, "held_out": level + spread * held_out}
            return phi | confidence.fit_errors(theta, phi, y - held_out)
        # A small class reaches less far, and holding an example out makes its class smaller.
        sizes = y.sum(0)
        reach = (sizes / sizes.mean()).pow(-dials["balance"] / 2)
        without = ((sizes - y).clamp(min=1) / sizes.mean()).pow(-dials["balance"] / 2)
        in_sample = (answers - noise[:, None] * phi["weights"])[:count]
        strength = 0.95 * dials["fisher"].add(1).sigmoid()
        fits = (y / sizes).T @ in_sample
        mixing, phi["bias"] = discriminant(fits, strength)
        phi["weights"] = (phi["weights"] * reach) @ mixing
        phi["held_out"] = (held_out * without) @ mixing + phi["bias"] + leaning
        phi |= confidence.fit_classes(theta, phi, support, (fits @ mixing).diag().mean())
        return phi | {"held_out": normalize_logits(phi["held_out"])}

    def use_names(self, theta: Params, phi: Params, support: Support) -> tuple[Tensor, ...]:
        """Names as further examples: their features, their ridge, and their direct pull.

        A name is trusted as far as its class's examples are nearer to it than the others are.
        """
        named = support.names.flatten(1).any(1)
        similarity = support.x[:, 0] @ support.names[:, 0].T
        own = (similarity * support.y).sum(0) / support.y.sum(0)
        others = (similarity * (1 - support.y)).sum(0) / (1 - support.y).sum(0)
        agreement = 5 * (own - others)
        measured = torch.stack([agreement, agreement[named].mean().expand_as(own)], 1)
        dials = NAMES(theta, torch.cat([phi["traits"].expand(len(own), -1), measured], 1))
        trust = (3 * dials["trust"] + 6 * measured[:, 1] - 2).sigmoid() * named
        # Names differ from sentences in a common way, which says nothing of any class.
        names = self.kernel.features(phi, support.names)
        names = F.normalize(names - dials["centring"].sigmoid()[:, None] * names[named].mean(0))
        pull = names * (trust * dials["pull"].exp() / 2 / support.y.sum(0).sqrt())[:, None]
        return names, dials["noise"].exp() / (trust + 1e-6) + 1e-3, pull

    def diagnostics(self, phi: Params) -> Diagnostics:
        return Diagnostics(phi["held_out"] * phi.get("temperature", 1))

    def compact(self, phi: Params) -> Params:
        """Embeddings have 16 bits anyway, but targets can have a ridge too small for that."""
        small = BULKY if "mix" in phi and "level" not in phi else ()
        kept = phi.keys() - {"traits", "familiar", "held_out"}
        return {name: phi[name].half() if name in small else phi[name] for name in kept}

    def scores(self, theta: Params, phi: Params, x: Tensor) -> Tensor:
        features = self.kernel.features(phi, mapped(theta, x))
        scores = gram(phi, features, phi["rows"], phi["squares"]) @ phi["weights"]
        if "names" in phi:
            scores = scores.addmm(features, phi["names"].T)
        return scores + phi["bias"] if "bias" in phi else scores

    def predict(self, theta: Params, phi: Params, x: Tensor) -> Output:
        phi = phi | {name: phi[name].float() for name in BULKY if name in phi}
        scores, plain = self.scores(theta, phi, x), self.kernel.plain(phi, x)
        if "level" in phi:
            return Output(phi["level"] + phi["spread"] * scores, confidence.stddev(phi, plain))
        return Output(
            normalize_logits(scores) * phi["temperature"],
            novelty=confidence.novelty(phi, plain, scores),
        )

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """Error and calibration on the queries. Those with no class teach novelty."""
        phi, query = self.adapt(theta, episode.support), episode.query
        if query.regression:
            values, stddev, _ = self.predict(theta, phi, query.x)
            assert stddev is not None
            errors = (values - query.y)[:, 0].square()
            fit = (errors.mean() / phi["spread"].square() + 0.02).log() / 2
            return (
                fit
                + 0.3 * ((errors.detach() / stddev.square() / 8).log1p() * 4 + stddev.log()).mean()
            )
        scores = self.scores(theta, phi, query.x)
        # The scores learn from a smooth count of errors, and the temperature from likelihood.
        margins = (scores * query.y).sum(1) - (scores - 1e4 * query.y).amax(1)
        belongs = query.y.any(1)
        errors = (-6 * margins / (margins[belongs].square().mean() + 1e-8).sqrt()).sigmoid()
        loss = 5 * errors @ query.sample_weights() + query.loss(
            normalize_logits(scores.detach()) * phi["temperature"]
        )
        loss = loss / query.y.any(0).sum()
        plain = self.kernel.plain(phi, query.x)
        return loss + confidence.novelty_loss(phi, plain, scores.detach(), belongs)

    def fit_domain(self, data: EncodedDataset, tasks: Sequence[Rows]) -> Params:
        if data.x.dim() != 3 or not data.task_type.has_classes:
            return {}
        return fit_metric(data.x, [rows for task in tasks for rows in data.by_class(task)])

    def episode_sampler(self, samplers: Sequence[EpisodeSampler]) -> EpisodeSampler:
        return AugmentedSampler(samplers)

    def default_config(self, card: Card) -> TrainConfig:
        rows = card.network["name"] == "table"
        ways = [2, 2, 3, 4, 6, 10] if rows else [2, 3, 5, 10, 20, 40, 80]
        shots = [1, 2, 3, 5, 10, 20, 40] if rows else [1, 1, 2, 3, 5, 5, 10, 30]
        steps, rate = (200, 0.01) if "base" in card.training else (600, 0.03)
        return TrainConfig(steps, 4, ways, shots, 20, rate, validations=5, batched=False)

    @classmethod
    def network_spec(cls, encoder: Encoder, shape: Sequence[int], network: str | None) -> Json:
        if network:
            raise KshotError("kernel-ridge brings its own kernel in place of a `network`")
        if len(shape) == 1:
            return {"name": "table"}
        return {"name": "views", "shape": list(shape), "floor": 0.8 * (encoder.kind == "text")}

    @classmethod
    def from_card(cls, card: Card) -> Self:
        return cls(kernel=build_kernel(card.network))
