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
from kshot.models.training.checkpoints import Slots
from kshot.models.training.comparison import compare
from kshot.models.training.options import DEEP, Choices
from kshot.models.training.setup import prepare_course, run_course

CLEARLY_BETTER = 0.02
"""A less simple candidate must lower the validation loss by this much."""


@dataclass(frozen=True)
class Teaching:
    name: str
    data: Sequence[Data]
    choices: Choices
    device: torch.device
    base: Initialization | None = None
    cache: Path | None = None

    def with_default_base(self) -> "Teaching":
        """One set of texts or pictures is too narrow to learn all from, so it builds on ours.

        Adapters always do, for the head.
        """
        (first, *others), choices = self.data, self.choices
        kind = "features" if isinstance(first, str) else first.kind
        own = others or kind == "features" or choices.learner or choices.network or choices.encoder
        if self.base or (own and choices.learner != DEEP):
            return self
        content = shipped()[DEFAULTS[kind]].read_bytes()
        return replace(self, base=Initialization.from_bytes(content, self.device))

    def run(self, slots: Slots, progress: Progress, record: Json) -> Initialization:
        """`record` joins the card's account of the training."""
        base, start, choices = self.base, None, self.choices
        if base and defaults.can_continue(base.card, self.data[0], choices):
            start = base
        elif base and "model" in (encoder := base.card.encoder) and not choices.encoder:
            choices = replace(
                choices, encoder=f"{encoder['model']}@{encoder['revision'] or ''}".rstrip("@")
            )
        results = []
        for number, each in enumerate(
            [choices] if start else defaults.candidates(self.data[0], choices)
        ):
            course = prepare_course(
                self.name, self.data, each, self.device, start, self.cache, progress
            )
            trained = run_course(course, slots, number, progress)
            loss = min(loss for _, loss in trained.card.training["validation_loss"])
            results.append((loss + number * CLEARLY_BETTER, course, trained))
        _, course, trained = min(results, key=lambda result: result[0])
        scores = compare(course, trained, base, progress)
        if base:
            scores["base"] = f"{base.card.name}@{version_of(base.to_bytes())}"
        card = replace(trained.card, training=trained.card.training | record, scores=scores)
        return replace(trained, card=card)


def beats_its_base(scores: Json) -> bool:
    """By more than the 95% interval of the differences on the same episodes."""
    return bool(scores["gain"]["mean"] > scores["gain"]["interval"])
