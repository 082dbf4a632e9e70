"""All of meta-training, as the command and the job do it: choose, train, and compare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from kshot.models.artifacts.card import Json
from kshot.models.artifacts.initialization import DEFAULTS, Initialization, shipped, version_of
from kshot.models.data.sampling.distributions import Data
from kshot.models.progress import Progress
from kshot.models.training import defaults
from kshot.models.training.checkpoints import CheckpointStore
from kshot.models.training.comparison import compare
from kshot.models.training.options import DEEP, TrainOptions
from kshot.models.training.setup import prepare_training, run_training

CLEARLY_BETTER = 0.02
"""A less simple candidate must lower the validation loss by this much."""


@dataclass(frozen=True)
class TrainingPipeline:
    name: str
    data: Sequence[Data]
    options: TrainOptions
    device: torch.device
    base: Initialization | None = None
    cache: Path | None = None

    def with_default_base(self) -> "TrainingPipeline":
        """One set of texts or images is too narrow to learn all from, so it builds on ours.

        Adapters always do, for the head.
        """
        (first, *others), options = self.data, self.options
        kind = "features" if isinstance(first, str) else first.kind
        own = others or kind == "features" or options.learner or options.network or options.encoder
        if self.base or (own and options.learner != DEEP):
            return self
        content = shipped()[DEFAULTS[kind]].read_bytes()
        return replace(self, base=Initialization.from_bytes(content, self.device))

    def run(self, store: CheckpointStore, progress: Progress, record: Json) -> Initialization:
        """`record` joins the card's account of the training."""
        base, initialization, options = self.base, None, self.options
        if base and defaults.can_continue(base.card, self.data[0], options):
            initialization = base
        elif base and "model" in (encoder := base.card.encoder) and not options.encoder:
            options = replace(
                options, encoder=f"{encoder['model']}@{encoder['revision'] or ''}".rstrip("@")
            )
        results = []
        for number, each in enumerate(
            [options] if initialization else defaults.candidates(self.data[0], options)
        ):
            setup = prepare_training(
                self.name, self.data, each, self.device, initialization, self.cache, progress
            )
            trained = run_training(setup, store, number, progress)
            loss = min(loss for _, loss in trained.card.training["validation_loss"])
            results.append((loss + number * CLEARLY_BETTER, setup, trained))
        _, setup, trained = min(results, key=lambda result: result[0])
        scores = compare(setup, trained, base, progress)
        if base:
            scores["base"] = f"{base.card.name}@{version_of(base.to_bytes())}"
        card = replace(trained.card, training=trained.card.training | record, scores=scores)
        return replace(trained, card=card)


def beats_its_base(scores: Json) -> bool:
    """By more than the 95% interval of the differences on the same episodes."""
    return bool(scores["gain"]["mean"] > scores["gain"]["interval"])
