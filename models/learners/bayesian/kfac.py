"""K-FAC (Martens and Grosse 2015): a layer's Fisher information as n · A ⊗ G.

A is the mean of aaᵀ over the layer's inputs, and G that of ggᵀ over the log-likelihood's
gradients at its outputs. A convolution averages its positions in A and sums them in G.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import vjp, vmap

from kshot.models.episodes import Params, Support
from kshot.models.learners.network import NetworkState
from kshot.models.networks.base import Normalizer


class Factors(NamedTuple):
    inputs: Tensor
    """n · A. A dense layer's has a last row and column for its bias."""
    gradients: Tensor
    """G, for labels drawn from the model, or for targets with unit noise."""


class LayerRecorder(Normalizer):
    """It records each layer's input, and adds a shift to its output to differentiate by."""

    def __init__(self, statistics: Params, shifts: Params) -> None:
        super().__init__(statistics=statistics)
        self.shifts = shifts
        self.inputs: Params = {}
        self.zeros: Params = {}

    def watch(self, layer: str, inputs: Tensor, outputs: Tensor) -> Tensor:
        self.inputs[layer], self.zeros[layer] = inputs, torch.zeros_like(outputs)
        return outputs + self.shifts.get(layer, 0)


def patches(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Return [n, positions, fan-in], in the order of the layer's flattened weight and bias."""
    if inputs.dim() == 2:
        return F.pad(inputs, (0, 1), value=1)[:, None]
    unfolded = F.unfold(inputs, 3, padding=1, stride=-(-inputs.shape[-1] // outputs.shape[-1]))
    return unfolded.reshape(len(inputs), inputs.shape[1], 9, -1).permute(0, 3, 2, 1).flatten(2)


def factors(
    forward: Callable[[LayerRecorder], Tensor], phi: NetworkState, part: Support
) -> dict[str, Factors]:
    """Return the factors of each adapted layer. `forward` gives the outputs on `part`."""
    first = LayerRecorder(phi.statistics, {})
    values = forward(first)
    zeros = {layer: zero for layer, zero in first.zeros.items() if f"{layer}.weight" in phi.weights}
    if part.regression:
        roots = torch.ones_like(values)[None]
    else:  # Their outer products add up to diag(p) - ppᵀ, so no label has to be drawn.
        log_p = values.log_softmax(1)
        roots = (log_p.T[..., None] / 2).exp() * (
            torch.eye(len(log_p.T), device=log_p.device)[:, None] - log_p.exp()
        )
    pull_back = vjp(lambda shifts: forward(LayerRecorder(phi.statistics, shifts)), zeros)[1]
    found = {}
    for layer, gradients in vmap(pull_back)(roots * part.mask[:, None])[0].items():
        a = patches(first.inputs[layer], zeros[layer]) * part.mask[:, None, None]
        g = gradients.movedim(2, 0).flatten(1)
        found[layer] = Factors(
            a.flatten(0, 1).T @ a.flatten(0, 1) / a.shape[1], g @ g.T / part.mask.sum()
        )
    return found


def conditioned(factor: Tensor) -> Tensor:
    """Add jitter in float64, as LAPACK can fail on the exact zeros that dead units leave."""
    return factor.double() + 1e-12 * torch.eye(len(factor), device=factor.device)


def decompose(factor: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(conditioned(factor))
    return values.clamp(min=0).to(factor.dtype), vectors.to(factor.dtype)


def log_determinant(layer: Factors, precision: float) -> Tensor:
    """Return log det(n · A ⊗ G + precision · I) from eigenvalues, whose gradients are stable."""
    inputs, gradients = (
        torch.linalg.eigvalsh(conditioned(factor)).clamp(min=0) for factor in layer
    )
    return (torch.outer(gradients, inputs) + precision).log().sum().to(layer.inputs.dtype)


def sample(left: Tensor, right: Tensor, precisions: Tensor, noise: Tensor) -> Tensor:
    """Turn standard normal `noise` [..., fan-out, fan-in] into offsets with covariance Ĥ⁻¹.

    `left` and `right` are G's and A's eigenvectors, and `precisions` Ĥ's eigenvalues. This is
    the symmetric root, so a draw doesn't depend on the basis chosen for equal eigenvalues.
    """
    return left @ (left.T @ noise @ right / precisions.sqrt()) @ right.T
