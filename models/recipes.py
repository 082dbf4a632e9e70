"""What to train when the user doesn't say: the encoder, network, learner and plan."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from models import pictures
from models.card import Card, Json
from models.columns import Column, Columns, Scale
from models.data.dataset import Dataset
from models.data.material import Generated, Material
from models.initialization import CPU
from models.data.splits import Split
from models.encoders.base import Encoder
from models.encoders.pixels import PixelEncoder
from models.encoders.rows import RowEncoder
from models.errors import KshotError
from models.examples import Label, Row, sorted_labels
from models.learners import settings_of
from models.training import Plan

SINUSOID_COLUMNS = Columns([Column("x", Scale())])


@dataclass(frozen=True)
class Choices:
    """The user's wishes. `None` leaves a choice to the data."""

    learner: str | None = None
    network: str | None = None
    encoder: str | None = None
    inner_steps: int | None = None
    step_size: float | None = None
    minibatch: int | None = None
    test_steps: int | None = None
    steps: int | None = None
    tasks: int | None = None
    ways: Sequence[int] | None = None
    shots: Sequence[int] | None = None
    queries: int | None = None
    rate: float | None = None
    validations: int | None = None
    patience: int | None = None
    bfloat16: bool | None = None
    seed: int = 0
    hold_out: int | None = None
    turn: bool = False
    distort: float = 0.0


def given(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def choose_encoder(dataset: Dataset, split: Split, choices: Choices) -> Encoder:
    if dataset.kind == "features":
        rows = [cast(Row, dataset.inputs[row]) for row in np.concatenate(split.train)]
        return RowEncoder(Columns.fit(rows, ordered=True))
    with pictures.opened(cast(bytes, dataset.inputs[0])) as picture:
        ink = choices.network == "omniglot" or picture.mode in ("1", "L")
    if ink and choices.network != "miniimagenet":
        return PixelEncoder(28, ink=True)
    return PixelEncoder(84)


def choose_network(encoder: Encoder, shape: Sequence[int], choices: Choices) -> Json:
    if isinstance(encoder, PixelEncoder):
        name = choices.network or ("omniglot" if encoder.ink else "miniimagenet")
    else:
        name = choices.network or "mlp"
    if name != "mlp" and ":" not in name and not isinstance(encoder, PixelEncoder):
        raise KshotError(f"the network {name} doesn't suit this data; use mlp or module:factory")
    return {"name": name, "shape": list(shape)}


def choose_learner(choices: Choices, regression: bool, earlier: Json | None = None) -> Json:
    name = choices.learner or (earlier["name"] if earlier else "maml")
    if regression and name in ("protonet", "proto-maml"):
        raise KshotError(f"{name} needs labels, and this data has targets")
    defaults = {"steps": 5, "step_size": 0.01} if regression else {"steps": 2, "step_size": 0.1}
    wishes = given(
        steps=choices.inner_steps, step_size=choices.step_size, minibatch=choices.minibatch
    )
    if unknown := wishes.keys() - settings_of(name):
        raise KshotError(f"the learner {name} has no setting {', '.join(unknown)}")
    settings = defaults | (earlier or {}) | wishes
    return {"name": name} | {key: settings[key] for key in settings.keys() & settings_of(name)}


def shared_labels(dataset: Dataset, split: Split, learner: str) -> list[Label]:
    """The labels that keep their meaning from task to task."""
    by_task = [{dataset.labels[row] for row in task} for task in split.train if dataset.labels]
    least = 1 if split.unit == "rows" or learner == "pooled" else 2
    labels = sorted_labels(set().union(*by_task))
    return [label for label in labels if sum(label in task for task in by_task) >= least]


def target_scale(dataset: Dataset, split: Split) -> Json | None:
    if not dataset.targets:
        return None
    return asdict(Scale.fit([dataset.targets[row] for row in np.concatenate(split.train)]))


def first_card(name: str, material: Material, choices: Choices) -> Card:
    if isinstance(material, Generated):
        rows = RowEncoder(SINUSOID_COLUMNS)
        network, learner = choose_network(rows, [1], choices), choose_learner(choices, True)
        return Card(name, "features", ["target"], rows.spec, network, learner, [], asdict(Scale()))
    dataset, split = material.dataset, material.split
    encoder = choose_encoder(dataset, split, choices)
    shape = encoder.encode([encoder.prepare(dataset.inputs[0])], CPU).shape[1:]
    learner = choose_learner(choices, regression=bool(dataset.targets))
    return Card(
        name,
        dataset.kind,
        ["target" if dataset.targets else "label"],
        encoder.spec,
        choose_network(encoder, shape, choices),
        learner,
        shared_labels(dataset, split, learner["name"]),
        target_scale(dataset, split),
    )


def next_card(name: str, base: Card, choices: Choices) -> Card:
    if choices.network or choices.encoder:
        raise KshotError("--base brings its own network and encoder")
    learner = choose_learner(choices, base.answers == ["target"], base.learner)
    return replace(base, name=name, learner=learner, scores={})


def choose_plan(card: Card, choices: Choices) -> Plan:
    if card.kind == "image":
        plan = Plan(5000, tasks=4, ways=[5], shots=[1, 5], queries=5, rate=0.003)
    else:
        shots = [5, 10, 20] if card.answers == ["target"] else [1, 3, 5, 10]
        plan = Plan(3000, tasks=25, ways=[5], shots=shots, queries=20, rate=0.003)
    defaults = asdict(plan) | ({"rate": 1.0} if card.learner["name"] == "reptile" else {})
    wishes = {field.name: getattr(choices, field.name, None) for field in fields(Plan)}
    plan = Plan(**defaults | given(**wishes))
    if card.encoder["name"] == PixelEncoder.name:
        return replace(plan, scored_tasks=max(20, 1000 // max(plan.ways)))
    return plan
