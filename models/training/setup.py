"""From data and choices to a trained initialization with its card."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from kshot.models.artifacts.card import Card
from kshot.models.artifacts.initialization import Initialization, version_of
from kshot.models.data.sampling.augmentation import AugmentedSampler, BlurredSampler
from kshot.models.data.sampling.distributions import (
    Data,
    DatasetDistribution,
    TaskDistribution,
    distribution_of,
)
from kshot.models.data.sampling.samplers import EpisodeSampler, Mixture, RotatedSampler
from kshot.models.episodes import Params
from kshot.models.errors import KshotError
from kshot.models.learners.deep.deep import Deep
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.learners.kernel.metric import fit_metric
from kshot.models.progress import Progress, silent
from kshot.models.training import defaults
from kshot.models.training.checkpoints import Checkpoint, CheckpointStore, Run
from kshot.models.training.config import choose_config
from kshot.models.training.loop import TrainConfig, describe, meta_train
from kshot.models.training.options import TrainOptions, given


@dataclass(frozen=True)
class TrainingSetup:
    """An untrained initialization, and what to train, validate and test it on."""

    initialization: Initialization
    distributions: Sequence[TaskDistribution]
    options: TrainOptions

    @cached_property
    def config(self) -> TrainConfig:
        return choose_config(self.initialization.card, self.options)

    def sampler(self, part: str) -> EpisodeSampler:
        """Episodes from the `train`, `validation` or `test` part of all materials."""
        samplers = [
            distribution.sampler(self.initialization, part) for distribution in self.distributions
        ]
        if isinstance(self.initialization.learner, KernelRidge):
            return AugmentedSampler(samplers)
        if (
            isinstance(self.initialization.learner, Deep)
            and self.initialization.card.kind == "image"
        ):
            return BlurredSampler(Mixture(samplers))
        if part == "train" and self.options.turn:
            return RotatedSampler(Mixture(samplers), self.options.distort)
        return Mixture(samplers)


def untrained(card: Card, seed: int, device: torch.device, earlier: Params) -> Initialization:
    """Random weights, except where `earlier` has some of the same name."""
    initialization = Initialization(card, {}, device)
    torch.manual_seed(seed)
    initialization.theta.update(
        initialization.learner.inherit(initialization.learner.initial(), earlier)
    )
    return initialization


def prepare_training(
    name: str,
    data: Sequence[Data],
    options: TrainOptions,
    device: torch.device,
    base: Initialization | None = None,
    cache: Path | None = None,
    progress: Progress = silent,
) -> TrainingSetup:
    distributions = [distribution_of(part, options.seed, options.hold_out) for part in data]
    if options.turn and any(distribution.kind != "image" for distribution in distributions):
        raise KshotError("--turn is for images")
    training = {"data": [distribution.record() for distribution in distributions]}
    if base is None:
        card = replace(defaults.first_card(name, distributions[0], options), training=training)
    else:
        origin = {"name": f"{base.card.name}@{version_of(base.to_bytes())}", **base.card.training}
        card = defaults.next_card(name, base.card, options)
        card = replace(card, training=training | {"base": origin})
    if options.test_steps is not None and "steps" not in card.learner:
        raise KshotError(f"the learner {card.learner['name']} takes no adaptation steps")
    initialization = untrained(card, options.seed, device, base.theta if base else {})
    first, *others = (
        distribution.encoded(initialization, cache, progress) for distribution in distributions
    )
    one_field = card.network["name"] == "views" and not others
    if (
        one_field
        and isinstance(first, DatasetDistribution)
        and first.tensors
        and first.dataset.labels
    ):
        classes = [rows for task in first.split.train for rows in first.tensors.by_class(task)]
        initialization.theta.update(
            {k: w.to(device) for k, w in fit_metric(first.tensors.x, classes).items()}
        )
    return TrainingSetup(initialization, [first, *others], options)


def run_training(
    setup: TrainingSetup,
    store: CheckpointStore | None = None,
    number: int = 0,
    progress: Progress = silent,
) -> Initialization:
    """Meta-train. An interrupted run goes on from its checkpoint in the slot `number`."""
    initialization, config = setup.initialization, setup.config

    def report(run: Run) -> None:
        best = min(loss for _, loss in run.curve)
        progress(
            f"Training {initialization.card.name}, validation loss {best:.4g}",
            run.step,
            config.steps,
        )

    identity = {"card": initialization.card.to_json(), "choices": asdict(setup.options)}
    run = meta_train(
        initialization.learner,
        initialization.theta,
        config,
        (setup.sampler("train"), setup.sampler("validation")),
        initialization.device,
        Checkpoint(store, number, identity) if store else None,
        report,
    )
    card = replace(
        initialization.card,
        training=initialization.card.training | describe(config, run),
        learner=initialization.card.learner | given(steps=setup.options.test_steps),
    )
    return Initialization(card, run.best, initialization.device)
