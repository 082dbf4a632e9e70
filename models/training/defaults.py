"""What to train when the user doesn't say: the encoder, network and learner."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np

from kshot.models.artifacts.card import Card, Json
from kshot.models.artifacts.initialization import CPU
from kshot.models.data.reading.dataset import Dataset
from kshot.models.data.sampling.distributions import (
    Data,
    DatasetDistribution,
    SyntheticDistribution,
    TaskDistribution,
)
from kshot.models.data.sampling.splits import Split
from kshot.models.encoders import build_encoder
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.columns import Column, Columns, Scale
from kshot.models.encoders.pixels import PixelEncoder
from kshot.models.encoders.preprocess_only import PreprocessOnly
from kshot.models.encoders.rows import RowEncoder
from kshot.models.encoders.text import TextEncoder
from kshot.models.encoders.vision import VisionEncoder
from kshot.models.errors import KshotError
from kshot.models.examples import Label, Row, sorted_labels
from kshot.models.learners import settings_of
from kshot.models.modalities import image_files
from kshot.models.training.options import BAYES_LINEAR, DEEP, KERNEL_RIDGE, TrainOptions, given

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_ENCODER = "facebook/dinov2-small"
SINUSOID_COLUMNS = Columns([Column("x", Scale())])


def choose_encoder(dataset: Dataset, split: Split, options: TrainOptions) -> Encoder:
    if dataset.kind == "features":
        if options.learner == KERNEL_RIDGE:
            return RowEncoder()
        rows = [cast(Row, dataset.inputs[row]) for row in np.concatenate(split.train)]
        return RowEncoder(Columns.fit(rows, ordered=True))
    if dataset.kind == "text":
        return pretrained_encoder(TextEncoder, options.encoder or TEXT_ENCODER)
    if options.encoder or options.learner == KERNEL_RIDGE:
        return pretrained_encoder(VisionEncoder, options.encoder or IMAGE_ENCODER)
    with image_files.opened(cast(bytes, dataset.inputs[0])) as image:
        ink = options.network == "omniglot" or image.mode in ("1", "L")
    if ink and options.network != "miniimagenet":
        return PixelEncoder(28, ink=True)
    return PixelEncoder(84)


def pretrained_encoder(kind: type[TextEncoder | VisionEncoder], name: str) -> Encoder:
    return kind.from_pretrained(name)


def choose_network(encoder: Encoder, shape: Sequence[int], options: TrainOptions) -> Json:
    if options.learner == KERNEL_RIDGE:
        if options.network:
            raise KshotError(f"{KERNEL_RIDGE} brings its own kernel in place of a --network")
        if not encoder.pretrained:
            return {"name": "table"}
        return {"name": "views", "shape": list(shape), "floor": 0.8 * (encoder.kind == "text")}
    if isinstance(encoder, PixelEncoder):
        name = options.network or ("omniglot" if encoder.ink else "miniimagenet")
    else:
        name = options.network or "mlp"
    if name not in ("linear", "mlp") and ":" not in name and not isinstance(encoder, PixelEncoder):
        raise KshotError(
            f"the network {name} doesn't suit this data; use linear, mlp or module:factory"
        )
    return {"name": name, "shape": list(shape)}


def choose_learner(options: TrainOptions, regression: bool, earlier: Json | None = None) -> Json:
    name = options.learner or (earlier["name"] if earlier else "maml")
    if regression and name in ("protonet", "proto-maml"):
        raise KshotError(f"{name} needs labels, and this data has targets")
    defaults: Json = (
        {"steps": 5, "step_size": 0.01} if regression else {"steps": 2, "step_size": 0.1}
    )
    if name == DEEP:
        defaults = {"steps": 10, "step_size": 0.04}
    wishes = given(
        steps=options.inner_steps, step_size=options.step_size, minibatch=options.minibatch,
        inner=options.inner_learner, components=options.components,
    )  # fmt: skip
    defaults |= {"inner": "maml", "components": 8 if name == "dp-mixture" else 3}
    if earlier and "steps" in earlier:
        defaults["inner"] = earlier["name"]
    settings = defaults | (earlier or {}) | wishes
    known = settings_of(name, settings["inner"])
    if unknown := wishes.keys() - known:
        raise KshotError(f"the learner {name} has no setting {', '.join(unknown)}")
    return {"name": name} | {key: settings[key] for key in sorted(settings.keys() & known)}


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


def candidates(data: Data, options: TrainOptions) -> list[TrainOptions]:
    """What to try, the simplest first. Only validation can tell whether a table is linear."""
    is_table = isinstance(data, Dataset) and data.kind == "features"
    if not is_table or options.network or options.learner not in (None, BAYES_LINEAR):
        return [options]
    if {options.inner_steps, options.step_size, options.test_steps} != {None}:
        return [options]
    return [replace(options, learner=BAYES_LINEAR, network=name) for name in ("linear", "mlp")]


def first_card(name: str, distribution: TaskDistribution, options: TrainOptions) -> Card:
    generated = isinstance(distribution, SyntheticDistribution)
    general = distribution.kind != "features" or (
        generated and distribution.record()["name"] == "tables"
    )
    if general and not options.learner and not options.network:
        options = replace(options, learner=KERNEL_RIDGE)
    serves_all = options.learner == KERNEL_RIDGE
    if isinstance(distribution, SyntheticDistribution):
        encoder: Encoder = RowEncoder(None if serves_all else SINUSOID_COLUMNS)
    else:
        encoder = choose_encoder(distribution.dataset, distribution.split, options)
    shape: Sequence[int] = [1]
    if isinstance(distribution, DatasetDistribution) and encoder != RowEncoder():
        shape = encoder.encode([encoder.prepare(distribution.dataset.inputs[0])], CPU).shape[1:]
    regression = isinstance(distribution, SyntheticDistribution) or bool(
        distribution.dataset.targets
    )
    network, learner = choose_network(encoder, shape, options), choose_learner(options, regression)
    card = Card(name, distribution.kind, ["label", "target"], encoder.spec, network, learner)
    if serves_all:
        return card
    if isinstance(distribution, SyntheticDistribution):
        return replace(card, answers=["target"], target_scale=asdict(Scale()))
    return replace(
        card,
        answers=["target" if regression else "label"],
        labels=shared_labels(distribution.dataset, distribution.split, learner["name"]),
        target_scale=target_scale(distribution.dataset, distribution.split),
    )


def can_continue(base: Card, data: Data, options: TrainOptions) -> bool:
    """Whether training goes on from the base's weights. If not, the base is only compared with."""
    if DEEP in (options.learner, base.learner["name"]):
        return options.learner in (None, DEEP)
    if base.learner["name"] != KERNEL_RIDGE:
        return options.learner != KERNEL_RIDGE
    # What a history of tables has to teach is in its columns, which that kernel doesn't know.
    learns_columns = isinstance(data, Dataset) and data.kind == "features"
    return options.learner == KERNEL_RIDGE or (options.learner is None and not learns_columns)


def deepened(base: Card, options: TrainOptions) -> Card:
    """`base`'s head, over its own encoder or the chosen one, with adapters in the upper layers."""
    if base.network["name"] != "views" or options.network:
        raise KshotError(f"{DEEP} builds on text, image or another {KERNEL_RIDGE} over an encoder")
    encoder: Any = build_encoder(base.encoder)
    if options.encoder:
        encoder = pretrained_encoder(type(encoder), options.encoder)
    if not (layers := len((model := encoder.load(CPU)).layers)):
        raise KshotError("adapters go into encoders of the BERT, MPNet and DINOv2 families")
    shape = [len(encoder.views), model.width]
    network: Json = {"name": "adapters", "shape": shape, "kernel": base.network | {"shape": shape}}
    network |= {"layers": min(4, layers // 2), "sharpness": 15 if base.kind == "text" else 25}
    return replace(base, answers=["label"], encoder=PreprocessOnly(encoder).spec, network=network)


def next_card(name: str, base: Card, options: TrainOptions) -> Card:
    if options.learner == DEEP != base.learner["name"]:
        base, options = deepened(base, options), replace(options, encoder=None)
    if options.network or options.encoder:
        raise KshotError("--base brings its own network and encoder")
    learner = choose_learner(options, base.answers == ["target"], base.learner)
    return replace(base, name=name, learner=learner, scores={})
