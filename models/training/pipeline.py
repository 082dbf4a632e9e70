"""All of meta-training, as the command and the job do it: choose, train and compare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from kshot.models.artifacts.card import Card
from kshot.models.artifacts.initialization import Initialization, load_shipped, shipped
from kshot.models.data.reading.dataset import Dataset
from kshot.models.data.sampling.distributions import Data
from kshot.models.examples import Json
from kshot.models.learners import learner_class
from kshot.models.modalities import MODALITIES
from kshot.models.progress import Progress
from kshot.models.training.checkpoints import CheckpointStore
from kshot.models.training.comparison import compare
from kshot.models.training.options import TrainOptions
from kshot.models.training.setup import prepare_training, run_training

COMPLEXITY_PENALTY = 0.02
"""A more complex candidate must lower the validation loss by this much."""


def is_table(data: Data) -> bool:
    return isinstance(data, Dataset) and data.kind == "features"


def candidates(data: Data, options: TrainOptions) -> list[TrainOptions]:
    """Return what to try, the simplest first. Only validation tells if a table is linear."""
    if not is_table(data) or options.network or options.learner not in (None, "bayes-linear"):
        return [options]
    if {options.inner_steps, options.step_size, options.test_steps} != {None}:
        return [options]
    return [replace(options, learner="bayes-linear", network=name) for name in ("linear", "mlp")]


def can_continue(base: Card, data: Data, options: TrainOptions) -> bool:
    """Say whether training goes on from the base's weights, or is only compared with it."""
    earlier = learner_class(base.learner["name"])
    if options.learner:
        return learner_class(options.learner).can_start_from(earlier)
    # A history of tables teaches what its columns mean, and a general learner knows no columns.
    return not (earlier.general and is_table(data))


@dataclass(frozen=True)
class TrainingPipeline:
    name: str
    data: Sequence[Data]
    options: TrainOptions
    device: torch.device
    base: Initialization | None = None
    cache: Path | None = None

    def with_default_base(self) -> "TrainingPipeline":
        """Build on the modality's default where one data set is too narrow to start from."""
        (first, *others), options = self.data, self.options
        modality = MODALITIES["features" if isinstance(first, str) else first.kind]
        chosen = options.learner or options.network or options.encoder
        suits = not (others or chosen) and learner_class(modality.default_learner).general
        needed = options.learner and learner_class(options.learner).needs_base
        name = modality.choose_initialization([] if isinstance(first, str) else first.inputs)
        if self.base or not (suits or needed) or name not in shipped():
            return self
        return replace(self, base=load_shipped(name, self.device))

    def run(self, store: CheckpointStore, progress: Progress, record: Json) -> Initialization:
        """Return the trained initialization. `record` is added to its card's `training`."""
        base, start, options = self.base, None, self.options
        if base and can_continue(base.card, self.data[0], options):
            start = base
        elif base and "model" in (encoder := base.card.encoder) and not options.encoder:
            name = f"{encoder['model']}@{encoder['revision'] or ''}".rstrip("@")
            options = replace(options, encoder=name)
        results = []
        for number, each in enumerate([options] if start else candidates(self.data[0], options)):
            setup = prepare_training(
                self.name, self.data, each, self.device, start, self.cache, progress, store
            )
            trained = run_training(setup, store, number, progress)
            loss = min(loss for _, loss in trained.card.training["validation_loss"])
            results.append((loss + number * COMPLEXITY_PENALTY, setup, trained))
        _, setup, trained = min(results, key=lambda result: result[0])
        scores = compare(setup, trained, base, progress)
        card = replace(trained.card, training=trained.card.training | record, scores=scores)
        return replace(trained, card=card)


def beats_its_base(scores: Json) -> bool:
    """Say whether the gain over the base exceeds its 95% interval."""
    gain = scores["gain"]
    return gain["interval"] is not None and bool(gain["mean"] > gain["interval"])
