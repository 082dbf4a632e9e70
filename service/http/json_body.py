"""Parsing a large JSON body in bounded memory, and without holding the GIL for long.

One call of `json.loads` can turn a body into thirty times its size in objects, and no other
thread runs meanwhile. So a vectorised scan first counts the body's values and finds the items of
its top-level fields. Those items are then parsed a few at a time.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from kshot.models.errors import InputError
from kshot.runtime.settings import Settings
from kshot.service.cancellation import check_cancelled
from kshot.service.http.limits import MAX_ITEM_BYTES, at_most, check_length

OPEN, CLOSE, COMMA, QUOTE = 1, 2, 3, 4
PUNCTUATION = {"[": OPEN, "{": OPEN, "]": CLOSE, "}": CLOSE, ",": COMMA, '"': QUOTE}
TO_PUNCTUATION = bytes(PUNCTUATION.get(chr(byte), 0) for byte in range(256))
ITEM_DEPTH, CELL_DEPTH = 2, 4
"""These are the depths of `support[i]` and of `support[i].features[j]`."""
MAX_OTHER_VALUES = 100_000
OTHER_VALUES_PER_ITEM = 10
"""Besides cells, a body may hold the first count, and the second for each permitted item."""
SCAN_BYTES = 2**18
PARSE_BYTES = 2**15

Integers = NDArray[np.int64]


def loads(content: bytes | bytearray, offset: int = 0) -> Any:
    """Parse JSON in one call. `offset` is the content's position in the body, for messages."""
    with suppress(ValueError):
        return from_json(content, cache_strings="keys")
    # The slower parser also reads a byte order mark, and half of a surrogate pair, which
    # validation then refuses by its place.
    try:
        return json.loads(content.decode(errors="surrogatepass").removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        position = offset + error.pos
        raise InputError(f"the body is not JSON: {error.msg} near byte {position}") from None
    except RecursionError:
        raise InputError("the body is nested too deeply; no field goes past 4 levels") from None
    except ValueError:
        raise InputError(
            "the body is not JSON in UTF-8, or has a number that is too long"
        ) from None


def punctuation(content: bytearray) -> Iterator[tuple[Integers, NDArray[np.uint8]]]:
    """Yield the positions and kinds of the brackets and commas outside strings, block by block."""
    in_string = escaped = False
    for start in range(0, len(content), SCAN_BYTES):
        block = content[start : start + SCAN_BYTES]
        if escaped:
            block[0] = 0
        if b"\\" in block:
            block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escaped = block.endswith(b"\\")
        if in_string and b'"' not in block:
            continue
        kinds = np.frombuffer(block.translate(TO_PUNCTUATION), np.uint8)
        positions = np.flatnonzero(kinds != 0)
        if len(kinds := kinds[positions]):
            quotes = kinds == QUOTE
            inside = np.logical_xor.accumulate(quotes) ^ in_string
            in_string, kept = bool(inside[-1]), np.flatnonzero(~(inside | quotes))
            yield start + positions[kept], kinds[kept]


@dataclass
class Outline:
    """An outline says where the items of a body's top-level lists and objects lie."""

    containers: list[list[int]] = field(default_factory=list)
    """Each holds the positions of its opening bracket, its commas and its closing bracket."""
    cells_before: dict[int, int] = field(default_factory=dict)
    """The number of cells before each of those positions."""
    cells: int = 0
    other_values: int = 0


def scan(content: bytearray, settings: Settings) -> Outline:
    """Outline a body without building any of its values. Refuse it if it has too many."""
    outline, depth = Outline(), 0
    items = max(settings.max_examples + settings.max_unlabeled, settings.max_queries)
    max_others = MAX_OTHER_VALUES + OTHER_VALUES_PER_ITEM * items
    for positions, kinds in punctuation(content):
        check_cancelled()
        opens, closes = kinds == OPEN, kinds == CLOSE
        # A bracket has the depth of the values that it encloses.
        depths = depth + np.cumsum(opens.view(np.int8) - closes.view(np.int8)) + closes
        depth += int(opens.sum() - closes.sum())
        is_cell = (depths == CELL_DEPTH) & ~closes
        cells = outline.cells + np.cumsum(is_cell)
        outline.cells += int(is_cell.sum())
        outline.other_values += int((~is_cell | opens).sum())
        if outline.cells > settings.max_cells:
            raise InputError(f"it has more than the limit of {settings.max_cells:,} cells", "body")
        if outline.other_values > max_others:
            raise InputError(f"it has more than the limit of {max_others:,} values", "body")
        marks = np.flatnonzero(depths == ITEM_DEPTH)
        columns = (each[marks].tolist() for each in (positions, opens, cells))
        for position, is_open, count in zip(*columns, strict=True):
            if is_open:
                outline.containers.append([])
            outline.containers[-1].append(position)
            outline.cells_before[position] = count
    if depth:
        raise InputError("the body is not JSON: its brackets do not match")
    return outline


def parse(content: bytearray, outline: Outline, settings: Settings) -> Any:
    """Return what `loads` would for a body that is an object, if it is within the limits."""
    starts = [0, *(marks[-1] + 1 for marks in outline.containers)]
    ends = [*(marks[0] for marks in outline.containers), len(content)]
    at_most(sum(ends) - sum(starts), MAX_ITEM_BYTES, "bytes outside lists and objects", "body")
    # In the skeleton, each container is replaced by a list that holds the container's index.
    skeleton = content[: ends[0]]
    for index, (start, end) in enumerate(zip(starts[1:], ends[1:], strict=True)):
        skeleton += b"[%d]" % index + content[start:end]
    document = loads(skeleton)
    if not isinstance(document, dict):
        return document
    containers = {k: outline.containers[v[0]] for k, v in document.items() if isinstance(v, list)}
    for name, marks in containers.items():
        check_length(name, len(marks) - 1, settings)
        for index, (start, end) in enumerate(pairwise(marks)):
            place, cells = f"{name[:64]}[{index}]", outline.cells_before
            at_most(end - start, MAX_ITEM_BYTES, "bytes", place)
            at_most(cells[end] - cells[start], settings.max_features, "values", place)
    for name, marks in containers.items():
        document[name] = parse_container(content, marks)
    return document


def parse_container(content: bytearray, marks: list[int]) -> list[Any] | dict[str, Any]:
    start, last = marks[0], marks[-1]
    result: list[Any] | dict[str, Any] = [] if content[start] == ord("[") else {}
    for end in marks[1:]:
        if end - start < PARSE_BYTES and end != last:
            continue
        check_cancelled()
        run = content[start : end + 1]
        run[0], run[-1] = content[marks[0]], content[last]
        if not (items := loads(run, start)) and len(marks) > 2:
            raise InputError(f"the body is not JSON: a value is missing near byte {start}")
        if isinstance(result, list):
            result += items
        else:
            result |= items
        start = end
    return result
