"""Which cells a task's rows have, and in which form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kshot.models.errors import InputError
from kshot.models.examples import Cell, Row

MAX_SHOWN_NAMES = 30


@dataclass(frozen=True)
class Layout:
    names: Sequence[str]
    """The columns in order. Those of lists are named by their position: `0`, `1` and so on."""
    takes_lists: bool = True
    takes_objects: bool = True
    optional: Sequence[str] = ()
    """An object may leave these out, since they are ignored."""

    @classmethod
    def of(cls, row: Row, ordered: bool = False) -> "Layout":
        """Return the layout of a row. Unless an object is `ordered`, no list can stand for it."""
        if isinstance(row, list):
            return cls([str(index) for index in range(len(row))], takes_objects=False)
        return cls(list(row) if ordered else sorted(row), takes_lists=ordered)

    @cached_property
    def keys(self) -> set[str]:
        return set(self.names)

    def cells(self, row: Row) -> list[Cell]:
        """Return the row's cells in the order of the columns, or raise `InputError`."""
        if isinstance(row, list) and self.takes_lists and len(row) == len(self.names):
            return row
        if isinstance(row, dict) and self.takes_objects and row.keys() | self.optional == self.keys:
            return [row.get(name) for name in self.names]
        shown = ", ".join(self.names[:MAX_SHOWN_NAMES]) + ", …" * (
            len(self.names) > MAX_SHOWN_NAMES
        )
        forms = [f"a list of {len(self.names)} values"] * self.takes_lists
        forms += [f"an object with exactly the keys {shown}"] * self.takes_objects
        raise InputError(f"the task takes {' or '.join(forms)}; null marks a gap", "features")

    def place(self, row: Row, name: str) -> str:
        """Return how an error names a cell of this row."""
        return (
            f"features[{self.names.index(name)}]" if isinstance(row, list) else f"features.{name}"
        )
