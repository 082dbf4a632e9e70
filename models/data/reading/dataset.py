"""Reading a user's data from a folder for each class, or from a table."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from kshot.models.artifacts.names import ID
from kshot.models.columns.inference import infer_type, listed
from kshot.models.data.reading.cells import read_labels, read_targets
from kshot.models.data.reading.tables import Table, read_table
from kshot.models.errors import InputError
from kshot.models.examples import Example, Input, Label, digest_of
from kshot.models.modalities import MODALITIES
from kshot.models.modalities.base import Modality

SPLITS = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}
IGNORED_NAMES = {"__MACOSX", "@eaDir"}


@dataclass(frozen=True)
class ColumnNames:
    """These say which column of a table holds what."""

    text: str = "text"
    image: str = "image"
    label: str = "label"
    target: str = "target"
    task: str = "task"
    id: str = "id"
    split: str = "split"
    group: str = ""
    features: Sequence[str] = ()
    """By default, these are all columns that have no other role."""
    ignored: Sequence[str] = ()
    answers: bool = True
    """This is off for queries, whose labels and targets are not read."""
    mixed: bool = False
    """Whether a column of texts beside other features makes a table, and not a set of texts."""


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
        """Return the rows' IDs if the service would take them all, and otherwise no IDs."""
        usable = {id for id in self.ids if re.fullmatch(ID, id)}
        return self.ids if len(usable) == len(self.inputs) else [None] * len(self.inputs)

    def examples(self) -> list[Example]:
        self.require_answers()
        ids = self.example_ids()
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
    """Read the files in a folder for each class, perhaps inside `train`, `val` and `test`."""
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
    """Read miniImageNet's layout: `images/`, and a `filename,label` table for each split."""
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
    others = [names.task, names.id, names.split, names.group, *names.ignored]
    taken = {label, target, *map(column, others)}
    features = {name: str(column(name, required=True)) for name in names.features} or {
        name: name for name in table.columns if name not in taken
    }
    sources = {
        k: own for k, name in input_columns.items() if (own := column(name) or "") in features
    }
    kind, notes = (
        ("features", []) if names.features else choose_kind(table, features, sources, names)
    )
    inputs: list[Input]
    if kind == "features":
        cells = map(table.values, features.values())
        inputs = [dict(zip(features, row, strict=True)) for row in zip(*cells, strict=True)]
    else:
        inputs = read_inputs(MODALITIES[kind], table, sources[kind], folder or path.parent)
    labels: list[Any] = read_labels(table.columns[label]) if label and names.answers else []
    targets: list[Any] = []
    if target and names.answers:
        targets = read_targets(table.values(target, numeric=True), target)
    places = [f"row {number + 1}" for number in range(len(inputs))]
    tasks, splits, groups, ids = map(strings, (names.task, names.split, names.group, names.id))
    dataset = Dataset(path.name, kind, inputs, places, labels, targets, tasks, splits, groups, ids)
    text_column = sources.get("text") if kind == "features" else None
    return set_aside_blanks(
        replace(dataset, notes=tuple(notes), text_column=text_column), str(label or target)
    )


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


def set_aside_blanks(dataset: Dataset, column: str) -> Dataset:
    """Move the rows whose answer is `None` to `unlabelled`."""
    blank = [answer is None for answer in dataset.labels or dataset.targets]
    if not any(blank):
        return dataset
    if all(blank):
        raise InputError("every cell is blank", f"column {column}")
    unlabelled = replace(dataset.where(blank), labels=[], targets=[])
    note = f"{sum(blank)} of {len(blank)} rows have a blank {column}, first {unlabelled.places[0]}"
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
