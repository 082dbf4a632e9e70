"""Tasks under load while processes are killed. The tests run it briefly, a benchmark at length."""

import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import httpx
import numpy as np

from harness.samples import wave
from harness.servers import Api, PostgreSQL, Redis, Worker

CLIENTS = 4


@dataclass
class Outcome:
    kills: dict = field(default_factory=dict)
    longest_pause: float = 0
    """From a killed process's restart until a new task is ready, in seconds."""
    longest_wait: float = 0
    """From the last task's acceptance or the last restart until all are ready."""
    accepted: int = 0
    ready: int = 0
    stored: int = 0
    drift: float = 0
    statuses: set = field(default_factory=set)


def body(number):
    return {"initialization": "sinusoid-maml", "support": wave(number)[0]}


def insist(apis, statuses, method, path, **options):
    """As a careful client would: try again, anywhere, until there is an answer."""
    while True:
        with suppress(httpx.TransportError):
            reply = random.choice(apis).http.request(method, path, **options)
            statuses.add(reply.status_code)
            if reply.status_code not in (429, 503):
                return reply
        time.sleep(0.1)


def values(api, task, number):
    return [p["value"] for p in api.predict(task, wave(number)[1][:5])]


def restart(process):
    process.kill()
    time.sleep(0.5)
    process.start()


def kill_children(worker):
    for pid in worker.pool():
        os.kill(pid, signal.SIGKILL)


def deploy(stack, folder, distributed):
    """The API processes, and each way to do harm."""
    if not distributed:
        api = stack.enter_context(Api(folder, threads=1))
        return [api], {"service": lambda: restart(api)}
    redis, postgresql = stack.enter_context(Redis(folder)), stack.enter_context(PostgreSQL(folder))
    settings = {"redis_url": redis.url, "database_url": postgresql.new_database(), "threads": 1}
    apis, workers = ([kind(folder, **settings) for _ in range(2)] for kind in (Api, Worker))
    for process in apis + workers:  # All at once, so that they race to migrate.
        stack.push(process.launch())
    for process in apis:
        process.ready()
    return apis, {
        "worker": lambda: restart(random.choice(workers)),
        "child": lambda: kill_children(random.choice(workers)),
        "api": lambda: restart(random.choice(apis)),
        "redis": lambda: restart(redis),
        "postgresql": lambda: restart(postgresql),
    }


def run(folder, count, rounds, distributed):
    """Each round kills every kind of process once. The tasks are spread over all of the kills."""
    random.seed(0)
    outcome, allowed = Outcome(), threading.Semaphore(0)
    with ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as clients:
        apis, faults = deploy(stack, folder, distributed)
        stack.callback(allowed.release, count)

        def call(method, path, **options):
            return insist(apis, outcome.statuses, method, path, **options).json()

        def post(number):
            allowed.acquire()
            return call(
                "POST", "/v1/tasks", json=body(number), headers={"Idempotency-Key": str(number)}
            )

        def probe():
            task = call("PUT", "/v1/tasks/probe", json=body(random.randrange(2**30)))
            while task["status"] in ("queued", "running"):
                task = call("GET", "/v1/tasks/probe?wait=1")

        probe()
        posts = [clients.submit(post, number) for number in range(count)]
        order = [name for _ in range(rounds) for name in random.sample(sorted(faults), len(faults))]
        share = count // len(order)
        for step, name in enumerate(order):
            allowed.release(share)
            posts[step * share + random.randrange(share // 4, share // 2)].result()
            faults[name]()
            restarted = time.monotonic()
            probe()
            outcome.longest_pause = max(outcome.longest_pause, time.monotonic() - restarted)
            outcome.kills[name] = outcome.kills.get(name, 0) + 1
        allowed.release(count)
        tasks = [post.result() for post in posts]
        insist(apis, outcome.statuses, "DELETE", "/v1/tasks/probe")
        started, listed = time.monotonic(), every_task(apis[0])
        for task in listed:
            if task["status"] != "ready":
                task["status"] = apis[0].settled(task)["status"]
        outcome.longest_wait = time.monotonic() - started
        outcome.accepted, outcome.stored = len({task["id"] for task in tasks}), len(listed)
        outcome.ready = sum(task["status"] == "ready" for task in listed)
        answers = [values(random.choice(apis), task, n) for n, task in enumerate(tasks)]
    outcome.drift = float(np.abs(np.subtract(answers, quiet_answers(count))).max())
    return outcome


def every_task(api):
    tasks, cursor = [], ""
    while cursor is not None:
        page = api.http.get(
            "/v1/tasks", params={"limit": 1000} | ({"cursor": cursor} if cursor else {})
        ).json()
        tasks, cursor = tasks + page["items"], page["next_cursor"]
    return tasks


def quiet_answers(count):
    """Each task adapted alone, with no service."""
    from kshot.models.artifacts.initialization import Initialization, shipped
    from kshot.models.examples import Example
    from kshot.models.inference.adaptation import Task, adapt

    start = Initialization.from_bytes(shipped()["sinusoid-maml"].read_bytes())
    answers = []
    for support, queries, _ in map(wave, range(count)):
        examples = [Example(e["features"], target=e["target"]) for e in support]
        ((model, _),) = adapt(start, [Task(examples)])
        answers.append([p["value"] for p in model.predict([q["features"] for q in queries[:5]])])
    return answers
