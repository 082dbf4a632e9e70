"""From data and choices to a trained initialization with its card."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from kshot.models.artifacts.card import Card
from kshot.models.artifacts.initialization import Initialization, version_of
from kshot.models.data.sampling.augmentation import Blurred, Rough
from kshot.models.data.sampling.distributions import Data, Material, Stored, material_of
from kshot.models.data.sampling.samplers import Mixture, Source, Turned
from kshot.models.episodes import Params
from kshot.models.errors import KshotError
from kshot.models.learners.deep.deep import Deep
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.learners.kernel.metric import fit_metric
from kshot.models.progress import Progress, silent
from kshot.models.training import defaults
from kshot.models.training.checkpoints import Checkpoint, Run, Slots
from kshot.models.training.config import choose_plan
from kshot.models.training.loop import Plan, describe, meta_train
from kshot.models.training.options import Choices, given


@dataclass(frozen=True)
class Course:
    """An untrained initialization, and what to train, validate and test it on."""

    start: Initialization
    materials: Sequence[Material]
    choices: Choices

    @cached_property
    def plan(self) -> Plan:
        return choose_plan(self.start.card, self.choices)

    def source(self, part: str) -> Source:
        """Episodes from the `train`, `validation` or `test` part of all materials."""
        sources = [material.source(self.start, part) for material in self.materials]
        if isinstance(self.start.learner, KernelRidge):
            return Rough(sources)
        if isinstance(self.start.learner, Deep) and self.start.card.kind == "image":
            return Blurred(Mixture(sources))
        if part == "train" and self.choices.turn:
            return Turned(Mixture(sources), self.choices.distort)
        return Mixture(sources)


def untrained(card: Card, seed: int, device: torch.device, earlier: Params) -> Initialization:
    """Random weights, except where `earlier` has some of the same name."""
    start = Initialization(card, {}, device)
    torch.manual_seed(seed)
    start.theta.update(start.learner.inherit(start.learner.initial(), earlier))
    return start


def prepare_course(
    name: str,
    data: Sequence[Data],
    choices: Choices,
    device: torch.device,
    base: Initialization | None = None,
    cache: Path | None = None,
    progress: Progress = silent,
) -> Course:
    materials = [material_of(part, choices.seed, choices.hold_out) for part in data]
    if choices.turn and any(material.kind != "image" for material in materials):
        raise KshotError("--turn is for pictures")
    training = {"data": [material.record() for material in materials]}
    if base is None:
        card = replace(defaults.first_card(name, materials[0], choices), training=training)
    else:
        origin = {"name": f"{base.card.name}@{version_of(base.to_bytes())}", **base.card.training}
        card = defaults.next_card(name, base.card, choices)
        card = replace(card, training=training | {"base": origin})
    if choices.test_steps is not None and "steps" not in card.learner:
        raise KshotError(f"the learner {card.learner['name']} takes no adaptation steps")
    start = untrained(card, choices.seed, device, base.theta if base else {})
    first, *others = (material.encoded(start, cache, progress) for material in materials)
    one_field = card.network["name"] == "views" and not others
    if one_field and isinstance(first, Stored) and first.tensors and first.dataset.labels:
        classes = [rows for task in first.split.train for rows in first.tensors.by_class(task)]
        start.theta.update(
            {k: w.to(device) for k, w in fit_metric(first.tensors.x, classes).items()}
        )
    return Course(start, [first, *others], choices)


def run_course(
    course: Course, slots: Slots | None = None, number: int = 0, progress: Progress = silent
) -> Initialization:
    """Meta-train. An interrupted run goes on from its checkpoint in the slot `number`."""
    start, plan = course.start, course.plan

    def report(run: Run) -> None:
        best = min(loss for _, loss in run.curve)
        progress(f"Training {start.card.name}, validation loss {best:.4g}", run.step, plan.steps)

    identity = {"card": start.card.to_json(), "choices": asdict(course.choices)}
    run = meta_train(
        start.learner,
        start.theta,
        plan,
        (course.source("train"), course.source("validation")),
        start.device,
        Checkpoint(slots, number, identity) if slots else None,
        report,
    )
    card = replace(
        start.card,
        training=start.card.training | describe(plan, run),
        learner=start.card.learner | given(steps=course.choices.test_steps),
    )
    return Initialization(card, run.best, start.device)
