"""Table rows, which travel as `features`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

from kshot.models.errors import InputError
from kshot.models.examples import Input, Json, Row, check_number, check_text
from kshot.models.modalities.base import Modality

if TYPE_CHECKING:
    from kshot.models.encoders.base import Encoder
    from kshot.models.training.options import TrainOptions

MAX_CELL_LENGTH = 10_000
CELL_SCHEMA = {"type": ["number", "string", "boolean", "null"]}


def check_string(cell: Any) -> None:
    if not isinstance(cell, str) or len(cell) > MAX_CELL_LENGTH:
        raise InputError("must be a number, a short string, a boolean or null")
    check_text(cell)


class TableRow(Modality):
    name = "features"
    schema: ClassVar[Json] = {
        "anyOf": [
            {"type": "array", "items": CELL_SCHEMA},
            {"type": "object", "additionalProperties": CELL_SCHEMA},
        ]
    }
    value_types = (list, dict)
    default_initialization = "tabular"
    default_learner = "maml"
    repeats_count = True

    def from_json(self, value: Any) -> Row:
        if not isinstance(value, list | dict) or not value:
            raise InputError("must be a list or an object, with at least one value")
        row = value.copy()
        for key, cell in value.items() if isinstance(value, dict) else enumerate(value):
            try:
                if type(key) is str and (not key.isascii() or len(key) > MAX_CELL_LENGTH):
                    check_string(key)
                if type(cell) in (int, float):
                    check_number(cell)
                    row[key] = float(cell)
                elif cell is not None and type(cell) is not bool:
                    check_string(cell)
            except InputError as error:
                raise error.within(key[:64] if isinstance(key, str) else f"[{key}]") from None
        return row

    def from_bytes(self, content: bytes) -> Row:
        return cast(Row, json.loads(content))

    def encoder_classes(self) -> "Sequence[type[Encoder]]":
        from kshot.models.encoders.rows import RowEncoder
        from kshot.models.encoders.table import TableEncoder

        return [TableEncoder, RowEncoder]

    def create_encoder(
        self, inputs: Sequence[Input], options: "TrainOptions", general: bool
    ) -> "Encoder":
        """A general initialization lets each task bring its own columns."""
        from kshot.models.encoders.table import TableEncoder

        encoder = TableEncoder(dense=options.learner != "gaussian-process")
        if general and options.column_types:
            raise InputError(f"{options.learner} leaves the types of columns to each task")
        encoder = encoder.with_types(options.column_types or {})
        return encoder if general else encoder.fit(inputs, ordered=True)
