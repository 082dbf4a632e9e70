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

from kshot.models.episodes import Episode, Params, Support, detached
from kshot.models.learners.base import Learner
from kshot.models.learners.bayesian import kfac
from kshot.models.learners.gradient.maml import MAML
from kshot.models.learners.network import NetworkState
from kshot.models.networks.base import Normalizer
from kshot.models.task_types.base import Output

ETA = 1e-6
TAU = 1e-3
"""The prior precision inside the objective's log determinant."""
SAMPLES = 48
POSTERIOR_GAIN = 10
"""The posterior's settings are stored divided by this, which makes them learn faster."""


@dataclass(frozen=True)
class LaplaceState(NetworkState):
    """Each dictionary has an entry for every adapted layer."""

    left: Params
    """[fan-out, fan-out] the eigenvectors of G."""
    right: Params
    """[fan-in, fan-in] the eigenvectors of A."""
    precisions: Params
    """[fan-out, fan-in] the eigenvalues of Ĥ."""
    variance: Tensor | None = None
    """The variance of the noise, for targets."""


@lru_cache(32)
def fixed_noise(layer: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return the same draws [SAMPLES, *shape] every time, so that an answer never changes."""
    return np.random.default_rng(zlib.crc32(layer.encode())).standard_normal(
        (SAMPLES, *shape), np.float32
    )


@dataclass(frozen=True, kw_only=True)
class LLAMA(MAML):
    state_class = LaplaceState
    needs_head = True
    adapt_batch = Learner.adapt_each  # Padding a head would change its draws.

    def initial(self) -> Params:
        """`theta` also holds each layer's prior precision, and the model of the noise."""
        theta = super().initial()
        layers = [name.removesuffix(".weight") for name in theta if name.endswith(".weight")]
        priors = {f"posterior.{layer}": torch.tensor(0.5) for layer in layers}
        return theta | priors | {"posterior.noise": torch.full((3,), -0.3)}

    def body(self, theta: Params) -> Params:
        return {k: w for k, w in super().body(theta).items() if not k.startswith("posterior.")}

    def forward(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        features = self.network(weights, x, normalize)
        return normalize.watch("head", features, self.outputs(weights, features))

    def factors(self, theta: Params, phi: NetworkState, part: Support) -> dict[str, kfac.Factors]:
        return kfac.factors(partial(self.forward, theta | phi.weights, part.x), phi, part)

    def adapt(self, theta: Params, support: Support) -> LaplaceState:
        return self.with_posterior(theta, super().adapt(theta, support), support)

    def with_posterior(self, theta: Params, phi: NetworkState, support: Support) -> LaplaceState:
        """Add the Laplace posterior. Gradients reach only its own settings in `theta`."""
        fixed, phi = detached(theta), NetworkState(detached(phi.weights), detached(phi.statistics))
        variance = None
        if support.regression:
            misfit = support.loss(super().predict(fixed, phi, support.x).values)
            size = support.loss(torch.zeros_like(support.y))
            features = torch.stack([torch.ones_like(size), misfit, size])
            variance = (POSTERIOR_GAIN * theta["posterior.noise"]).exp() @ features
        state = LaplaceState(phi.weights, phi.statistics, {}, {}, {}, variance)
        for layer, factors in self.factors(fixed, phi, support).items():
            (inputs, right), (gradients, left) = map(kfac.decompose, factors)
            fisher = torch.outer(gradients, inputs) / (1 if variance is None else variance)
            state.left[layer], state.right[layer] = left, right
            state.precisions[layer] = fisher + (POSTERIOR_GAIN * theta[f"posterior.{layer}"]).exp()
        return state

    def offsets(self, phi: LaplaceState) -> Params:
        """Return draws [SAMPLES, ...] of each adapted weight's distance from its mean."""
        offsets = {}
        for layer, precisions in phi.precisions.items():
            weight = phi.weights[f"{layer}.weight"]
            noise = torch.from_numpy(fixed_noise(layer, precisions.shape))
            noise = noise.to(weight.device, weight.dtype)
            drawn = kfac.sample(phi.left[layer], phi.right[layer], precisions, noise)
            if weight.dim() == 2:
                drawn, offsets[f"{layer}.bias"] = drawn[..., :-1], drawn[..., -1]
            offsets[f"{layer}.weight"] = drawn.reshape(SAMPLES, *weight.shape)
        return offsets

    def predict(self, theta: Params, phi: NetworkState, x: Tensor) -> Output:
        """The draws go through the network as linearised at `phi`, which is what Ĥ describes."""
        if not isinstance(phi, LaplaceState):
            return super().predict(theta, phi, x)
        weights, offsets = theta | phi.weights, self.offsets(phi)

        def forward(moved: Params) -> Tensor:
            return self.forward(weights | moved, x, Normalizer(statistics=phi.statistics))

        mean = {name: weights[name] for name in offsets}
        linearised = vmap(lambda offset: jvp(forward, (mean,), (offset,)), randomness="same")
        # torch 2.11 has no forward-mode derivatives under `vmap` in inference mode.
        needs_grad = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(needs_grad):
            values, changes = linearised(offsets)[:2]
        if phi.variance is not None:
            return Output(values[0], (changes.square().mean(0)[:, 0] + phi.variance).sqrt())
        return Output(torch.cat([values + changes, values - changes]).log_softmax(2).logsumexp(0))

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """Return the objective, plus the queries' loss under the posterior, which tunes that."""
        support, query = episode
        phi = super().adapt(theta, support)
        loss = query.loss(super().predict(theta, phi, query.x).values)
        for layer in self.factors(theta, phi, query).values():
            loss = loss + ETA * kfac.log_determinant(layer, TAU)
        posterior = self.with_posterior(theta, phi, support)
        values, stddev, _ = self.predict(detached(theta), posterior, query.x)
        return loss + (query.loss(values) if stddev is None else query.gaussian_nll(values, stddev))
