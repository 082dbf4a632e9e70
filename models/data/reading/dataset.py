"""A user's data, from a folder per class or from a table."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from kshot.models.artifacts.names import ID
from kshot.models.data.reading.cells import is_free_text
from kshot.models.data.reading.tables import Table, read_table
from kshot.models.errors import InputError
from kshot.models.examples import Example, Input, Label, check_number, digest_of
from kshot.models.modalities import MODALITIES
from kshot.models.modalities.base import Modality

SPLITS = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}
IGNORED_NAMES = {"__MACOSX", "@eaDir"}


@dataclass(frozen=True)
class ColumnNames:
    """Which column of a table holds what."""

    text: str = "text"
    image: str = "image"
    label: str = "label"
    target: str = "target"
    task: str = "task"
    id: str = "id"
    split: str = "split"
    group: str = ""
    features: Sequence[str] = ()
    """By default, all other columns."""
    ignored: Sequence[str] = ()
    answers: bool = True
    """Off for queries, whose labels and targets may be blank and are not read."""


@dataclass(frozen=True)
class Dataset:
    """Rows of one kind. A list that the data doesn't have is empty."""

    name: str
    kind: str
    """The name of the inputs' modality."""
    inputs: list[Input]
    places: list[str]
    """Where each row came from: a file's path or a row's number."""
    labels: list[Label] = field(default_factory=list)
    targets: list[float] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)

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
        lists = [each.name for each in fields(self) if each.name not in ("name", "kind")]
        kept: dict[str, Any] = {name: [*compress(getattr(self, name), wanted)] for name in lists}
        return replace(self, **kept)

    def examples(self) -> list[Example]:
        self.require_answers()
        usable = {id for id in self.ids if re.fullmatch(ID, id)}
        ids = self.ids if len(usable) == len(self.inputs) else [None] * len(self.inputs)
        if self.labels:
            rows = zip(self.inputs, self.labels, ids, strict=True)
            return [Example(value, label=label, id=id) for value, label, id in rows]
        numbers = zip(self.inputs, self.targets, ids, strict=True)
        return [Example(value, target=target, id=id) for value, target, id in numbers]


def read_dataset(path: Path, names: ColumnNames = ColumnNames()) -> Dataset:
    try:
        if path.is_dir():
            dataset = read_folder(path)
        elif found := [m for m in MODALITIES.values() if m.binary and has_suffix(path, m)]:
            dataset = Dataset(path.name, found[0].name, [found[0].from_file(path)], [path.name])
        else:
            dataset = read_rows(path, names)
    except InputError as error:
        raise InputError(str(error), path.name) from None
    except OSError as error:
        raise InputError(error.strerror or str(error), str(error.filename or path)) from None
    if not dataset.inputs:
        raise InputError("there are no rows, images or texts in it", path.name)
    return dataset


def has_suffix(path: Path, modality: Modality) -> bool:
    return path.suffix.lower() in modality.suffixes


def read_folder(root: Path) -> Dataset:
    """Files under one folder for each class, perhaps inside `train`, `val` and `test`."""
    name = root.resolve().name
    if (root / "train.csv").exists() and (root / "images").is_dir():
        return read_listed_images(root)
    files = [
        path.relative_to(root)
        for path in sorted(root.rglob("*"))
        if not any(part[0] == "." or part in IGNORED_NAMES for part in path.relative_to(root).parts)
        and path.is_file()
    ]
    # Images often have text files beside them, so binary files come first.
    modalities = sorted(MODALITIES.values(), key=lambda modality: not modality.binary)
    modality = next((m for m in modalities if any(has_suffix(p, m) for p in files)), modalities[0])
    found = [path for path in files if has_suffix(path, modality)]
    inputs = [modality.from_file(root / path) for path in found]
    dataset = Dataset(name, modality.name, inputs, [path.as_posix() for path in found])
    folders = [path.parent.parts for path in found]
    if all(len(parts) > 1 and parts[0] in SPLITS for parts in folders):
        dataset = replace(dataset, splits=[parts[0] for parts in folders])
        folders = [parts[1:] for parts in folders]
    if not all(folders):
        return dataset
    return replace(dataset, labels=[unicodedata.normalize("NFC", "/".join(p)) for p in folders])


def read_listed_images(root: Path) -> Dataset:
    """miniImageNet's usual layout: `images/`, and a `filename,label` table for each split."""
    dataset = Dataset(root.resolve().name, "image", [], [])
    for split in SPLITS:
        if (listing := root / f"{split}.csv").exists():
            part = read_rows(listing, ColumnNames(image="filename"), root / "images")
            dataset.inputs.extend(part.inputs)
            dataset.labels.extend(part.labels)
            dataset.places.extend(f"{listing.name}, {place}" for place in part.places)
            dataset.splits.extend([split] * len(part.inputs))
    return dataset


def read_rows(path: Path, names: ColumnNames, folder: Path | None = None) -> Dataset:
    input_columns = {kind: getattr(names, kind, kind) for kind in MODALITIES if kind != "features"}
    roles = [*input_columns.values(), names.label, names.target, names.task]
    table = read_table(path, [*roles, *names.features])
    defaults = ColumnNames()

    def column(name: str, required: bool = False) -> str | None:
        found = table.find(name) if name else None
        if found is None and (required or name not in (*vars(defaults).values(), *MODALITIES)):
            raise InputError(f"there is no column {name}, only {', '.join(table.columns)}")
        return found

    def strings(name: str) -> list[str]:
        found = column(name)
        return [str(cell).strip() for cell in table.columns[found]] if found else []

    label, target = column(names.label), column(names.target)
    if label and target:
        if (names.label == defaults.label) == (names.target == defaults.target) and label != target:
            raise InputError(f"both {label} and {target} could be the answer; remove one")
        label, target = (None, target) if names.label == defaults.label else (label, None)
    inputs: list[Input]
    kinds = (kind for kind, name in input_columns.items() if not names.features and column(name))
    if (kind := next(kinds, "features")) in input_columns:
        source = str(column(input_columns[kind]))
        inputs = read_inputs(MODALITIES[kind], table, source, folder or path.parent)
    else:
        others = [names.task, names.id, names.split, names.group, *names.ignored]
        taken = {label, target, *map(column, others)}
        features = {name: column(name, required=True) for name in names.features} or {
            name: name for name in table.columns if name not in taken
        }
        cells = [table.values(found) for found in features.values() if found]
        for name, own in zip(features, cells, strict=True):
            if not names.features and is_free_text(own):
                raise InputError(
                    f"the column {name} holds free text; learn from it with `text_column`, "
                    "or leave it out with `ignore_column`"
                )
        inputs = [dict(zip(features, row, strict=True)) for row in zip(*cells, strict=True)]
    return Dataset(
        path.name,
        kind,
        inputs,
        [f"row {number + 1}" for number in range(len(inputs))],
        read_labels(table.columns[label], label) if label and names.answers else [],
        read_targets(table, target) if target and names.answers else [],
        *map(strings, (names.task, names.split, names.group, names.id)),
    )


def read_inputs(modality: Modality, table: Table, column: str, folder: Path) -> list[Input]:
    inputs = []
    for number, cell in enumerate(table.columns[column], 1):
        try:
            inputs.append(modality.from_cell(cell, folder))
        except InputError as error:
            raise InputError(str(error), f"row {number}, column {column}") from None
    return inputs


def read_labels(cells: list[Any], column: str) -> list[Label]:
    """Labels stay as typed, but for padding that doesn't tell two of them apart."""
    spellings = defaultdict(set)
    for number, cell in enumerate(cells, 1):
        if cell is None or cell != cell or not str(cell).strip():
            raise InputError("the label is missing", f"row {number}, column {column}")
        spellings[str(cell).strip()].add(str(cell))

    def label(cell: Any) -> Label:
        if type(cell) is int or (isinstance(cell, float) and cell.is_integer()):
            return int(cell)
        text = str(cell)
        return text.strip() if len(spellings[text.strip()]) == 1 else text

    return [label(cell) for cell in cells]


def read_targets(table: Table, column: str) -> list[float]:
    targets = []
    for number, cell in enumerate(table.values(column), 1):
        place = f"row {number}, column {column}"
        if cell is None or isinstance(cell, str):
            raise InputError("a target must be a number; for classes, use `label_column`", place)
        check_number(cell, place)
        targets.append(float(cell))
    return targets
