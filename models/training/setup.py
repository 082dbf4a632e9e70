"""One training run, from data and options to a trained initialization."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import torch

from kshot.models.artifacts.card import Card
from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.sampling.distributions import (
    Data,
    DatasetDistribution,
    TaskDistribution,
    distribution_of,
)
from kshot.models.data.sampling.samplers import EpisodeSampler, RotatedSampler
from kshot.models.encoders.low_rank import split_factors
from kshot.models.encoders.pixels import PixelEncoder
from kshot.models.episodes import Params, to_device
from kshot.models.errors import KshotError
from kshot.models.progress import Progress, silent
from kshot.models.training.cards import new_card, next_card
from kshot.models.training.checkpoints import Checkpoint, CheckpointStore, Run
from kshot.models.training.config import TrainConfig
from kshot.models.training.encoder_update import DEFAULT_STEPS, can_update, train_update
from kshot.models.training.loop import meta_train
from kshot.models.training.options import TrainOptions, given
from kshot.models.training.subsets import held_out_rows

SCORED_PIXEL_CLASSES = 1000
"""Validating on pixels is slow, so its tasks have about this many classes in all."""
MIN_SCORED_TASKS = 20


@dataclass(frozen=True)
class TrainingSetup:
    """An untrained initialization, with the data to train, validate and test it on."""

    initialization: Initialization
    distributions: Sequence[TaskDistribution]
    options: TrainOptions
    training_part: str = "train"
    """After an encoder's training, the head learns from `validation`, which is new to the encoder.

    On the encoder's own tasks, it would learn a confidence that no later task deserves.
    """

    @cached_property
    def config(self) -> TrainConfig:
        """The learner's defaults, overridden by the user's options."""
        config = self.initialization.learner.default_config(self.initialization.card)
        chosen = {field.name: getattr(self.options, field.name, None) for field in fields(config)}
        config = replace(config, **given(**chosen))
        if isinstance(self.initialization.encoder, PixelEncoder):
            scored = max(MIN_SCORED_TASKS, SCORED_PIXEL_CLASSES // max(config.ways))
            return replace(config, scored_tasks=scored)
        return config

    def sampler(self, part: str) -> EpisodeSampler:
        """Return a sampler of the `train`, `validation` or `test` part of all data sets."""
        samplers = [each.sampler(self.initialization, part) for each in self.distributions]
        sampler = self.initialization.learner.episode_sampler(samplers)
        if part == "train" and self.options.turn:
            return RotatedSampler(sampler, self.options.distort)
        return sampler


def untrained(card: Card, seed: int, device: torch.device, earlier: Params) -> Initialization:
    """Return an initialization with random weights, except those that it inherits."""
    theta, earlier = split_factors(earlier)
    initialization = Initialization(card, theta if "update" in card.encoder else {}, device)
    torch.manual_seed(seed)
    fresh = to_device(initialization.learner.initial(), device)
    initialization.theta.update(initialization.learner.inherit(fresh, earlier))
    return initialization


def check_options(initialization: Initialization, options: TrainOptions) -> None:
    """Refuse options that would have no effect on this initialization."""
    card = initialization.card
    if options.test_steps is not None and "steps" not in card.learner:
        raise KshotError(f"the learner {card.learner['name']} takes no adaptation steps")
    reads_pixels = isinstance(initialization.encoder, PixelEncoder)
    if options.turn and not (reads_pixels and card.answers == ["label"] and not card.labels):
        raise KshotError(
            "`turn` makes new classes, so it needs images of at least 10 classes and a network "
            "that reads pixels; choose one with `learner` or `network`, and give no `encoder`"
        )
    if options.distort and not options.turn:
        raise KshotError("`distort` needs `turn`")


def encoder_steps(initialization: Initialization, options: TrainOptions, one_domain: bool) -> int:
    """Return how long to train the encoder. By default, only for one domain on top of a base."""
    if options.encoder_steps and not can_update(initialization):
        raise KshotError(
            "`encoder_steps` needs kernel-ridge on an encoder of the BERT, MPNet or DINOv2 family"
        )
    if options.encoder_steps is not None:
        return options.encoder_steps
    steps = DEFAULT_STEPS.get(initialization.card.kind, 0) if one_domain else 0
    steps = steps if options.steps is None else min(steps, options.steps)
    return steps if steps and can_update(initialization) else 0


def prepare_training(
    name: str,
    data: Sequence[Data],
    options: TrainOptions,
    device: torch.device,
    base: Initialization | None = None,
    cache: Path | None = None,
    progress: Progress = silent,
    store: CheckpointStore | None = None,
) -> TrainingSetup:
    """Build the initialization, train its encoder if that is wanted, and encode the data."""
    distributions = [distribution_of(part, options.seed, options.hold_out) for part in data]
    card = (
        next_card(name, base.card, options) if base else new_card(name, distributions[0], options)
    )
    origin = {"base": {"name": base.reference, **base.card.training}} if base else {}
    card = replace(card, training={"data": [each.record() for each in distributions]} | origin)
    initialization = untrained(card, options.seed, device, base.theta if base else {})
    check_options(initialization, options)
    part = "train"
    if steps := encoder_steps(initialization, options, one_domain=bool(base) and len(data) == 1):
        datasets = [each for each in distributions if isinstance(each, DatasetDistribution)]
        frozen = initialization.encoder
        initialization = train_update(
            initialization, datasets, steps, options.seed, store, progress
        )
        if initialization.encoder != frozen:
            part = "validation"
            distributions = [*map(held_out_rows, datasets)] if len(data) > 1 else distributions
    first, *others = (each.encoded(initialization, cache, progress) for each in distributions)
    if isinstance(first, DatasetDistribution) and first.tensors and not others:
        fitted = initialization.learner.fit_domain(first.tensors, first.split.train)
        initialization.theta.update(to_device(fitted, device))
    return TrainingSetup(initialization, [first, *others], options, part)


def run_training(
    setup: TrainingSetup,
    store: CheckpointStore | None = None,
    number: int = 0,
    progress: Progress = silent,
) -> Initialization:
    """Meta-train. An interrupted run resumes from the checkpoint of this `number`."""
    initialization, card, config = setup.initialization, setup.initialization.card, setup.config

    def report(run: Run) -> None:
        stage = f"Training {card.name}, validation loss {run.best_loss:.4g}"
        progress(stage, run.step, config.steps)

    identity = {"card": card.to_json(), "options": asdict(setup.options)}
    factors, theta = split_factors(initialization.theta)
    run = meta_train(
        initialization.learner,
        theta,
        config,
        (setup.sampler(setup.training_part), setup.sampler("validation")),
        initialization.device,
        Checkpoint(store, number, identity) if store else None,
        report,
    )
    record = asdict(config) | {"steps_run": run.step, "validation_loss": run.curve}
    learner = card.learner | given(steps=setup.options.test_steps)
    card = replace(card, training=card.training | record, learner=learner)
    return Initialization(card, run.best | factors, initialization.device)
