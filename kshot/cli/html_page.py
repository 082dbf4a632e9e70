"""A page of results, grouped by class and ordered by confidence, in one file with no script.

Each result is first written as a line of JSON with its HTML, so that a run can resume. The lines
are then sorted on disk.
"""

import base64
import io
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from html import escape

from PIL import Image

from kshot.cli.writers import Results, cell_text
from kshot.models.data.reading.queries import Query
from kshot.models.errors import InputError
from kshot.models.examples import Json
from kshot.models.modalities import image_files

THUMBNAIL_SIDE = 144
MAX_SHOWN_CHARACTERS = 1000
ANSWERED, REFUSED = 0, 1
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
nav a { margin-right: 1rem; display: inline-block }
summary { font-size: 1.25rem; font-weight: 600; margin: 1.5rem 0 .5rem; cursor: pointer }
ol { display: flex; flex-wrap: wrap; gap: .75rem; list-style: none; margin: 0; padding: 0 }
li { width: 100%; content-visibility: auto; contain-intrinsic-size: auto 3rem }
li.image { width: 144px; font-size: .85rem }
img { display: block; width: 144px; height: 144px; object-fit: contain; background: #8882 }
p { margin: 0; white-space: pre-wrap }
small { opacity: .7 }
mark { padding: 0 .3em; border-radius: .2em }
</style>
"""


def thumbnail(content: bytes) -> str:
    """Return a small JPEG as a data URI. It is decoded as the encoder sees it, but not squeezed."""
    with image_files.opened(content) as original:
        is_turned = original.getexif().get(0x0112, 1) > 4  # This EXIF tag is the orientation.
        sides = original.size[::-1] if is_turned else original.size
    (pixels,) = image_files.decode(content, [THUMBNAIL_SIDE], Image.Resampling.BILINEAR, True)
    width, height = (max(1, THUMBNAIL_SIDE * side // max(sides)) for side in sides)
    Image.fromarray(pixels).resize((width, height)).save(small := io.BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(small.getvalue()).decode()}"


def list_item(query: Query, prediction: Json, kind: str, names: Sequence[str]) -> str:
    if "error" in prediction:
        answer = prediction["error"]
    elif "value" in prediction:
        stddev = prediction["stddev"]
        answer = f"{prediction['value']:.6g}" + (f" ± {stddev:.2g}" if stddev is not None else "")
    else:
        answer = f"{prediction['confidence']:.0%}" if "confidence" in prediction else ""
    marks = "".join(
        f" <mark>{flag}</mark>" for flag in ("unknown", "accept") if prediction.get(flag)
    )
    place = escape(f"{query.place}, {query.id}" if query.id else query.place)
    caption = f"<b>{escape(answer)}</b>{marks} <small>{place}</small>"
    if kind == "image" and isinstance(query.input, bytes) and "error" not in prediction:
        try:
            return f'<li class="image"><img src="{thumbnail(query.input)}" alt="">{caption}</li>'
        except InputError:  # The service may read a format that this machine can't.
            pass
    cells = (f"{name}: {cell_text(cell)}" for name, cell in zip(names, query.cells, strict=True))
    text = query.input if isinstance(query.input, str) else " · ".join(cells)
    shown = text[:MAX_SHOWN_CHARACTERS] + "…" * (len(text) > MAX_SHOWN_CHARACTERS)
    return f'<li>{caption}<p dir="auto">{escape(shown)}</p></li>'


def sortable_lines(results: Results, kind: str, names: Sequence[str]) -> str:
    """Return a line for each result, with its section, its group, its rank and its HTML."""
    lines = []
    for query, prediction in results:
        section = REFUSED if "error" in prediction else ANSWERED
        group = "Not answered" if section == REFUSED else str(prediction.get("label", "Answers"))
        rank = prediction.get("confidence", prediction.get("value", 0))
        lines.append(json.dumps([section, group, rank, list_item(query, prediction, kind, names)]))
    return "".join(f"{line}\n" for line in lines)


def page(lines: Iterable[bytes], title: str) -> Iterator[str]:
    """Yield the page's text in pieces."""
    with closing(sqlite3.connect("")) as database:  # This names a temporary file.
        database.execute("CREATE TABLE results (section, name, rank, html)")
        rows = ((*row[:3], row[3].encode(errors="replace")) for row in map(json.loads, lines))
        database.executemany("INSERT INTO results VALUES (?, ?, ?, ?)", rows)
        database.execute("CREATE INDEX ranked ON results (section, name, rank DESC)")
        groups = database.execute(
            "SELECT section, name, count() FROM results GROUP BY 1, 2"
        ).fetchall()
        headings = [f"{escape(name)} ({count:,})" for _, name, count in groups]
        yield f"{HEAD}<title>{escape(title)}</title>\n<h1>{escape(title)}</h1>\n<nav>"
        yield "".join(f'<a href="#g{n}">{heading}</a>' for n, heading in enumerate(headings))
        yield "</nav>\n"
        ordered = "SELECT html FROM results WHERE section = ? AND name = ? ORDER BY rank DESC"
        for number, (section, name, _) in enumerate(groups):
            yield f'<details open id="g{number}"><summary>{headings[number]}</summary><ol>\n'
            yield from (
                f"{html.decode()}\n" for (html,) in database.execute(ordered, (section, name))
            )
            yield "</ol></details>\n"
