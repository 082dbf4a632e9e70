"""Inputs and examples as users give them, and the rules of a support set. It imports no torch."""

import hashlib
import json
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

from kshot.models.errors import InputError

Cell = float | str | bool | None
Row = list[Cell] | dict[str, Cell]
Input = str | bytes | Row
Label = str | int
Answer = Literal["label", "target"]
Json = dict[str, Any]

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WARNINGS = 20
MAX_NUMBER = 1e100
RANDOM_SAMPLE_STEP = 4
"""One input in this many belongs to the random sample, which its digest decides."""


def check_number(value: float, place: str = "") -> None:
    """Refuse NaN, infinity, and numbers whose square would overflow."""
    if not abs(value) <= MAX_NUMBER:
        raise InputError(f"must be a finite number within ±{MAX_NUMBER:g}", place)


def check_text(text: str) -> str:
    """Return the text if it can be stored as UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("holds half of a surrogate pair, which is not text") from None
    return text


def to_bytes(value: Input) -> bytes:
    """Return the stored form of an input, which does not depend on the order of a row's keys."""
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value, sort_keys=True)).encode()


def digest_of(value: Input) -> str:
    return hashlib.sha256(to_bytes(value)).hexdigest()[:32]


def sorted_labels(labels: Iterable[Label]) -> list[Label]:
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def each(
    function: Callable[[Item], Result], items: Iterable[Item], place: str, first: int = 0
) -> list[Result]:
    """Map `function` over `items`, so that an input error names its item, as in `place[3]`."""
    results = []
    for index, item in enumerate(items, first):
        try:
            results.append(function(item))
        except InputError as error:
            raise error.within(f"{place}[{index}]") from None
    return results


@dataclass(frozen=True)
class Example:
    """An input with its label or its target. An unlabelled example has neither."""

    input: Input
    label: Label | None = None
    target: float | None = None
    id: str | None = None
    known_digest: str | None = None
    """If this is set, an input that has already been encoded may be left empty."""
    suggested: bool = False
    """Whether it got its answer after it had been unlabelled in its task."""

    @property
    def is_labelled(self) -> bool:
        return self.label is not None or self.target is not None

    @property
    def answer(self) -> Answer:
        """The field that holds the answer of a labelled example."""
        return "target" if self.label is None else "label"

    @cached_property
    def digest(self) -> str:
        """The digest identifies the input, whatever its answer is."""
        return self.known_digest or digest_of(self.input)

    @property
    def in_random_sample(self) -> bool:
        """Whether suggestions pick this input only at random, and never because of the model."""
        return int(self.digest[-4:], 16) % RANDOM_SAMPLE_STEP == 0

    @property
    def is_representative(self) -> bool:
        """Whether it can measure the task, which an example that the model chose can't."""
        return not self.suggested or self.in_random_sample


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
    """Describe likely mistakes in a support set, given as (place, input digest, label)."""
    spellings: dict[str, list[Label]] = defaultdict(list)
    for label in sorted_labels(label for _, _, label in examples):
        words = unicodedata.normalize("NFKC", str(label)).casefold().split()
        spellings[" ".join(words).rstrip(".,;: ")].append(label)
    places: dict[str, dict[Label, str]] = defaultdict(dict)
    for place, digest, label in examples:
        places[digest].setdefault(label, place)
    warnings = [
        f"the labels {' and '.join(map(repr, alike))} differ only in how they are typed, "
        "and are kept as separate classes"
        for alike in spellings.values()
        if len(alike) > 1
    ] + [
        f"{' and '.join(by_label.values())} have the same input under different labels"
        for by_label in places.values()
        if len(by_label) > 1
    ]
    return warnings[:MAX_WARNINGS]
