"""Predicting and adapting through HTTP beside an earlier release, on the same encoders."""

import itertools
from collections.abc import Iterator
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.report import hardware, table
from benchmarks.serving import CONNECTIONS, ROUNDS, Stream, checked
from benchmarks.traffic import send
from benchmarks.workspace import WORK, DataFolder, Workspace
from harness.servers import Api

CASES = [
    ("text-fast", "text", ["banking77", "hwu64"], 20),
    ("text", "text", ["banking77", "hwu64"], 20),
    ("image", "image", ["caltech101", "trashnet"], 2),
]
"""Each has our initialization, the release's, the data sets, and the number of tasks asked."""


def rows(space: Workspace, apis: list[Api], seconds: float) -> Iterator[list[object]]:
    """Both sides get the same requests in turns. Each rate is the median of the rounds."""
    for *names, sets, tasks in CASES:
        sides = [(api, Stream(space, sets), name) for api, name in zip(apis, names, strict=True)]
        for api, stream, name in sides:
            stream.prefix = names[0]
            checked(send(api.port, itertools.islice(stream.tasks(5, name), tasks)))
        for work, connections in ("predictions", CONNECTIONS), ("predictions", 1), ("tasks", 4):
            rates: list[list[float]] = [[], []]
            for _, (own, (api, stream, name)) in itertools.product(
                range(ROUNDS), zip(rates, sides, strict=True)
            ):
                requests = stream.tasks(5, name) if work == "tasks" else stream.predictions(tasks)
                own.append(checked(send(api.port, requests, connections, seconds)).rate)
            ours, theirs = map(median, rates)
            yield [f"`{names[0]}`", work, connections, theirs, ours, f"{ours / theirs:.2f}"]


def main(
    data: DataFolder,
    release: Annotated[str, typer.Argument(help="The `kshot` command of release 0.1.0.")],
    seconds: float = 1.5,
) -> None:
    header = ["Initialization", "Work", "Connections", "0.1.0 (/s)", "Now (/s)", "Ratio"]
    with (
        TemporaryDirectory() as one,
        TemporaryDirectory() as other,
        Api(one) as ours,
        Api(other, program=release) as theirs,
    ):
        table(hardware(), header, rows(Workspace(data, WORK), [ours, theirs], seconds))


if __name__ == "__main__":
    typer.run(main)
