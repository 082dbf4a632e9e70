"""What is trained or tested on: a family of generated tasks, or a data set with its split."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from kshot.models.artifacts.card import Json
from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.reading.dataset import Dataset
from kshot.models.data.sampling.encoding import encode_dataset
from kshot.models.data.sampling.samplers import DatasetSampler, EncodedDataset, EpisodeSampler
from kshot.models.data.sampling.splits import Split, by_task, split_dataset
from kshot.models.data.synthetic.families import FAMILIES
from kshot.models.encoders.columns import Scale
from kshot.models.errors import InputError
from kshot.models.examples import Kind, sorted_labels
from kshot.models.progress import Progress

Data = Dataset | str
"""A data set, or the name of a family."""


@dataclass(frozen=True)
class SyntheticDistribution:
    name: str
    kind: Kind = "features"
    scale: Scale = field(default_factory=Scale)

    def record(self) -> Json:
        return {"name": self.name, "generated": True}

    def encoded(
        self, initialization: Initialization, cache: Path | None, progress: Progress
    ) -> "SyntheticDistribution":
        columns = initialization.card.encoder.get("columns", {})
        if columns is not None and (self.name == "tables" or len(columns.get("columns", [])) != 1):
            raise InputError(
                f"{initialization.card.name} doesn't take this family's inputs", self.name
            )
        return self

    def sampler(self, initialization: Initialization, part: str) -> EpisodeSampler:
        return FAMILIES[self.name]


@dataclass(frozen=True)
class DatasetDistribution:
    dataset: Dataset
    split: Split
    tensors: EncodedDataset | None = None
    scale: Scale = field(default_factory=Scale)
    """What the targets were divided by."""

    @property
    def kind(self) -> Kind:
        return self.dataset.kind

    def record(self) -> Json:
        """Enough to tell the data again, and to find what was held out of it."""
        dataset = self.dataset
        identity = {"name": dataset.name, "rows": len(dataset.inputs), "digest": dataset.digest}
        return identity | {"held_out": self.split.unit, **self.split.arguments}

    def encoded(
        self, initialization: Initialization, cache: Path | None, progress: Progress
    ) -> "DatasetDistribution":
        tensors, scale = encode_dataset(initialization, self.dataset, cache, progress)
        return replace(self, tensors=tensors, scale=scale)

    def sampler(self, initialization: Initialization, part: str) -> EpisodeSampler:
        assert self.tensors is not None
        labels = sorted_labels(self.dataset.labels)
        tensors = replace(self.tensors, known=initialization.classes(labels) if labels else None)
        return DatasetSampler(tensors, getattr(self.split, part))


TaskDistribution = SyntheticDistribution | DatasetDistribution


def distribution_of(data: Data, seed: int, hold_out: int | None) -> TaskDistribution:
    if isinstance(data, str):
        return SyntheticDistribution(data)
    data.require_answers()
    return DatasetDistribution(data, split_dataset(data, seed, hold_out))


def unseen_distribution(
    initialization: Initialization, data: Data, hold_out: int | None
) -> TaskDistribution:
    """The `test` part is what training held out of this data, or all of data it never saw."""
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
