"""The meta-training loop. It is seeded, validated, and resumable from its checkpoint."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import LRScheduler

from kshot.models.data.sampling.samplers import EpisodeSampler
from kshot.models.devices import has_bfloat16
from kshot.models.episodes import Episode, Params
from kshot.models.errors import KshotError
from kshot.models.learners.base import Learner
from kshot.models.training.checkpoints import Checkpoint, Run
from kshot.models.training.config import TrainConfig

CHECKPOINT_SECONDS = 20
MAX_GRADIENT_NORM = 10.0


def trainable(theta: Params, device: torch.device) -> Params:
    """Return a copy of `theta` on the device that collects gradients."""
    return {name: w.detach().to(device).clone().requires_grad_() for name, w in theta.items()}


@torch.no_grad()
def validation_loss(learner: Learner[Any], theta: Params, batches: Sequence[Episode]) -> float:
    losses = [learner.validation_loss(theta, batch) for batch in batches]
    return float(torch.stack(losses).mean().nan_to_num(math.inf))


def meta_step(
    learner: Learner[Any],
    theta: Params,
    schedule: LRScheduler,
    batches: Sequence[Episode],
    bfloat16: bool = False,
) -> float:
    """Take one outer step on the mean meta-objective of the batches, and return that."""
    schedule.optimizer.zero_grad()
    total = 0.0
    for batch in batches:
        with torch.autocast(batch.support.x.device.type, torch.bfloat16, bfloat16):
            loss = learner.batch_loss(theta, batch) / len(batches)
        loss.backward()  # type: ignore[no-untyped-call]
        total += float(loss.detach())
    # One diverged task would otherwise ruin the weights for good.
    if not torch.nn.utils.clip_grad_norm_(theta.values(), MAX_GRADIENT_NORM).isfinite():
        schedule.optimizer.zero_grad()
    schedule.optimizer.step()
    schedule.step()
    return total


def meta_train(
    learner: Learner[Any],
    theta: Params,
    config: TrainConfig,
    samplers: tuple[EpisodeSampler, EpisodeSampler],
    device: torch.device,
    checkpoint: Checkpoint | None = None,
    report: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Train on the first sampler. The run's `best` is the best `theta` on the second."""
    theta, training_learner = trainable(theta, device), learner.in_training_mode()
    run = Run(theta, {})
    schedule = learner.optimizer(theta, config.rate, max(config.steps, 1))
    if checkpoint:
        checkpoint.restore(run, schedule)

    def draw(sampler: EpisodeSampler, tasks: int, step: int) -> list[Episode]:
        """Seeding each step makes a resumed run equal to an unbroken one."""
        rng = np.random.default_rng([config.seed, step])
        return [
            sampler.sample(rng, config.draw_spec(rng), config.batch_size).to(device)
            for _ in range(math.ceil(tasks / config.batch_size))
        ]

    held_out = draw(samplers[1], config.scored_tasks, 0)

    def validate() -> None:
        run.curve.append((run.step, float(f"{validation_loss(learner, theta, held_out):.5g}")))
        if run.stale_validations == 0:
            run.best = {name: weight.detach().clone() for name, weight in theta.items()}

    if not run.curve:
        validate()
    saved, bfloat16 = time.monotonic(), config.bfloat16 and has_bfloat16(device)
    while run.step < config.steps and run.stale_validations < config.patience:
        run.step += 1
        torch.manual_seed(hash((config.seed, run.step)))  # This seeds dropout.
        batches = draw(samplers[0], config.tasks, run.step)
        meta_step(training_learner, theta, schedule, batches, bfloat16)
        validates = run.step % math.ceil(config.steps / config.validations) == 0
        validates |= run.step == config.steps
        if validates:
            validate()
        if checkpoint and (validates or time.monotonic() - saved > CHECKPOINT_SECONDS):
            checkpoint.save(run, schedule)
            saved = time.monotonic()
        report(run)
    if not math.isfinite(run.best_loss):
        raise KshotError("training diverged; try a smaller `step_size` or `rate`")
    return run
