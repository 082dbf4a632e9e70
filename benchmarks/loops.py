"""Adaptation and a meta-training step, beside a loop over tasks with `higher`."""

import time
from collections.abc import Callable, Iterator

import higher
import torch
import torch.nn.functional as F
import typer
from torch import nn

from benchmarks.report import hardware, table
from kshot.models.devices import pick_device
from kshot.models.episodes import Episode, Support
from kshot.models.learners.gradient.maml import MAML
from kshot.models.networks import build_network
from kshot.models.task_types.classification import CLASSIFICATION
from kshot.models.task_types.regression import REGRESSION
from kshot.models.training.loop import meta_step

# Network, ways, shots, tasks, inner steps and step size, as in the MAML paper.
CASES = [
    ("mlp", 1, 10, 25, 1, 0.01),
    ("omniglot", 5, 1, 32, 1, 0.4),
    ("omniglot", 5, 5, 32, 1, 0.4),
    ("omniglot", 20, 1, 16, 5, 0.1),
    ("omniglot", 20, 5, 4, 5, 0.1),
]


def module(name: str, ways: int) -> nn.Module:
    """The same network, as the library's examples build it."""
    if name == "mlp":
        return nn.Sequential(
            nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1)
        )
    layers: list[nn.Module] = []
    for inputs in (1, 64, 64, 64):
        layers += [
            nn.Conv2d(inputs, 64, 3, 2, 1, bias=False),
            nn.BatchNorm2d(64, track_running_stats=False),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, ways))


def fastest(works: list[Callable[[], object]], device: torch.device, seconds: float) -> list[float]:
    """The median milliseconds of each, taking turns so that noise reaches all alike."""
    times: list[list[float]] = [[] for _ in works]
    while len(times[0]) < 4 or sum(map(sum, times)) < seconds:
        for work, own in zip(works, times, strict=True):
            started = time.perf_counter()
            work()
            if device.type == "cuda":
                torch.cuda.synchronize()
            own.append(time.perf_counter() - started)
    return [1000 * sorted(own[1:])[len(own) // 2 - 1] for own in times]


def rows(case: tuple, device: torch.device, seconds: float) -> Iterator[list[object]]:
    name, ways, shots, count, steps, alpha = case
    shape = [1] if name == "mlp" else [1, 28, 28]

    def part() -> Support:
        y = torch.randn(count, shots, 1) if ways == 1 else torch.eye(ways).repeat(count, shots, 1)
        task_type = REGRESSION if ways == 1 else CLASSIFICATION
        return Support.of(task_type, torch.rand(count, ways * shots, *shape), y).to(device)

    batch = Episode(part(), part())
    tasks, network = batch.tasks(), module(name, ways).to(device)
    learner = MAML(
        network=build_network({"name": name, "shape": shape}), steps=steps, step_size=alpha
    )
    theta = {key: weight.to(device).requires_grad_() for key, weight in learner.initial().items()}
    schedule = learner.optimizer(theta, 1e-3, 10**6)
    inner, outer = (
        torch.optim.SGD(network.parameters(), alpha),
        torch.optim.Adam(network.parameters(), fused=True),
    )
    loss = F.mse_loss if ways == 1 else F.cross_entropy

    def loop(trains: bool) -> None:
        outer.zero_grad()
        for support, query in tasks:
            with higher.innerloop_ctx(
                network, inner, copy_initial_weights=not trains, track_higher_grads=trains
            ) as (fast, optimizer):
                for _ in range(steps):
                    optimizer.step(loss(fast(support.x), support.y))
                if trains:
                    loss(fast(query.x), query.y).backward()
        if trains:
            outer.step()

    works = {
        "adapt": [
            lambda: loop(False),
            torch.no_grad()(lambda: learner.adapt_batch(theta, [t.support for t in tasks])),
        ],
        "meta-step": [
            lambda: loop(True),
            lambda: meta_step(learner, theta, schedule, [batch]),
        ],
    }
    title = f"Sinusoid {shots}-shot" if ways == 1 else f"Omniglot {ways}-way {shots}-shot"
    for work, pair in works.items():
        theirs, ours = fastest(pair, device, seconds)
        yield [title, count, steps, work, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}"]


def main(device: str = "auto", seconds: float = 3) -> None:
    header = ["Case", "Tasks", "Inner steps", "Work", "`higher` (ms)", "kshot (ms)", "Ratio"]
    processor = pick_device(device)
    table(
        f"MAML on {processor}; {hardware()}",
        header,
        (row for case in CASES for row in rows(case, processor, seconds)),
    )


if __name__ == "__main__":
    typer.run(main)
