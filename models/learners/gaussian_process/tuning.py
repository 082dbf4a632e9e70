"""The inner loop: a few gradient steps on the kernel's log hyperparameters.

As in MAML and Meta-SGD, meta-training learns where the steps start and how large they are, by
differentiating through them. It also learns how strongly a Gaussian prior pulls them back.
"""

from dataclasses import replace

import torch
from torch import Tensor

from kshot.models.episodes import Params
from kshot.models.learners.gaussian_process.features import GROUP_STATISTICS, Groups
from kshot.models.learners.gaussian_process.hypernetwork import HyperNetwork
from kshot.models.learners.gaussian_process.kernel import Kernel, likelihood_gradient
from kshot.models.learners.gaussian_process.warping import Warp
from kshot.models.progress import Progress

TASK_STATISTICS = 5
ASSOCIATIONS = 2
STRONG_CURVATURE = 5
SHARED = {"additive": -0.7, "interaction": -1.0, "amplitude": 0.0, "noise": -0.7, "warp": -1.5}
"""The log hyperparameters that all groups share, with their values before meta-training."""
SETTINGS = ("start", "step", "prior")
GROUP_NETWORK = HyperNetwork(
    "group",
    TASK_STATISTICS + GROUP_STATISTICS + 2 * ASSOCIATIONS,
    [f"{setting}.{weight}" for setting in SETTINGS for weight in ("additive", "interaction")],
)
TASK_NETWORK = HyperNetwork(
    "task",
    TASK_STATISTICS + ASSOCIATIONS,
    [f"{setting}.{name}" for setting in SETTINGS for name in ("column", *SHARED)] + ["damping"],
)
STEPS = 4
MAX_STEPS = 12
PRECISE_SHARE = 0.02
"""Targets with less unexplained variance than this get more steps, as small faults show there."""
STEP_SIZE = 0.5
MAX_TRAINED_ROWS = 240
LARGE_TASK_EXPONENT = 0.6
"""Gradients grow with the rows, so past the sizes of meta-training the steps are shortened."""
PRIOR_PRECISION = 0.5
DECAY = 0.7
"""The decay of the running mean of squared gradients, by which steps are divided."""


def initial() -> Params:
    schedule = {"schedule": torch.linspace(0, -0.5, STEPS), "momentum": torch.zeros(())}
    return GROUP_NETWORK.initial() | TASK_NETWORK.initial() | schedule


def task_statistics(y: Tensor, groups: Groups) -> Tensor:
    """Return [TASK_STATISTICS]. Sizes past those of meta-training count as the largest of them."""
    (rows, ways), columns = y.shape, int(groups.column.max()) + 1
    sizes = y.new_tensor([min(rows, 400) / 40, min(columns, 80) / 10, min(max(ways, 2), 10) / 2])
    kind = [1, 0] if ways == 1 else [-1, 2 / max(1, float(y.sum(0).median()))]
    return torch.cat([sizes.log() * 0.7, y.new_tensor(kind)])


@torch.no_grad()
def associations(groups: Groups, u: Tensor, y: Tensor, warp: Warp | None) -> Tensor:
    """Return [k, G, ASSOCIATIONS] how significantly each group alone explains the answers.

    The measure is the log of a likelihood-ratio statistic. Targets are tried warped too.
    """
    rows, strengths = u.shape[1], []
    sizes = groups.total(u.var(1, correction=0)) * rows
    for t in (y, replace(warp, curvature=STRONG_CURVATURE * warp.curvature)(y) if warp else y):
        t = t - t.mean(1, keepdim=True)
        explained = groups.total((u.mT @ t).square().sum(2))
        share = explained / (sizes * t.square().sum((1, 2))[:, None] + 1e-6)
        strengths.append((-max(rows - 2, 0) * (1 - share).clamp(min=1e-3).log()).log1p() / 2)
    return torch.stack(strengths, 2)


def tune(
    theta: Params,
    task: Tensor,
    groups: Groups,
    u: Tensor,
    y: Tensor,
    warp: Warp | None,
    progress: Progress,
) -> tuple[Kernel, Tensor]:
    """Return k kernels and log warp curvatures [k], for features u [k, m, F] and y [k, m, C].

    The log weight of a group is the sum of its own term, its column's and a shared one, so that
    evidence about a column reaches all of its groups. All terms lie in one vector [k, P].
    """
    members, count, columns = len(u), len(groups.column), int(groups.column.max()) + 1
    strengths = associations(groups, u, y, warp)
    task = torch.cat([task.expand(members, -1), strengths.amax(1)], 1)
    known = [task[:, None].expand(-1, count, -1), groups.statistics.expand(members, -1, -1)]
    own = GROUP_NETWORK(theta, torch.cat([*known, strengths], 2))
    shared = TASK_NETWORK(theta, task)

    def setting(name: str) -> list[Tensor]:
        per_column = shared[f"{name}.column"][:, None].expand(-1, columns)
        scalars = torch.stack([shared[f"{name}.{each}"] for each in SHARED], 1)
        return [own[f"{name}.additive"], own[f"{name}.interaction"], per_column, scalars]

    additive, interaction, per_column, scalars = setting("start")
    scalars = scalars + task.new_tensor(list(SHARED.values()))
    start = [
        (2 * additive).log_softmax(1),
        (2 * interaction).log_softmax(1),
        per_column * 0,
        scalars,
    ]
    sizes, origin = [part.shape[1] for part in start], torch.cat(start, 1)
    brake = min(1, MAX_TRAINED_ROWS / u.shape[1]) ** LARGE_TASK_EXPONENT
    step_size = brake * STEP_SIZE * torch.cat(setting("step"), 1).exp()
    prior = PRIOR_PRECISION * torch.cat(setting("prior"), 1).exp()

    def decode(offset: Tensor) -> tuple[Kernel, Tensor]:
        additive, interaction, column, scalars = torch.split(origin + offset, sizes, 1)
        logs = torch.stack([additive, interaction]) + column[:, groups.column]
        weights = (logs + scalars.T[:2, :, None]).exp()[:, :, groups.of_feature]
        return Kernel(weights[0], weights[1], *scalars.T[2:4].exp()), scalars[:, 4]

    def gradient(offset: Tensor) -> tuple[Tensor, bool]:
        """Return the gradient [k, P], and whether the kernels already fit almost exactly."""
        (kernel, log_curvature), t = decode(offset), y
        if warp:
            bent = replace(warp, curvature=log_curvature.exp()[:, None, None])
            t = bent(y)
        t = t - t.mean(1, keepdim=True)
        by, by_t, residuals = likelihood_gradient(kernel, u, t)
        precise = bool(residuals.square().sum() < PRECISE_SHARE * t.square().sum())
        by_warp = bent.likelihood_gradient(y, by_t) if warp else 0 * by.noise
        a, b = groups.total(torch.stack([by.additive, by.interaction]))
        column = a.new_zeros(len(a), columns).index_add(1, groups.column, a + b)
        scalars = torch.stack([a.sum(1), b.sum(1), by.amplitude, by.noise, by_warp], 1)
        return torch.cat([a, b, column, scalars], 1).nan_to_num(0, 0, 0) + prior * offset, precise

    offset = first = second = torch.zeros_like(origin)
    momentum, damping = theta["momentum"].sigmoid(), shared["damping"][:, None].exp()
    for step in range(MAX_STEPS):
        progress("tuning", min(step, STEPS - 1), STEPS)
        g, precise = gradient(offset)
        first = torch.lerp(g, first, momentum) if step else g
        second = torch.lerp(g.square(), second, DECAY) if step else g.square()
        rate = theta["schedule"][min(step, STEPS - 1)].exp()
        offset = offset - rate * step_size * first * (second + damping).rsqrt()
        if step + 1 >= STEPS and not (warp and precise):
            break
    return decode(offset)
