"""Inputs and examples as users give them, and the rules of a support set. No tensors here."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar

from kshot.models.errors import InputError

Cell = float | str | bool | None
Row = list[Cell] | dict[str, Cell]
Input = str | bytes | Row
Label = str | int
Kind = Literal["text", "image", "features"]
Answer = Literal["label", "target"]

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WARNINGS = 20


def kind_of(value: Input) -> Kind:
    if isinstance(value, str):
        return "text"
    return "image" if isinstance(value, bytes) else "features"


def to_bytes(value: Input) -> bytes:
    """One spelling for each input, whatever the order of a row's keys."""
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value, sort_keys=True)).encode()


def from_bytes(kind: str, content: bytes) -> Input:
    if kind == "image":
        return content
    if kind == "text":
        return content.decode()
    row: Row = json.loads(content)
    return row


def digest_of(value: Input) -> str:
    return hashlib.sha256(to_bytes(value)).hexdigest()[:32]


def sorted_labels(labels: Iterable[Label]) -> list[Label]:
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def each(
    function: Callable[[Item], Result], items: Iterable[Item], place: str, first: int = 0
) -> list[Result]:
    """Map over `items`, so that an input error names its item: `place[3]`."""
    results = []
    for index, item in enumerate(items, first):
        try:
            results.append(function(item))
        except InputError as error:
            raise error.within(f"{place}[{index}]") from None
    return results


@dataclass(frozen=True)
class Example:
    """An input with its label or its target."""

    input: Input
    label: Label | None = None
    target: float | None = None
    id: str | None = None
    known_digest: str | None = None
    """With it, an input that has been encoded already may be left empty."""

    @property
    def answer(self) -> Answer:
        return "target" if self.label is None else "label"

    @cached_property
    def digest(self) -> str:
        """Identifies the input alone."""
        return self.known_digest or digest_of(self.input)


def check_labels(labels: Sequence[Label], place: str = "support") -> None:
    """Refuse labels that can't make a classification task."""
    distinct = set(labels)
    if len(distinct) < 2:
        raise InputError(f"at least two labels are needed, and there are {len(distinct)}", place)
    for index, label in enumerate(labels):
        if isinstance(label, int) and str(label) in distinct:
            raise InputError(
                "this label is an integer here and a string elsewhere; use one of the two",
                f"{place}[{index}].label",
            )


def support_warnings(examples: Sequence[tuple[str, str, Label]]) -> list[str]:
    """What looks like a slip in a support set, given as (place, input digest, label)."""
    spellings: dict[str, list[Label]] = defaultdict(list)
    for label in sorted_labels(label for _, _, label in examples):
        spellings[" ".join(str(label).casefold().split())].append(label)
    places: dict[str, dict[Label, str]] = defaultdict(dict)
    for place, digest, label in examples:
        places[digest].setdefault(label, place)
    warnings = [
        f"the labels {' and '.join(map(repr, alike))} differ only in case or spacing, "
        "and are kept as separate classes"
        for alike in spellings.values()
        if len(alike) > 1
    ] + [
        f"{' and '.join(by_label.values())} have the same input under different labels"
        for by_label in places.values()
        if len(by_label) > 1
    ]
    return warnings[:MAX_WARNINGS]
