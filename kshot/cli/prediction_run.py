"""Streaming queries through a model into an output, a few hundred rows at a time."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

from kshot.cli import html_page, writers
from kshot.cli.predict import Format
from kshot.cli.resuming import Checkpoint, Output, ResumableOutput, run_digest
from kshot.cli.task_data import as_item
from kshot.cli.terminal import errors, progress_bar, show_table
from kshot.client import GoneError, Task
from kshot.models.data.reading.queries import Queries, Query
from kshot.models.errors import KshotError
from kshot.models.examples import Json

if TYPE_CHECKING:
    from kshot.local_model import LocalModel

WRITTEN_ROWS = 256
WRITTEN_FILES = 16
"""This many results are written at once. Files are large and slow, so fewer of them wait."""
DELIMITERS = {Format.csv: ",", Format.tsv: "\t"}


@dataclass(frozen=True)
class PredictionRun:
    model: "Task | LocalModel"
    queries: Queries
    format: Format
    options: dict[str, Any]
    version: int | None

    def write(
        self, data: Path, out: Path | None, identity: object, restart: bool, title: str
    ) -> Checkpoint:
        """Write every row's result to `out` or to standard output, and return the counts."""
        is_page, stream = self.format == Format.html, sys.stdout.buffer
        with ExitStack() as stack:
            rows_file = None
            if out and (out.is_file() or not out.exists()):  # A pipe or a device can't be resumed.
                rows_file = out.with_name(f"{out.name}.rows") if is_page else out
                settings = identity, self.format, self.options, self.version, self.queries.count
                run = run_digest(settings, data, self.queries.files())
                output: Output = ResumableOutput(rows_file, run, restart)
                stack.enter_context(output.file)
            elif is_page:
                output = Output(stack.enter_context(TemporaryFile()))
            else:
                output = Output(stack.enter_context(out.open("wb")) if out else stream)
            self.write_rows(output, shows_bar=is_page or bool(out) or not sys.stdout.isatty())
            if is_page:
                output.file.seek(0)
                page = stack.enter_context(out.open("wb")) if out else stream
                pieces = html_page.page(output.file, title)
                page.writelines(piece.encode(errors="replace") for piece in pieces)
                page.flush()
            output.finish()
        if is_page and rows_file:
            rows_file.unlink()
        return output.checkpoint

    def write_rows(self, output: Output, shows_bar: bool) -> None:
        done, total = output.checkpoint, self.queries.count
        if done.rows:
            errors.print(f"Resuming after {done.rows:,} of {total:,} rows.")
        results = self.results(done)
        step = WRITTEN_FILES if self.queries.kind == "image" else WRITTEN_ROWS
        try:
            with progress_bar("Predicting", shows_bar) as progress:
                while True:
                    output.write(self.render(chunk := list(islice(results, step)), done))
                    progress("Predicting", done.rows, total)
                    if len(chunk) < step:
                        break
        except GoneError:
            if not done.version:
                raise
            reason = f"version {done.version}, which answered the first rows, is gone"
            raise KshotError(f"{reason}; `restart` answers all rows again") from None
        except BaseException:
            if done.run and done.rows:
                errors.print(f"Stopped after {done.rows:,} rows. The same command resumes.")
            raise

    def results(self, done: Checkpoint) -> Iterator[tuple[Query, Json]]:
        """Yield the queries that are not yet written, each with its prediction or its error."""
        waiting: deque[Query] = deque()

        def inputs() -> Iterator[Json | None]:
            for query in self.queries.read(done.rows):
                waiting.append(query)
                yield None if query.error else as_item(self.queries.kind, query.input, self.model)

        options = ({} if self.format == Format.jsonl else {"top_k": 1}) | self.options
        if version := done.version or self.version:
            options["version"] = version
        for prediction in self.model.predict_iter(inputs(), errors="return", **options):
            query = waiting.popleft()
            yield query, {"error": query.error} if query.error else prediction

    def render(self, results: writers.Results, done: Checkpoint) -> str:
        """Return the results' text, and count them in the checkpoint."""
        for query, prediction in results:
            done.version = prediction.get("version") or done.version
            if "error" in prediction:
                done.errors += 1
                done.first_error = done.first_error or f"{query.place}: {prediction['error']}"
        done.rows += len(results)
        if self.format == Format.jsonl:
            return writers.json_lines(results)
        if self.format == Format.html:
            return html_page.sortable_lines(results, self.queries.kind, self.queries.names)
        if self.format == Format.table:
            show_results(results)
            return ""
        rows = []
        if done.fields is None:
            done.fields = writers.fields_of(results, with_scores="top_k" in self.options)
            rows.append(writers.header_of(self.queries.names, done.fields))
        rows += writers.table_rows(results, done.fields)
        return writers.delimited(rows, DELIMITERS[self.format])


def show_results(results: writers.Results) -> None:
    records = [writers.as_record(*result) for result in results]
    names = ("id", "input", *writers.FIRST_FIELDS, "accept", "neighbors", "error")
    header = [name for name in names if any(name in record for record in records)]
    cells = ([record.get(name, "") for name in header] for record in records)
    if records:
        show_table(header, ([f"{c:.4g}" if isinstance(c, float) else c for c in r] for r in cells))
