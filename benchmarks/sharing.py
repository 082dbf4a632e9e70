"""How long another tenant's small tasks take while a large job runs, and the cost of the queue."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import typer

from benchmarks.report import hardware, table
from harness.samples import TICKETS, characters, texts, wave
from harness.servers import KSHOT, Api, PostgreSQL, Redis, Worker, eventually
from kshot.store import keys
from kshot.store.database import Database

WORDS = " ".join(text for group in TICKETS.values() for text in group).split()
CLIENTS = 8


def sentence(words: int) -> str:
    return " ".join(random.choices(WORDS, k=words))


def large_tasks() -> Iterator[tuple[str, dict[str, object]]]:
    rows = np.random.default_rng(0).normal(size=(10_000, 20)).round(3).tolist()
    yield "10,000 rows", {"support": [{"features": row, "target": row[0]} for row in rows]}
    support = [{"text": sentence(200), "label": n % 5} for n in range(3000)]
    yield "3,000 long texts", {"support": support}
    yield "100 images, deep", {"support": characters([20] * 5), "initialization": "image-deep"}


def small_task(number: int) -> dict[str, object]:
    if number % 2:
        return {"support": wave(number)[0], "initialization": "sinusoid-maml"}
    return {"support": [each | {"text": sentence(10)} for each in texts()]}


def deploy(stack: ExitStack, distributed: bool, program: str) -> Api:
    folder, settings = stack.enter_context(TemporaryDirectory()), {}
    if distributed:
        redis, postgresql = (stack.enter_context(kind(folder)) for kind in (Redis, PostgreSQL))
        settings = {"redis_url": redis.url, "database_url": postgresql.new_database()}
        stack.enter_context(Worker(folder, program, **settings))
    return stack.enter_context(Api(folder, program=program, **settings))


def seconds_until_ready(api: Api, body: dict[str, object], **options: object) -> float:
    started = time.perf_counter()
    reply = api.http.post("/v1/tasks?wait=300", json=body, **options)
    assert reply.status_code == 201, reply.text
    return time.perf_counter() - started


def beside_large_tasks(api: Api, seconds: float) -> Iterator[list[object]]:
    """Post small tasks, four a second, until the large one is ready or `seconds` have passed."""
    database = Database(Path(api.settings["data_dir"]), api.settings.get("database_url"))
    with database.write() as connection:
        first, second = (f"Bearer {keys.create(connection, name)}" for name in ("large", "small"))
    time.sleep(keys.STALE_SECONDS)
    api.http.headers["Authorization"], other = first, {"Authorization": second}
    seconds_until_ready(api, small_task(0))
    for name, body in large_tasks():
        task, waits = api.http.post("/v1/tasks", json=body).raise_for_status().json(), []
        eventually(lambda task=task: api.settled(task, 0)["status"] != "queued")
        end = time.monotonic() + seconds
        while time.monotonic() < end and api.settled(task, 0.25)["status"] in ("queued", "running"):
            waits.append(seconds_until_ready(api, small_task(len(waits)), headers=other))
        yield [name, len(waits), median(waits), max(waits)]
        api.http.delete(f"/v1/tasks/{task['id']}")


def speed(api: Api, count: int) -> list[object]:
    """Return the median milliseconds from posting to ready, and the tasks a second."""
    bodies = [small_task(2 * number + 1) for number in range(count)]
    latency = median(seconds_until_ready(api, body) for body in bodies[: count // 4])
    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda body: seconds_until_ready(api, body), bodies))
    return [1000 * latency, count / (time.perf_counter() - started)]


def main(celery: bool = False, seconds: float = 30, count: int = 600, rival: str = "") -> None:
    """With `rival`, which is another release's `kshot` command, compare the speed with it."""
    title = f"{'Celery with one child' if celery else 'Embedded'}; {hardware()}"
    with ExitStack() as stack:
        api = deploy(stack, celery, KSHOT)
        if rival:
            apis = [("this", api), ("rival", deploy(stack, celery, rival))] * 2
            rows = ([name, *speed(each, count)] for name, each in apis)
            table(title, ["Release", "Posted to ready (ms)", "Tasks a second"], rows)
        else:
            header = ["Large task", "Small tasks", "Median (s)", "Longest (s)"]
            table(title, header, beside_large_tasks(api, seconds))


if __name__ == "__main__":
    typer.run(main)
