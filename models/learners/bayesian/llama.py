"""LLAMA (Grant et al. 2018): MAML as hierarchical Bayes, by Laplace's method.

A task's loss is L_Q(phi) + eta * log det Ĥ, with Ĥ the K-FAC Fisher of the adapted layers. A
task answers from the posterior N(phi, Ĥ⁻¹), with Ĥ built on its support set.
"""

import zlib
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.func import jvp, vmap

from kshot.models.episodes import Episode, Params, Support
from kshot.models.learners.base import Learner, Output
from kshot.models.learners.bayesian import kfac
from kshot.models.learners.gradient.maml import MAML
from kshot.models.networks.base import Normalizer

ETA = 1e-6
TAU = 1e-3
SAMPLES = 48


@lru_cache(32)
def fixed_noise(layer: str, shape: tuple[int, ...]) -> np.ndarray:
    """The same draws for every task and query, so that an answer never changes."""
    return np.random.default_rng(zlib.crc32(layer.encode())).standard_normal(
        (SAMPLES, *shape), np.float32
    )


@dataclass(frozen=True, kw_only=True)
class LLAMA(MAML):
    adapt_batch = Learner.adapt_each  # Padding a head would change its draws.

    def initial(self) -> Params:
        """With the posterior's own settings: each layer's prior precision, and the noise."""
        theta = super().initial()
        layers = [name.removesuffix(".weight") for name in theta if name.endswith(".weight")]
        priors = {f"posterior.{layer}": torch.tensor(0.5) for layer in layers}
        return theta | priors | {"posterior.noise": torch.full((3,), -0.3)}

    def body(self, theta: Params) -> Params:
        return {k: w for k, w in super().body(theta).items() if not k.startswith("posterior.")}

    def forward(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        features = self.network(weights, x, normalize)
        return normalize.watch("head", features, self.outputs(weights, features))

    def factors(self, theta: Params, phi: Params, part: Support) -> dict[str, kfac.Factors]:
        return kfac.factors(partial(self.forward, theta | phi, part.x), phi, part)

    def adapt(self, theta: Params, support: Support) -> Params:
        return self.with_posterior(theta, super().adapt(theta, support), support)

    def with_posterior(self, theta: Params, phi: Params, support: Support) -> Params:
        """Gradients reach only the posterior's settings, which are scaled to learn quickly."""
        weights, phi = ({name: w.detach() for name, w in part.items()} for part in (theta, phi))
        found, variance = {}, torch.ones((), device=support.y.device)
        if support.regression:
            misfit = support.loss(super().predict(weights, phi, support.x).values)
            size = support.loss(torch.zeros_like(support.y))
            signs = torch.stack([torch.ones_like(size), misfit, size])
            found["variance"] = variance = (10 * theta["posterior.noise"]).exp() @ signs
        for layer, factors in self.factors(weights, phi, support).items():
            (inputs, right), (gradients, left) = map(kfac.decompose, factors)
            prior = (10 * theta[f"posterior.{layer}"]).exp()
            precisions = torch.outer(gradients, inputs) / variance + prior
            found |= {
                f"{layer}.left": left,
                f"{layer}.right": right,
                f"{layer}.precisions": precisions,
            }
        return phi | found

    def offsets(self, phi: Params) -> Params:
        """[SAMPLES, ...] draws of each adapted weight's distance from `phi`."""
        offsets = {}
        for layer in (name.removesuffix(".left") for name in phi if name.endswith(".left")):
            left, right, precisions, weight = (
                phi[f"{layer}.{part}"] for part in ("left", "right", "precisions", "weight")
            )
            noise = torch.from_numpy(fixed_noise(layer, precisions.shape)).to(
                weight.device, weight.dtype
            )
            drawn = kfac.sample(left, right, precisions, noise)
            if weight.dim() == 2:
                drawn, offsets[f"{layer}.bias"] = drawn[..., :-1], drawn[..., -1]
            offsets[f"{layer}.weight"] = drawn.reshape(SAMPLES, *weight.shape)
        return offsets

    def predict(self, theta: Params, phi: Params, x: Tensor) -> Output:
        """The draws go through the network as linearised at `phi`, which is what Ĥ describes."""
        weights, offsets = theta | phi, self.offsets(phi)
        if not offsets:  # Not adapted, so there is no posterior.
            return super().predict(theta, phi, x)

        def forward(moved: Params) -> Tensor:
            return self.forward(weights | moved, x, Normalizer(statistics=phi))

        mean = {name: phi[name] for name in offsets}
        values, changes = vmap(lambda offset: jvp(forward, (mean,), (offset,)))(offsets)[:2]
        if "variance" in phi:
            return Output(values[0], (changes.square().mean(0)[:, 0] + phi["variance"]).sqrt())
        return Output(torch.cat([values + changes, values - changes]).log_softmax(2).logsumexp(0))

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """The objective, and the queries' likelihood under the posterior, which tunes that."""
        support, query = episode
        phi = super().adapt(theta, support)
        loss = query.loss(super().predict(theta, phi, query.x).values)
        for layer in self.factors(theta, phi, query).values():
            loss = loss + ETA * kfac.log_determinant(layer, TAU)
        fixed = {name: weight.detach() for name, weight in theta.items()}
        values, stddev, _ = self.predict(fixed, self.with_posterior(theta, phi, support), query.x)
        if stddev is None:
            return loss + query.loss(values)
        return loss + query.gaussian_nll(values, stddev)
