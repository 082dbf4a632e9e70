"""Turning Python values into the API's inputs and examples, which are called items here.

Data frames, arrays and images are recognized by their methods, so none of their libraries is a
dependency. A file stays a path or an image until its item is sent.
"""

import io
import os
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from .errors import InvalidRequestError
from .results import Json

ANSWERS = ("label", "labels", "target")
ROLES = {"id", *ANSWERS}
"""A dictionary's other keys hold its input."""
STRING_KINDS = ("text", "image")
"""A lone key with such a name is an input's field, and not a table's column."""
FILE_NAME = re.compile(r"(?!\s*data:).{1,4096}\.\w{2,5}", re.IGNORECASE)
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
MISSING_TYPES = ("NAType", "NaTType")
UNUSABLE = (OSError, TypeError, ValueError)
"""Reading or encoding a bad input raises one of these."""


def is_file(value: Any) -> bool:
    return isinstance(value, bytes | bytearray | os.PathLike) or hasattr(value, "getbands")


def file_content(value: Any) -> bytes:
    """Return the bytes of a file, of a path, or of a Pillow image, which is saved without loss."""
    if isinstance(value, os.PathLike):
        return Path(value).read_bytes()
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    from PIL import ImageOps

    content, format = io.BytesIO(), "PNG" if value.mode in PNG_MODES else "TIFF"
    ImageOps.exif_transpose(value).save(content, format, compress_level=1)
    return content.getvalue()


def plain(value: Any) -> Any:
    """Return a value in JSON's types, except for files. A data frame's gap becomes `None`."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float | Decimal):
        return None if value != value else float(value)
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if (name := type(value).__name__) in MISSING_TYPES:
        return None
    if name == "datetime64":
        return plain(value.astype("datetime64[us]").item())
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def each_input(inputs: Any) -> Any:
    """Return the rows of a data frame or a sparse matrix, or the elements of any other iterable."""
    if isinstance(inputs, str | Mapping) or is_file(inputs):
        return [inputs]
    if hasattr(inputs, "itertuples"):  # pandas
        names, rows = list(inputs.columns), inputs.itertuples(index=False, name=None)
        return (dict(zip(names, row, strict=True)) for row in rows)
    if hasattr(inputs, "iter_rows"):  # Polars
        return inputs.iter_rows(named=True)
    if hasattr(inputs, "to_pylist"):  # Arrow
        return inputs.to_pylist()
    if hasattr(inputs, "tocsr"):  # SciPy
        return (row.toarray().ravel() for row in inputs.tocsr())
    return inputs


def input_field(value: Any, kind: str | None, columns: Sequence[str] | None) -> tuple[str, Any]:
    """Return the name and the value of the field that carries a plain input."""
    if isinstance(value, dict):
        own = {key: each for key, each in value.items() if key not in ROLES}
        if kind and kind in own and (kind != "features" or isinstance(own[kind], list | dict)):
            return kind, own[kind]
        if columns:
            return "features", {name: value[name] for name in columns if name in value}
        if len(own) == 1:
            ((key, only),) = own.items()
            if key in STRING_KINDS or is_file(only) or isinstance(only, list | dict):
                return key, only
        return "features", own
    if isinstance(value, list):
        return "features", value
    if is_file(value) and kind in (None, "features"):
        is_text = isinstance(value, os.PathLike) and Path(value).suffix.lower() == ".txt"
        return "text" if is_text else "image", value
    if isinstance(value, int | float):
        return "features", [value]
    return kind if kind and kind != "features" else "text", value


def as_input(value: Any, kind: str | None = None, columns: Sequence[str] | None = None) -> Json:
    """Return the item for a query. `kind` and `columns` are the task's, if they are known."""
    value = plain(value)
    name, content = input_field(value, kind, columns)
    if content is None:
        raise InvalidRequestError("the input is missing")
    if name == "text" and isinstance(content, os.PathLike):
        content = Path(content).read_text("utf-8-sig").strip()
    elif name == "text" and is_file(content):
        raise InvalidRequestError("the task takes text, not a file")
    elif name != "text" and isinstance(content, str) and FILE_NAME.fullmatch(content):
        # A string may come from a stranger, so it never chooses a file to read.
        raise InvalidRequestError("a string is never read as a file; give a pathlib.Path")
    id = value.get("id") if isinstance(value, dict) else None
    return {name: content} if id is None else {"id": whole(id), name: content}


def whole(value: Any) -> Any:
    """Return a boolean or a whole float as an integer, which is equal to it in Python.

    Labels and IDs can be neither, and pandas stores integers as floats if some are missing.
    """
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole else value


def as_example(value: Any, kind: str | None, columns: Sequence[str] | None) -> Json:
    """Return the item for an example. One that has only an ID and an answer has no input."""
    fields = value if isinstance(value, Mapping) else {}
    item = {} if "id" in fields and fields.keys() <= ROLES else as_input(value, kind, columns)
    if (id := plain(fields.get("id"))) is not None:
        item["id"] = str(whole(id))
    return item | {name: whole(plain(fields[name])) for name in ANSWERS if name in fields}


def as_examples(
    inputs: Any,
    place: str,
    labels: Any = None,
    targets: Any = None,
    kind: str | None = None,
    columns: Sequence[str] | None = None,
) -> list[Json]:
    """Return the items for examples. `labels` or `targets` is a sequence, or names a column."""
    if labels is not None and targets is not None:
        raise InvalidRequestError("give either labels or targets")
    values, items = list(each_input(inputs)), []
    field, answers = ("label", labels) if targets is None else ("target", targets)
    if answers is not None:
        values, answers = split_answers(values, answers)
    for index, value in enumerate(values):
        try:
            item = as_example(value, kind, columns)
        except UNUSABLE as error:
            raise InvalidRequestError(f"{place}[{index}]: {error}") from None
        if answers is not None:
            item = {name: each for name, each in item.items() if name not in ANSWERS}
            item[field] = whole(plain(answers[index]))
        items.append(item)
    return items


def split_answers(values: list[Any], answers: Any) -> tuple[list[Any], list[Any]]:
    """Return the inputs without the answers' column, which would leak them, and the answers."""
    column = answers if isinstance(answers, str) else getattr(answers, "name", None)
    has_column = all(isinstance(row, Mapping) and column in row for row in values)
    if isinstance(answers, str) and not has_column:
        raise InvalidRequestError(f"the examples have no column {column}")
    answers = [row[column] for row in values] if isinstance(answers, str) else list(answers)
    if len(answers) != len(values):
        raise InvalidRequestError(f"there are {len(values)} inputs and {len(answers)} answers")
    if has_column:
        values = [{key: cell for key, cell in row.items() if key != column} for row in values]
    return values, answers
