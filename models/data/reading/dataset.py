"""Reading a user's data from a folder for each class, or from a table."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, cast

from kshot.models.artifacts.names import ID
from kshot.models.columns.inference import infer_type, listed
from kshot.models.data.reading.cells import read_labels, read_targets
from kshot.models.data.reading.folders import Listing, classes_of, file_id, list_files, split_of
from kshot.models.data.reading.roles import DEFAULT_NAMES, Roles
from kshot.models.data.reading.roles import ColumnNames as ColumnNames
from kshot.models.data.reading.rows import as_text
from kshot.models.data.reading.tables import Table, read_table
from kshot.models.errors import InputError
from kshot.models.examples import Example, Input, Label, digest_of
from kshot.models.modalities import MODALITIES
from kshot.models.modalities.base import Modality

SPLITS = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}
EMPTY = "there are no rows, images or texts in it"


@dataclass(frozen=True)
class Dataset:
    """Inputs of one kind, with a list for each of their properties, or an empty one."""

    name: str
    kind: str
    """The name of the inputs' modality."""
    inputs: list[Input]
    places: list[str]
    """Each says where an input came from: a file's path or a row's number."""
    labels: list[Label] = field(default_factory=list)
    targets: list[float] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """These are the inputs' relative paths, if each is a file."""
    unlabelled: "Dataset | None" = None
    """These are the rows whose label or target is blank."""
    text_column: str | None = None
    """This column of a table of features was named as its text."""
    notes: tuple[str, ...] = ()
    """These tell the user how the data was read, such as which columns are not used."""

    @cached_property
    def digest(self) -> str:
        rows = [list(map(digest_of, self.inputs)), self.labels, self.targets, self.tasks]
        return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]

    def require_answers(self) -> None:
        if not self.labels and not self.targets:
            raise InputError(
                "there are no labels: use a folder for each class, or a column named label or "
                "target (`label_column` or `target_column` names another)",
                self.name,
            )

    def where(self, wanted: Sequence[bool]) -> "Dataset":
        lists = [each.name for each in fields(self) if isinstance(getattr(self, each.name), list)]
        kept: dict[str, Any] = {name: [*compress(getattr(self, name), wanted)] for name in lists}
        return replace(self, **kept)

    def example_ids(self) -> Sequence[str | None]:
        """Return the rows' IDs if the service would take them all, or else the files' names."""
        for ids in (self.ids, [*map(file_id, self.files)]):
            if len({id for id in ids if re.fullmatch(ID, id)}) == len(self.inputs):
                return ids
        return [None] * len(self.inputs)

    def examples(self) -> list[Example]:
        self.require_answers()
        ids = self.example_ids()
        if self.labels:
            rows = zip(self.inputs, self.labels, ids, strict=True)
            return [Example(value, label=label, id=id) for value, label, id in rows]
        numbers = zip(self.inputs, self.targets, ids, strict=True)
        return [Example(value, target=target, id=id) for value, target, id in numbers]


def read_dataset(path: Path, names: ColumnNames = DEFAULT_NAMES) -> Dataset:
    with errors_naming(path):
        if (path / "train.csv").exists() and (path / "images").is_dir():
            dataset = read_listed_images(path, names)
        elif listing := list_files(path):
            dataset = read_files(listing, names)
        else:
            dataset = read_rows(path, names)
        if not dataset.inputs:
            raise InputError(EMPTY)
    return dataset


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error), path.name) from None
    except OSError as error:
        raise InputError(error.strerror or str(error), str(error.filename or path)) from None


def read_files(listing: Listing, names: ColumnNames) -> Dataset:
    """Read files that are in a folder for each class, perhaps inside `train` and `test`."""
    root, modality, files = listing
    inputs = [read_file(modality, root / file, names) for file in files]
    splits, labels, notes = classes_of(files, names.class_depth)
    dataset = Dataset(root.resolve().name, modality.name, inputs, files, splits=splits, files=files)
    if not any(labels) or not names.answers:
        return dataset
    dataset = replace(dataset, labels=cast(list[Label], labels), notes=tuple(notes))
    return set_aside_blanks(dataset, "files are in no class's folder")


def read_file(modality: Modality, path: Path, names: ColumnNames) -> Input:
    return cast(Input, path) if names.lazy and modality.binary else modality.from_file(path)


def read_listed_images(root: Path, names: ColumnNames) -> Dataset:
    """Read miniImageNet's layout: `images/`, and a `filename,label` table for each split."""
    dataset = Dataset(root.resolve().name, "image", [], [])
    for split in SPLITS:
        if (listing := root / f"{split}.csv").exists():
            part = read_rows(
                listing, ColumnNames(image="filename", lazy=names.lazy), root / "images"
            )
            dataset.inputs.extend(part.inputs)
            dataset.labels.extend(part.labels)
            dataset.places.extend(f"{listing.name}, {place}" for place in part.places)
            dataset.splits.extend([split] * len(part.inputs))
    return dataset


def read_rows(path: Path, names: ColumnNames, folder: Path | None = None) -> Dataset:
    table = read_table(path, names.wanted())
    roles = Roles.find(table.columns, names)

    def strings(name: str) -> list[str]:
        found = None if name in names.ignored else names.find(table.columns, name)
        return [as_text(cell) for cell in table.columns[found]] if found else []

    features, sources = roles.features, roles.sources
    kind, notes = (
        ("features", []) if names.features else choose_kind(table, features, sources, names)
    )
    inputs: list[Input]
    files: list[str] = []
    if kind == "features":
        cells = map(table.values, features.values())
        inputs = [dict(zip(features, row, strict=True)) for row in zip(*cells, strict=True)]
    else:
        modality, column = MODALITIES[kind], table.columns[sources[kind]]
        if modality.binary and all(isinstance(cell, str) and cell.strip() for cell in column):
            files = [cell.strip().replace("\\", "/") for cell in column]
            inputs = [read_file(modality, (folder or path.parent) / f, names) for f in files]
        else:
            inputs = read_inputs(modality, table, sources[kind], folder or path.parent)
    labels: list[Any] = []
    targets: list[Any] = []
    if roles.label and names.answers:
        labels = read_labels(table.columns[roles.label], roles.label)
    if roles.target and names.answers:
        targets = read_targets(table.values(roles.target, numeric=True), roles.target)
    if (labels or targets) and all(answer is None for answer in labels or targets):
        if not names.blank_allowed:
            raise InputError("every cell is blank", f"column {roles.label or roles.target}")
        labels, targets = [], []
    places = [f"row {number + 1}" for number in range(len(inputs))]
    tasks, groups, ids = map(strings, (names.task, names.group, names.id))
    splits = [split_of(name) or name for name in strings(names.split)]
    text_column = sources.get("text") if kind == "features" else None
    dataset = Dataset(
        path.name, kind, inputs, places, labels, targets, tasks, splits, groups, ids, files,
        text_column=text_column, notes=tuple(notes),
    )  # fmt: skip
    return set_aside_blanks(dataset, f"rows have a blank {roles.label or roles.target}")


def choose_kind(
    table: Table, features: Collection[str], sources: Mapping[str, str], names: ColumnNames
) -> tuple[str, list[str]]:
    """Return the kind of the inputs, and notes. `sources` has the column of texts or images."""
    kind, source = next(iter(sources.items()), ("features", None))
    others = [name for name in features if name != source]
    if source is None:
        if len(others) == 1 and infer_type(others[0], table.values(others[0])) == "text":
            raise InputError(f"the column {others[0]} holds free text; name it with `text_column`")
        return kind, []
    if not names.answers or not others:
        return kind, []
    if kind == "text" and names.mixed:
        values = {name: table.values(name) for name in others if name not in sources.values()}
        useful = [n for n, v in values.items() if len(set(v)) > 1 and infer_type(n, v) != "ignore"]
        if useful:
            return "features", [
                f"{source} counts beside {listed(useful)}; "
                "to learn from the text alone, choose the initialization named text"
            ]
    return kind, [f"only the column {source} is used, and not {listed(others)}"]


def set_aside_blanks(dataset: Dataset, description: str) -> Dataset:
    """Move the rows whose answer is `None` to `unlabelled`."""
    blank = [answer is None for answer in dataset.labels or dataset.targets]
    if not any(blank):
        return dataset
    unlabelled = replace(dataset.where(blank), labels=[], targets=[])
    note = f"{sum(blank)} of {len(blank)} {description}, first {unlabelled.places[0]}"
    labelled = dataset.where([not each for each in blank])
    return replace(labelled, unlabelled=unlabelled, notes=(*dataset.notes, note))


def read_inputs(modality: Modality, table: Table, column: str, folder: Path) -> list[Input]:
    inputs = []
    for number, cell in enumerate(table.columns[column], 1):
        try:
            inputs.append(modality.from_cell(cell, folder))
        except InputError as error:
            raise InputError(str(error), f"row {number}, column {column}") from None
    return inputs
