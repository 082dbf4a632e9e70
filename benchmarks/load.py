"""The embedded service when overloaded, over a soak, and with many stored tasks."""

import itertools
import random
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from tempfile import TemporaryDirectory

import typer

from benchmarks.report import hardware, table
from benchmarks.traffic import megabytes, request, send
from harness.faults import body
from harness.samples import characters
from harness.servers import Api

QUERY = {"inputs": [{"features": [1.0]}]}


def overload(api: Api, seconds: float) -> list[object]:
    """Image tasks, offered ten times as fast as the service can finish them."""
    task = {"initialization": "omniglot", "support": characters([5] * 20)}
    capacity = send(
        api.port, itertools.repeat(request("POST", "/v1/tasks?wait=60", task)), 4, 5
    ).rate
    before = megabytes(api.process.pid)
    with ThreadPoolExecutor() as pool:
        health = pool.submit(
            send, api.port, itertools.repeat(request("GET", "/healthz")), 1, seconds, 10
        )
        flood = pool.submit(
            send,
            api.port,
            itertools.repeat(request("POST", "/v1/tasks", task)),
            400,
            seconds,
            10 * capacity,
        )
    statuses = ", ".join(
        f"{n:,} of {status}" for status, n in sorted(flood.result().statuses.items())
    )
    memory = f"{before} → {megabytes(api.process.pid, 'VmHWM')}"
    return [
        capacity,
        statuses,
        memory,
        health.result().milliseconds(),
        health.result().milliseconds(0.99),
    ]


def soak(api: Api, periods: int, seconds: float) -> Iterator[list[object]]:
    def cycles(period: int) -> Iterator[bytes]:
        for number in itertools.count():
            path = f"/v1/tasks/soak-{period}-{number}"
            yield request("PUT", f"{path}?wait=60", body(number))
            yield from [request("POST", f"{path}/predictions", QUERY)] * 3
            yield request("DELETE", path)

    for period in range(periods):
        traffic = send(api.port, cycles(period), 1, seconds)
        yield [round((period + 1) * seconds), len(traffic.latencies), megabytes(api.process.pid)]


def copy_tasks(api: Api, copies: int, id: str = "id || '-' || :copy") -> None:
    """Fill the store with copies of its rows, which is quicker than adapting that many tasks."""
    with (
        closing(sqlite3.connect(api.settings["data_dir"] / "kshot.db", timeout=60)) as database,
        database,
    ):
        (step,) = database.execute("SELECT max(pk) FROM tasks").fetchone()
        for name in ("tasks", "examples", "versions"):
            key = "pk" if name == "tasks" else "task_pk"
            columns = [
                row[1]
                for row in database.execute(f"PRAGMA table_info({name})")
                if row[1] != "pk" or key == "pk"
            ]
            changed = {key: f"{key} + :copy * {step}", "id": id if key == "pk" else "id"}
            values = ", ".join(changed.get(column, column) for column in columns)
            copied = f"SELECT {values} FROM {name} WHERE {key} <= {step}"
            insert = f"INSERT INTO {name} ({', '.join(columns)}) {copied}"
            database.executemany(insert, [{"copy": copy} for copy in range(1, copies + 1)])


def costs(api: Api, ids: list[str]) -> list[float]:
    """Median milliseconds to create, to list, and to give a task's first prediction."""
    kinds = (
        [request("POST", "/v1/tasks?wait=60", body(n)) for n in range(100)],
        [request("GET", "/v1/tasks")] * 100,
        [request("POST", f"/v1/tasks/{id}/predictions", QUERY) for id in ids],
    )
    measured = [send(api.port, requests) for requests in kinds]
    assert all(max(traffic.statuses) < 300 for traffic in measured)
    return [traffic.milliseconds() for traffic in measured]


def scale(api: Api) -> Iterator[list[object]]:
    send(api.port, [request("PUT", f"/v1/tasks/t{n}?wait=60", body(n)) for n in range(100)])
    few = costs(api, [f"t{n}" for n in range(100)])
    copy_tasks(api, 499)
    many = costs(api, [f"t{n}-{random.randrange(1, 500)}" for n in range(100)])
    for name, small, large in zip(
        ("Create, to ready", "List 50", "Predict"), few, many, strict=True
    ):
        yield [name, small, large, large / small]


def main(seconds: float = 20, periods: int = 6) -> None:
    print(hardware())
    with TemporaryDirectory() as folder, Api(folder, max_queued_tasks=100) as api:
        header = [
            "Capacity (tasks/s)",
            "Replies",
            "Memory, before → peak (MB)",
            "`/healthz` median (ms)",
            "p99",
        ]
        table("Ten times overload", header, [overload(api, seconds)])
    with TemporaryDirectory() as folder, Api(folder) as api:
        table("Soak", ["Seconds", "Requests", "Memory (MB)"], soak(api, periods, seconds))
    with TemporaryDirectory() as folder, Api(folder) as api:
        table("Median cost (ms)", ["", "100 tasks", "100,000 tasks", "Ratio"], scale(api))


if __name__ == "__main__":
    typer.run(main)
