"""Predicting and adapting through HTTP, beside a rival server, on inputs never sent before."""

import base64
import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import typer

from benchmarks.load import copy_tasks
from benchmarks.report import hardware, table
from benchmarks.traffic import Traffic, megabytes, request, send
from benchmarks.workspace import WORK, DataFolder, Workspace
from harness.faults import body
from harness.servers import KSHOT, Api, PostgreSQL, Process, Redis, Worker, free_port

CONNECTIONS = 16
ROUNDS = 3


class Rival(Process):
    def __init__(self, folder: str) -> None:
        self.port = free_port()
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "benchmarks.rival_server:app",
            "--port",
            self.port,
        ]
        super().__init__([*command, "--no-access-log"], folder)

    def is_up(self) -> bool:
        return httpx.get(f"http://127.0.0.1:{self.port}/readyz").is_success


class Stream:
    """Requests made of a data set's inputs, each used once until all are used up."""

    def __init__(self, space: Workspace, names: list[str]) -> None:
        inputs = [value for name in names for value in space.dataset(name).inputs]
        self.inputs = itertools.cycle(
            [inputs[row] for row in np.random.default_rng(0).permutation(len(inputs))]
        )
        self.prefix, self.made = names[0], 0

    def next_input(self) -> dict[str, str]:
        value = next(self.inputs)
        return (
            {"text": value}
            if isinstance(value, str)
            else {"image": base64.b64encode(value).decode()}
        )

    def tasks(self, shots: int = 5, initialization: str | None = None) -> Iterator[bytes]:
        while True:
            support = [
                self.next_input() | {"label": name}
                for name in ("red", "green", "blue", "black", "white") * shots
            ]
            self.made += 1
            task = {"support": support, "initialization": initialization}
            yield request("PUT", f"/v1/tasks/{self.prefix}{self.made}?wait=300", task)

    def predictions(self, tasks: int, queries: int = 1) -> Iterator[bytes]:
        for number in itertools.cycle(np.random.default_rng(0).permutation(tasks) + 1):
            inputs = [self.next_input() for _ in range(queries)]
            yield request(
                "POST", f"/v1/tasks/{self.prefix}{number}/predictions", {"inputs": inputs}
            )


def checked(traffic: Traffic) -> Traffic:
    assert set(traffic.statuses) <= {200, 201}, traffic.statuses
    return traffic


def side_by_side(
    space: Workspace, servers: list[Process], kind: str, seconds: float
) -> Iterator[list[object]]:
    """Both get the same requests, in turns. Each figure is the median of the rounds."""
    names, tasks = (
        (["banking77", "clinc150", "hwu64"], 40)
        if kind == "Text"
        else (["caltech101", "trashnet"], 3)
    )
    streams = [Stream(space, names) for _ in servers]
    for server, stream in zip(servers, streams, strict=True):
        checked(send(server.port, itertools.islice(stream.tasks(), tasks)))
        checked(send(server.port, itertools.islice(stream.predictions(tasks), tasks)))
    cases = {
        "predictions, 16 connections": (lambda stream: stream.predictions(tasks), CONNECTIONS),
        "one lone prediction": (lambda stream: stream.predictions(tasks), 1),
        "calls of 100 queries": (lambda stream: stream.predictions(tasks, 100), 1),
        "5-way 5-shot tasks": (Stream.tasks, CONNECTIONS if kind == "Text" else 2),
    }
    for name, (requests, connections) in cases.items():
        if kind != "Text" and "100" in name:
            continue
        rounds = [
            [
                checked(send(server.port, requests(stream), connections, seconds))
                for server, stream in zip(servers, streams, strict=True)
            ]
            for _ in range(ROUNDS)
        ]
        sides = list(zip(*rounds, strict=True))
        rates = [median(traffic.rate for traffic in side) for side in sides]
        tails = [median(traffic.milliseconds(0.99) for traffic in side) for side in sides]
        yield [
            f"{kind}: {name}",
            *(f"{rate:.3g}" if rate < 100 else round(rate) for rate in rates),
            f"{rates[1] / rates[0]:.2f}",
            *map(round, tails),
        ]


def deep_rows(space: Workspace, api: Api, seconds: float) -> Iterator[list[object]]:
    """Predictions are for 8 tasks, on 16 connections."""
    for kind, names in (("text", ["banking77", "clinc150"]), ("image", ["caltech101", "trashnet"])):
        streams, rates = [Stream(space, names) for _ in range(2)], [[], []]
        for stream, name in zip(streams, (kind, f"{kind}-deep"), strict=True):
            stream.prefix = name
            made = checked(send(api.port, itertools.islice(stream.tasks(5, name), 8)))
        for _ in range(ROUNDS):
            for stream, own in zip(streams, rates, strict=True):
                own.append(
                    checked(send(api.port, stream.predictions(8), CONNECTIONS, seconds)).rate
                )
        default, deep = map(median, rates)
        yield [f"`{name}`", made.milliseconds() / 1000, round(deep), f"{default / deep:.2f}"]


def overhead(api: Api) -> float:
    """Median milliseconds from posting to ready, with the model's own work left in."""
    requests = [
        request("POST", "/v1/tasks?wait=60", body(n) | {"initialization": "sinusoid-meta-sgd"})
        for n in range(200)
    ]
    return checked(send(api.port, requests)).milliseconds()


def timed(work: Callable[[], object], times: int = 3) -> float:
    seconds = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return median(seconds)


def system_rows(folder: str) -> Iterator[list[object]]:
    yield [
        "`kshot --help` (s)",
        timed(lambda: subprocess.run([KSHOT, "--help"], capture_output=True)),
    ]
    with Api(folder) as api:
        yield ["Posted to ready, embedded (ms)", overhead(api)]
        yield ["A restart until ready (s)", timed(lambda: (api.stop(), api.start()))]
    with ExitStack() as stack:
        redis, postgresql = (
            stack.enter_context(Redis(folder)),
            stack.enter_context(PostgreSQL(folder)),
        )
        settings = {"redis_url": redis.url, "database_url": postgresql.new_database()}
        stack.enter_context(Worker(folder, **settings))
        yield [
            "Posted to ready, through Celery (ms)",
            overhead(stack.enter_context(Api(folder, **settings))),
        ]


def many_tasks(space: Workspace, folder: str, seconds: float) -> Iterator[list[object]]:
    with Api(folder, preload="text,image") as api:
        stream = Stream(space, ["banking77", "clinc150", "hwu64"])
        checked(send(api.port, itertools.islice(stream.tasks(), 100)))
        copy_tasks(api, 99, "'banking77' || (pk + :copy * 100)")
        for tasks in (10, 10_000):
            requests = stream.predictions(tasks)
            checked(send(api.port, itertools.islice(requests, tasks), CONNECTIONS))
            rate = checked(send(api.port, requests, CONNECTIONS, ROUNDS * seconds)).rate
            yield [f"{tasks:,}", round(rate), megabytes(api.process.pid)]


def main(data: DataFolder, part: list[str] | None = None, seconds: float = 3) -> None:
    """The parts are Text, Image, deep, system and many."""
    space, parts = Workspace(data, WORK), part or ["Text", "Image", "deep", "system", "many"]
    print(hardware())
    for kind in (kind for kind in ("Text", "Image") if kind in parts):
        with TemporaryDirectory() as folder, Rival(folder) as rival, Api(folder) as api:
            header = [
                "Work",
                "Rival (/s)",
                "kshot (/s)",
                "Ratio",
                "Rival's p99 (ms)",
                "kshot's p99",
            ]
            table("Through HTTP", header, side_by_side(space, [rival, api], kind, seconds))
    if "deep" in parts:
        with TemporaryDirectory() as folder, Api(folder) as api:
            header = ["", "5-way 5-shot task (s)", "Predictions (/s)", "Cost beside the default's"]
            table("Deep tasks", header, deep_rows(space, api, seconds))
    if "system" in parts:
        with TemporaryDirectory() as folder:
            table("All but the model", ["", "Median"], system_rows(folder))
    if "many" in parts:
        with TemporaryDirectory() as folder:
            header = ["Text tasks in use", "Predictions (/s)", "Memory (MB)"]
            table("One API process with both encoders", header, many_tasks(space, folder, seconds))


if __name__ == "__main__":
    typer.run(main)
