"""Ridge regression with a Gaussian kernel, and its leave-one-out predictions in closed form.

In the shapes, n counts rows, d features and N outputs.
"""

import torch
from torch import Tensor

from kshot.models.progress import Progress

BLOCK_ROWS = 512
LOG_NOISE_GRID = (-9.0, 4.0, 27)
LOG_NOISE_STDDEV = 3.0
"""This is the width of the Gaussian prior on the logarithm of the noise."""


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return the squared distances [p, q] between the rows of `a` [p, d] and of `b` [q, d]."""
    norms = torch.linalg.vecdot(a, a)[:, None] + torch.linalg.vecdot(b, b)
    return torch.addmm(norms, a, b.T, alpha=-2).clamp(min=0)


def rbf(a: Tensor, b: Tensor, gamma: Tensor) -> Tensor:
    """Return the kernel matrix [p, q] of k(a, b) = exp(-gamma |a - b|²)."""
    return (-gamma * squared_distances(a, b)).exp()


def inverse_cholesky(
    x: Tensor, noise: Tensor, gamma: Tensor, dtype: torch.dtype, progress: Progress
) -> list[Tensor]:
    """Return the lower triangular W with WᵀW = (K + diag(noise))⁻¹, in blocks of rows.

    Each block ends at the diagonal and follows from the blocks above it, through the Schur
    complement. So K is never held whole, and W takes half the memory of a square matrix.
    """
    x, blocks = x.to(dtype), list[Tensor]()
    for start in range(0, len(x), BLOCK_ROWS):
        if start:
            progress("solving", start, len(x))
        rows = slice(start, start + BLOCK_ROWS)
        schur = rbf(x[rows], x[rows], gamma) + noise[rows].diag()
        cross = rbf(x[rows], x[:start], gamma)
        solved = torch.zeros_like(cross)
        for block in blocks:
            whitened = cross[:, : block.shape[1]] @ block.T
            schur = schur.addmm(whitened, whitened.T, alpha=-1)
            solved[:, : block.shape[1]] += whitened @ block
        identity = torch.eye(len(schur), dtype=dtype, device=x.device)
        factor, right = torch.linalg.cholesky(schur), torch.cat([-solved, identity], 1)
        blocks.append(torch.linalg.solve_triangular(factor, right, upper=False))
    return blocks


def solve(
    x: Tensor, y: Tensor, noise: Tensor, gamma: Tensor, dtype: torch.dtype, progress: Progress
) -> tuple[Tensor, Tensor]:
    """Return the weights w = (K + diag(noise))⁻¹ y and the leave-one-out predictions, both [n, N].

    Without row i, the regression predicts yᵢ - wᵢ / (K + diag(noise))⁻¹ᵢᵢ for it.
    """
    answers = y.to(dtype)
    weights, diagonal = torch.zeros_like(answers), answers.new_zeros(len(y), 1)
    for block in inverse_cholesky(x, noise, gamma, dtype, progress):
        width = block.shape[1]
        weights[:width] += block.T @ (block @ answers[:width])
        diagonal[:width, 0] += block.square().sum(0)
    return weights.to(y.dtype), y - (weights / diagonal).to(y.dtype)


@torch.no_grad()
def estimate_log_noise(kernel: Tensor, y: Tensor) -> Tensor:
    """Return the posterior mean of log(noise / signal) for a Gaussian process.

    `kernel` [n, n] is its covariance. The marginal likelihood of `y` [n, N] is taken on a grid.
    """
    eigenvalues, basis = torch.linalg.eigh(kernel.double())
    grid = torch.linspace(*LOG_NOISE_GRID, device=y.device, dtype=torch.float64)
    variances = eigenvalues.clamp(min=0) + grid.exp()[:, None]
    energy = (basis.T @ (y - y.mean(0)).double()).square().sum(1) + 1e-12
    deviance = (len(y) - 1) * ((energy / variances).mean(1).log() + variances.log().mean(1))
    posterior = (-(deviance + (grid / LOG_NOISE_STDDEV).square()) / 2).softmax(0)
    mean: Tensor = posterior @ grid
    return mean.to(y.dtype)
