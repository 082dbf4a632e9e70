"""The kernel: a linear term for each feature alone, plus a Cauchy term for their interactions.

k(u, v) = Σ_f a_f u_f v_f + s / (1 + Σ_f b_f (u_f - v_f)²)
"""

from dataclasses import dataclass

import torch
from torch import Tensor

RELATIVE_JITTER = 1e-4
"""The noise is at least this share of the kernel's diagonal, which keeps it invertible."""


def squared_lengths(v: Tensor, weights: Tensor) -> Tensor:
    """Return [..., 1, n] for v [..., n, F] and weights [..., F]."""
    return weights[..., None, :] @ v.square().mT


def squared_distances(
    u: Tensor, v: Tensor, weights: Tensor, lengths: Tensor | None = None
) -> Tensor:
    """Return [..., q, n] from u [..., q, F] to v [..., n, F], whose `lengths` may be known."""
    weighted = u * weights[..., None, :]
    lengths = squared_lengths(v, weights) if lengths is None else lengths
    total = (weighted * u).sum(-1, keepdim=True) + lengths
    return total.sub(weighted @ v.mT, alpha=2).clamp(min=0)


@dataclass(frozen=True)
class Kernel:
    """The hyperparameters of k kernels, or of one without the leading dimension."""

    additive: Tensor
    """[k, F] the weights a."""
    interaction: Tensor
    """[k, F] the weights b."""
    amplitude: Tensor
    """[k] the factor s."""
    noise: Tensor
    """[k] the variance of the noise on an answer."""

    def member(self, index: int | slice, dtype: torch.dtype = torch.float64) -> "Kernel":
        return Kernel(*(part[index].to(dtype) for part in vars(self).values()))

    def cauchy(self, u: Tensor, v: Tensor, lengths: Tensor | None = None) -> Tensor:
        return (1 + squared_distances(u, v, self.interaction, lengths)).reciprocal()

    def __call__(self, u: Tensor, v: Tensor, cauchy: Tensor | None = None) -> Tensor:
        """Return the covariances [..., q, n]. A caller that has the Cauchy term passes it."""
        linear = (u * self.additive[..., None, :]) @ v.mT
        cauchy = self.cauchy(u, v) if cauchy is None else cauchy
        return linear.addcmul(cauchy, self.amplitude[..., None, None])

    def precision(self, u: Tensor, cauchy: Tensor | None = None) -> Tensor:
        """Return the inverse [..., n, n] of the covariance of noisy answers at `u`."""
        covariance = self(u, u, cauchy)
        diagonal = covariance.diagonal(dim1=-2, dim2=-1)
        diagonal += self.noise[..., None] + RELATIVE_JITTER * diagonal.detach()
        factor = torch.linalg.cholesky_ex(covariance).L
        identity = torch.eye(u.shape[-2], device=u.device, dtype=u.dtype)
        inverse: Tensor = torch.linalg.solve_triangular(factor, identity, upper=False)
        return inverse.mT @ inverse


def likelihood_gradient(kernel: Kernel, u: Tensor, t: Tensor) -> tuple[Kernel, Tensor, Tensor]:
    """Differentiate the negative log marginal likelihood of answers t [k, n, C] at u [k, n, F].

    Return the gradients by the logarithm of each hyperparameter and by `t`, and the leave-one-out
    residuals [k, n, C]. The overall scale of the covariance is set to its best value first. See
    Rasmussen and Williams (2006), section 5.4.
    """
    cauchy = kernel.cauchy(u, u)
    precision = kernel.precision(u, cauchy)
    alpha = precision @ t
    outputs = max(1, t.shape[-1] - 1)  # Centred one-hot labels sum to zero.
    by_t = alpha / ((alpha * t).sum((1, 2), keepdim=True) / (t.shape[1] * outputs) + 1e-9)
    by_covariance = torch.baddbmm(precision, by_t, alpha.mT, beta=outputs / 2, alpha=-1 / 2)
    by_cauchy = by_covariance * cauchy
    by_similarity = by_cauchy * cauchy
    spread = ((by_similarity @ u - by_similarity.sum(2, keepdim=True) * u) * u).sum(1)
    gradient = Kernel(
        kernel.additive * (by_covariance @ u * u).sum(1),
        kernel.interaction * 2 * kernel.amplitude[:, None] * spread,
        kernel.amplitude * by_cauchy.sum((1, 2)),
        kernel.noise * by_covariance.diagonal(dim1=1, dim2=2).sum(1),
    )
    return gradient, by_t, alpha / precision.diagonal(dim1=1, dim2=2)[..., None]
