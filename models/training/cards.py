"""The card of a new initialization: its encoder, network and learner."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import get_args

from kshot.models.artifacts.card import Card
from kshot.models.artifacts.initialization import CPU
from kshot.models.data.sampling.distributions import (
    DatasetDistribution,
    SyntheticDistribution,
    TaskDistribution,
)
from kshot.models.errors import KshotError
from kshot.models.examples import Answer, Example, Json, Label, sorted_labels
from kshot.models.learners import learner_class
from kshot.models.modalities import MODALITIES
from kshot.models.task_types.regression import Regression
from kshot.models.training.options import TrainOptions, given

UNSCALED_CURVE = [Example({"x": -1.0}, target=-1.0), Example({"x": 1.0}, target=1.0)]
"""These stand in for generated curves. Their mean of 0 and spread of 1 leave those unscaled."""


def default_learner(distribution: TaskDistribution, options: TrainOptions) -> str:
    if options.network:
        return "maml"
    if isinstance(distribution, SyntheticDistribution) and distribution.general:
        return "gaussian-process"
    return MODALITIES[distribution.kind].default_learner


def learner_spec(name: str, answer: Answer, options: TrainOptions, earlier: Json) -> Json:
    """Return a card's `learner`. The user's settings override those of the base, `earlier`."""
    learner = learner_class(name)
    if answer not in learner.answers:
        raise KshotError(f"{name} can't learn from data that has {answer}s")
    chosen = given(
        steps=options.inner_steps, step_size=options.step_size, minibatch=options.minibatch,
        inner=options.inner_learner, components=options.components,
    )  # fmt: skip
    defaults = learner.default_settings(answer, chosen, earlier)
    if unknown := chosen.keys() - defaults.keys():
        raise KshotError(f"the learner {name} has no setting {', '.join(unknown)}")
    settings = defaults | earlier | chosen
    return {"name": name} | {key: settings[key] for key in sorted(defaults)}


def shared_labels(distribution: TaskDistribution, everywhere: bool = False) -> list[Label]:
    """Return the labels that recur across training tasks, or all if they mean one thing."""
    if not isinstance(distribution, DatasetDistribution) or not distribution.dataset.labels:
        return []
    labels, split = distribution.dataset.labels, distribution.split
    counts = Counter(label for task in split.train for label in {labels[row] for row in task})
    least = 1 if everywhere or split.unit == "rows" else 2
    return sorted_labels(label for label, count in counts.items() if count >= least)


def new_card(name: str, distribution: TaskDistribution, options: TrainOptions) -> Card:
    """Return the card for training from scratch."""
    learner_name = options.learner or default_learner(distribution, options)
    learner, answer = learner_class(learner_name), distribution.answer
    examples, options = UNSCALED_CURVE, replace(options, learner=learner_name)
    if isinstance(distribution, DatasetDistribution):
        examples = distribution.training_examples()
    inputs = [example.input for example in examples]
    encoder = MODALITIES[distribution.kind].create_encoder(inputs, options, learner.general)
    first = encoder.fit(inputs[:1])
    shape: Sequence[int] = first.encode([first.prepare(inputs[0])], CPU).shape[1:]
    network = learner.network_spec(encoder, shape, options.network)
    spec = learner_spec(learner_name, answer, options, {})
    card = Card(name, distribution.kind, [answer], encoder.spec, network, spec)
    if learner.general:
        return replace(card, answers=[a for a in get_args(Answer) if a in learner.answers])
    return replace(
        card,
        labels=shared_labels(distribution, everywhere=learner_name == "pooled"),
        target_scale=asdict(Regression.fit(examples)) if answer == "target" else None,
    )


def next_card(name: str, base: Card, options: TrainOptions) -> Card:
    """Return the card for training on from the weights of `base`."""
    learner = options.learner or base.learner["name"]
    card = learner_class(learner).derive_card(base, options)
    spec = learner_spec(learner, card.answers[0], options, base.learner)
    return replace(card, name=name, learner=spec, scores={})
