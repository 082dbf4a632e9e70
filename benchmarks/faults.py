"""The long form of the recovery test: many tasks, while every kind of process is killed."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

import typer

from benchmarks.report import hardware, table
from harness import faults


def rows(tasks: int, rounds: int) -> Iterator[list[object]]:
    for name, distributed in (("2 replicas, 2 workers", True), ("Embedded", False)):
        with TemporaryDirectory() as folder:
            outcome = faults.run(folder, tasks, rounds * (1 if distributed else 3), distributed)
        kills = ", ".join(f"{count} {victim}" for victim, count in sorted(outcome.kills.items()))
        counts = outcome.accepted, outcome.stored, outcome.ready
        yield [
            name,
            kills,
            *counts,
            f"{outcome.drift:.0e}",
            outcome.longest_pause,
            outcome.longest_wait,
        ]


def main(tasks: int = 10_000, rounds: int = 2) -> None:
    header = [
        "Setup",
        "Kills",
        "Accepted",
        "Stored",
        "Ready",
        "Drift",
        "Longest pause (s)",
        "Last wait (s)",
    ]
    table(f"Under `kill -9`; {hardware()}", header, rows(tasks, rounds))


if __name__ == "__main__":
    typer.run(main)
