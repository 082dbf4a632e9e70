"""What commands show on a terminal. Results go to standard output, the rest to standard error."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text

LOG_SECONDS = 30
errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def sanitize(value: object) -> Text:
    """Return users' text with no markup and no control characters."""
    return Text("".join(c if c.isprintable() else " " for c in str(value)))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(sanitize, row))
    console = Console()
    if not console.is_terminal:
        console.width = 200
    if title:
        console.print(sanitize(title), style="bold")
    console.print(table)


@contextmanager
def progress_bar(
    first: str = "Starting", shown: bool = True
) -> Iterator[Callable[[str, int, int], None]]:
    """Report progress as a bar on a terminal, or as an occasional line in a log."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    logged = time.monotonic()
    hidden = not (shown and errors.is_terminal)
    with Progress(
        *columns, console=errors, transient=True, disable=hidden, redirect_stdout=False
    ) as bar:
        line = bar.add_task(first, total=None)

        def report(stage: str, done: int, total: int) -> None:
            nonlocal logged
            stage = stage[:1].upper() + stage[1:]
            bar.update(line, description=stage.replace("[", r"\["), completed=done, total=total)
            if not errors.is_terminal and time.monotonic() - logged > LOG_SECONDS:
                errors.print(f"{stage} ({done}/{total})")
                logged = time.monotonic()

        yield report
