"""The meta-training loop: seeded, validated, and resumable from its checkpoint."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from kshot.models.artifacts.card import Json
from kshot.models.data.sampling.samplers import EpisodeSampler, EpisodeSpec
from kshot.models.devices import has_bfloat16
from kshot.models.episodes import Episode, Params
from kshot.models.errors import KshotError
from kshot.models.learners.base import Learner
from kshot.models.training.checkpoints import Checkpoint, Run

CHECKPOINT_SECONDS = 20
GRADIENT_NORM = 10.0


@dataclass(frozen=True)
class TrainConfig:
    """How long to train, and on which episodes. Each step draws its ways and its shots."""

    steps: int
    tasks: int
    ways: Sequence[int]
    shots: Sequence[int]
    queries: int
    rate: float
    seed: int = 0
    validations: int = 20
    patience: int = 8
    """Training stops after this many validations without a new best."""
    bfloat16: bool = False
    draws: int = 1
    """Batches in a step, each of its own shape."""
    scored_tasks: int = 200
    """How many tasks a validation, and the final comparison, look at."""

    def shape(self, rng: np.random.Generator) -> EpisodeSpec:
        return EpisodeSpec(int(rng.choice(self.ways)), int(rng.choice(self.shots)), self.queries)


@torch.no_grad()
def validation_loss(learner: Learner, theta: Params, batches: Sequence[Episode]) -> float:
    losses = [learner.validation_loss(theta, batch) for batch in batches]
    return float(torch.stack(losses).mean().nan_to_num(math.inf))


def meta_step(theta: Params, schedule: LRScheduler, loss: Tensor) -> None:
    schedule.optimizer.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    # One diverged task would otherwise poison the weights for good.
    if not torch.nn.utils.clip_grad_norm_(theta.values(), GRADIENT_NORM).isfinite():
        schedule.optimizer.zero_grad()
    schedule.optimizer.step()
    schedule.step()


def meta_train(
    learner: Learner,
    theta: Params,
    config: TrainConfig,
    samplers: tuple[EpisodeSampler, EpisodeSampler],
    device: torch.device,
    checkpoint: Checkpoint | None = None,
    report: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Train on the first source. The run's `best` is the best theta on the second."""
    training, validation = samplers
    theta = {k: w.detach().to(device).clone().requires_grad_() for k, w in theta.items()}
    run = Run(theta, {})
    schedule = learner.optimizer(theta, config.rate, max(config.steps, 1))
    if checkpoint:
        checkpoint.restore(run, schedule)
    rng = np.random.default_rng([config.seed, 0])
    held_out = [
        validation.sample(rng, config.shape(rng), config.tasks).to(device)
        for _ in range(math.ceil(config.scored_tasks / config.tasks))
    ]

    def validate() -> None:
        run.curve.append((run.step, float(f"{validation_loss(learner, theta, held_out):.5g}")))
        if run.stale_validations == 0:
            run.best = {name: weight.detach().clone() for name, weight in theta.items()}

    if not run.curve:
        validate()
    saved = time.monotonic()
    while run.step < config.steps and run.stale_validations < config.patience:
        # A generator for each step makes a resumed run equal to an unbroken one.
        rng = np.random.default_rng([config.seed, run.step + 1])
        batches = [
            training.sample(rng, config.shape(rng), config.tasks) for _ in range(config.draws)
        ]
        with torch.autocast(device.type, torch.bfloat16, config.bfloat16 and has_bfloat16(device)):
            losses = [learner.batch_loss(theta, batch.to(device)) for batch in batches]
        meta_step(theta, schedule, torch.stack(losses).mean())
        run.step += 1
        validates = run.step % math.ceil(config.steps / config.validations) == 0
        validates |= run.step == config.steps
        if validates:
            validate()
        if checkpoint and (validates or time.monotonic() - saved > CHECKPOINT_SECONDS):
            checkpoint.save(run, schedule)
            saved = time.monotonic()
        report(run)
    if not math.isfinite(min(loss for _, loss in run.curve)):
        raise KshotError("training diverged; try a smaller --step-size or --rate")
    return run


def describe(config: TrainConfig, run: Run) -> Json:
    """What a card records of a run."""
    return asdict(config) | {"steps_run": run.step, "validation_loss": run.curve}
