"""A distribution of tasks: a family of generated tasks, or a data set with its split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.reading.dataset import Dataset
from kshot.models.data.sampling.encoding import encode_dataset
from kshot.models.data.sampling.samplers import DatasetSampler, EncodedDataset, EpisodeSampler, Rows
from kshot.models.data.sampling.splits import Split, by_task, independent_parts, split_dataset
from kshot.models.data.synthetic.families import FAMILIES
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.table import TableEncoder
from kshot.models.errors import InputError
from kshot.models.examples import Answer, Example, Json
from kshot.models.progress import Progress

Data = Dataset | str
"""A data set, or the name of a family."""


def takes_one_number(encoder: Encoder) -> bool:
    """Say whether the encoder reads the input of a generated curve."""
    try:
        return encoder.kind == "features" and bool(encoder.fit([[0.0]]).prepare([0.0]))
    except InputError:
        return False


@dataclass(frozen=True)
class SyntheticDistribution:
    name: str
    kind = "features"
    answer: Answer = "target"

    @property
    def general(self) -> bool:
        """Whether its tasks have rows of any width, and labels as well as targets."""
        return self.name == "tables"

    def record(self) -> Json:
        return {"name": self.name, "generated": True}

    def encoded(
        self, initialization: Initialization, cache: Path | None, progress: Progress
    ) -> Self:
        encoder = initialization.encoder
        takes_slots = isinstance(encoder, TableEncoder) and not encoder.dense
        if self.general != takes_slots or not (takes_slots or takes_one_number(encoder)):
            raise InputError(f"{initialization.card.name} can't take these inputs", self.name)
        return self

    def sampler(self, initialization: Initialization, part: str) -> EpisodeSampler:
        return FAMILIES[self.name]

    def independent_samplers(
        self, initialization: Initialization, most: int
    ) -> list[EpisodeSampler]:
        return [FAMILIES[self.name]] * most


@dataclass(frozen=True)
class DatasetDistribution:
    dataset: Dataset
    split: Split
    tensors: EncodedDataset | None = None

    @property
    def kind(self) -> str:
        return self.dataset.kind

    @property
    def answer(self) -> Answer:
        return "label" if self.dataset.labels else "target"

    def training_examples(self) -> list[Example]:
        examples = self.dataset.examples()
        return [examples[row] for task in self.split.train for row in task]

    def record(self) -> Json:
        """Return what a card needs to recognise the data again, and to find its held-out part."""
        dataset = self.dataset
        identity = {"name": dataset.name, "rows": len(dataset.inputs), "digest": dataset.digest}
        return identity | {"held_out": self.split.unit, **self.split.arguments}

    def encoded(
        self, initialization: Initialization, cache: Path | None, progress: Progress
    ) -> Self:
        return replace(self, tensors=encode_dataset(initialization, self.dataset, cache, progress))

    def sampler(self, initialization: Initialization, part: str) -> EpisodeSampler:
        """Return a sampler of the `train`, `validation` or `test` part."""
        return self.sampler_of(initialization, getattr(self.split, part))

    def independent_samplers(
        self, initialization: Initialization, most: int
    ) -> list[EpisodeSampler]:
        """Return up to `most` samplers of the `test` part that share no task, class or row."""
        parts = independent_parts(self.dataset, self.split)[:most]
        return [self.sampler_of(initialization, tasks) for tasks in parts]

    def sampler_of(self, initialization: Initialization, tasks: Sequence[Rows]) -> EpisodeSampler:
        assert self.tensors is not None
        labels = self.tensors.task_type.classes
        known = initialization.classes(labels) if labels else None
        return DatasetSampler(replace(self.tensors, known=known), tasks)


TaskDistribution = SyntheticDistribution | DatasetDistribution


def distribution_of(data: Data, seed: int, hold_out: int | None) -> TaskDistribution:
    if isinstance(data, str):
        return SyntheticDistribution(data)
    data.require_answers()
    return DatasetDistribution(data, split_dataset(data, seed, hold_out))


def unseen_distribution(
    initialization: Initialization, data: Data, hold_out: int | None
) -> TaskDistribution:
    """Return data whose `test` part is what training held out, or all of it if never seen."""
    if isinstance(data, str) or hold_out is not None:
        return distribution_of(data, 0, hold_out)
    training = initialization.card.training
    while training:
        for record in training.get("data", []):
            if record.get("digest") == data.digest:
                return distribution_of(data, record["seed"], record["hold_out"])
        training = training.get("base", {})
    data.require_answers()
    if not (tasks := by_task(data)):
        raise InputError("no task has enough rows for examples and queries", data.name)
    return DatasetDistribution(data, Split("nothing", {}, [], [], tasks))
