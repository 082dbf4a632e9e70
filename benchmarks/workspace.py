"""The data folder, and a folder that keeps embeddings and trained files between runs."""

import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from kshot.models.artifacts.initialization import Initialization, load_shipped
from kshot.models.data.reading.dataset import ColumnNames, Dataset, read_dataset

DataFolder = Annotated[Path, typer.Argument(help="Holds banking77.parquet and the others.")]
WorkFolder = Annotated[Path, typer.Option(help="Keeps embeddings and trained files.")]
WORK = Path("build/benchmarks")
OUT_OF_SCOPE = "oos"


@dataclass(frozen=True)
class Workspace:
    data: Path
    work: Path

    @property
    def cache(self) -> Path:
        return self.work / "cache"

    def path(self, name: str) -> Path:
        return self.data / f"{name}.parquet"

    def dataset(self, name: str) -> Dataset:
        """The rows that are scored."""
        dataset = read_dataset(
            self.path(name), ColumnNames(group="track" if name == "gtsrb" else "")
        )
        if name == "cifar_fs":
            return dataset.where([split == "test" for split in dataset.splits])
        if name == "clinc150":
            return dataset.where([label != OUT_OF_SCOPE for label in dataset.labels])
        return dataset

    def trained(self, name: str, *arguments: object) -> Initialization:
        """By `kshot train`, unless an earlier run has left the file."""
        out = self.work / f"{name}.safetensors"
        if not out.exists():
            command = [Path(sys.executable).with_name("kshot"), "train", *arguments]
            command += ["--name", name, "--out", out, "--cache", self.cache]
            subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
        return Initialization.from_bytes(out.read_bytes())

    def without(self, name: str, scored: str) -> Initialization:
        """A shipped initialization, trained again without the data set that is to be scored."""
        start = load_shipped(name)
        sets = [Path(record["name"]).stem for record in start.card.training["data"]]
        if scored not in sets:
            return start
        others = [self.path(each) for each in sets if each != scored]
        options = ["--skip-label", OUT_OF_SCOPE, "--encoder", start.card.encoder["model"]]
        return self.trained(f"{name}-without-{scored}", *others, *options)

    def deep(self, name: str, scored: str) -> Initialization:
        """The shipped adapters, which met none of the scored sets, under a head that didn't."""
        start = load_shipped(f"{name}-deep")
        assert all(Path(each["name"]).stem != scored for each in start.card.training["data"])
        return replace(start, theta=start.theta | self.without(name, scored).theta)
