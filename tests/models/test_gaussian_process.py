"""The table learner's formulas, each against an independent computation."""

from dataclasses import replace

import pytest
import torch

from kshot.models.learners.gaussian_process.ensemble import Ensemble, Folds
from kshot.models.learners.gaussian_process.kernel import Kernel, likelihood_gradient
from kshot.models.learners.gaussian_process.warping import Warp
from kshot.models.progress import silent

ROWS, WIDTH = 12, 3


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_logs(members):
    shapes = [(members, WIDTH), (members, WIDTH), (members,), (members,)]
    return [torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in shapes]


def covariance(kernel, member, u, v):
    """This is the kernel's definition, term by term."""
    distance = ((u[:, None] - v).square() * kernel.interaction[member]).sum(2)
    return (u * kernel.additive[member]) @ v.T + kernel.amplitude[member] / (1 + distance)


def test_the_gradient_of_the_likelihood_is_the_one_that_autograd_finds():
    logs, log_curvature = random_logs(1), torch.zeros(1, 1, 1).double().requires_grad_()
    kernel, u = Kernel(*(log.exp() for log in logs)), torch.randn(1, ROWS, WIDTH).double()
    y = torch.randn(1, ROWS, 1).double().exp()
    warp = replace(Warp.of(y), curvature=log_curvature.exp())
    t = warp(y) - warp(y).mean()
    noisy = covariance(kernel, 0, u[0], u[0]) + kernel.noise * torch.eye(ROWS)
    fit = (t[0] * torch.linalg.solve(noisy, t[0])).sum()
    log_jacobian = -(warp.curvature * (y - warp.least) / warp.unit).log1p().sum()
    loss = ROWS / 2 * fit.log() + noisy.logdet() / 2 - log_jacobian
    expected = torch.autograd.grad(loss, [*logs, log_curvature])
    gradient, by_t, _ = likelihood_gradient(kernel, u, t)
    found = [*vars(gradient).values(), warp.likelihood_gradient(y, by_t)]
    for ours, theirs in zip(found, expected, strict=True):
        assert torch.allclose(ours.flatten(), theirs.flatten(), atol=0.01)


def fitted():
    folds, u = Folds.of(ROWS, torch.device("cpu")), torch.randn(ROWS, WIDTH).double()
    kernels = Kernel(*(log.detach().exp() for log in random_logs(len(folds.sizes))))
    y = torch.randn(ROWS, 2).double()
    return folds, u, y, *Ensemble.fit(kernels, u, y - y.mean(0), folds, silent)


def test_a_held_out_score_comes_from_a_member_that_never_saw_the_example():
    folds, u, y, ensemble, scores = fitted()
    for member, size in enumerate(folds.sizes):
        for row in folds.orders[member, :size].tolist():
            assert row not in folds.tuning_rows(WIDTH)[member]
            rest = torch.arange(ROWS) != row
            noisy = covariance(ensemble.kernels, member, u[rest], u[rest])
            noisy += ensemble.kernels.noise[member] * torch.eye(ROWS - 1)
            weights = torch.linalg.solve(noisy, y[rest] - y[rest].mean(0))
            refitted = covariance(ensemble.kernels, member, u[row, None], u[rest]) @ weights
            assert torch.allclose(scores[row], refitted[0], atol=0.01)


def test_the_slopes_behind_importance_are_the_gradient_of_the_scores():
    ensemble, directions = fitted()[3], torch.randn(4, 2).double()
    queries = torch.randn(4, WIDTH).double().requires_grad_()
    (expected,) = torch.autograd.grad((ensemble(queries) * directions).sum(), queries)
    assert torch.allclose(ensemble.slopes(queries.detach(), directions), expected)
