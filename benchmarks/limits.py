"""Requests at the corners of the limits, under a memory cap, while another tenant is measured.

python -m benchmarks.limits [CORNER]...
"""

import itertools
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import httpx
import numpy as np
import typer

from benchmarks.corners import CORNERS, Tenant
from benchmarks.report import hardware, table
from benchmarks.traffic import megabytes
from harness.samples import texts
from harness.servers import Api

CAP_MEGABYTES = 4 * 10**9 // 2**20
WATCHDOG_SECONDS = 0.02
HEADER = [
    "Corner",
    "Outcome",
    "Peak MiB",
    "Prediction p99, ms",
    "Slowest small task, s",
    "Slowest /healthz, ms",
    "Errors",
]


def observe(url, key, pipe):
    """Act as the second tenant, in a process of its own, and report whenever the pipe asks."""
    seconds, numbers = defaultdict(list), itertools.count()
    busy = {name: threading.Lock() for name in ("predict", "adapt", "health")}

    def adapt(http):
        support = [e | {"text": f"{e['text']} {next(numbers)}"} for e in texts()]
        return http.post("/v1/tasks?wait=60", json={"support": support}).status_code == 201

    def predict(http):
        body = {"inputs": [{"text": "where is my parcel?"}]}
        return http.post("/v1/tasks/observed/predictions", json=body).is_success

    def repeat(name, call, pause):
        headers = {"Authorization": f"Bearer {key}"}
        with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
            while True:
                with busy[name]:
                    started, kind = time.perf_counter(), "errors"
                    with suppress(httpx.TransportError):
                        kind = name if call(http) else kind
                    seconds[kind].append(time.perf_counter() - started)
                time.sleep(pause)

    def health(http):
        return http.get("/healthz").is_success

    for arguments in ("predict", predict, 0.05), ("adapt", adapt, 1), ("health", health, 0.02):
        threading.Thread(target=repeat, args=arguments, daemon=True).start()
    while pipe.recv():
        with busy["adapt"], busy["predict"], busy["health"]:  # Calls in flight count too.
            pipe.send(dict(seconds))
            seconds.clear()


class Watchdog(threading.Thread):
    """This kills the service when it and its children have more resident memory than the cap."""

    def __init__(self, api):
        super().__init__(daemon=True)
        self.api, self.peak = api, 0

    def run(self):
        while self.api.process.poll() is None:
            with suppress(OSError, IndexError):
                used = sum(map(megabytes, [self.api.process.pid, *self.api.children()]))
                self.peak = max(self.peak, used)
                if used > CAP_MEGABYTES:
                    os.killpg(self.api.process.pid, signal.SIGKILL)
            time.sleep(WATCHDOG_SECONDS)


def measure(api, names):
    """Take corners from `names` and yield their rows, until the service is killed."""
    observed = Tenant(api, "observed")
    observed.adapt("observed", {"support": texts()})
    processes = multiprocessing.get_context("fork")
    pipe, other_end = processes.Pipe()
    observer = processes.Process(
        target=observe, args=(api.url, observed.key, other_end), daemon=True
    )
    observer.start()
    (watchdog := Watchdog(api)).start()

    def collect():
        pipe.send(True)
        return defaultdict(list, pipe.recv())

    while names:
        tenant = Tenant(api, name := names.popleft())
        steps = CORNERS[name](tenant)
        next(steps)  # The corner prepares its bodies, which is not measured.
        collect()
        watchdog.peak = 0
        try:
            outcome = "; ".join(steps)
        except (OSError, httpx.TransportError):
            yield name, "**the service was killed**", watchdog.peak, *"----"
            api.process.wait()
            break
        time.sleep(0.5)
        seconds = collect()
        yield (
            name,
            outcome,
            watchdog.peak,
            round(1000 * np.quantile(seconds["predict"] or [0], 0.99)),
            f"{max(seconds['adapt']):.2f}" if seconds["adapt"] else "-",
            round(1000 * max(seconds["health"], default=0)),
            len(seconds["errors"]),
        )
        tenant.close()
    observer.kill()


def rows(names):
    while names:
        with (
            tempfile.TemporaryDirectory() as folder,
            Api(Path(folder), preload="text,image", log_level="warning") as api,
        ):
            yield from measure(api, names)


def main(
    corners: Annotated[list[str] | None, typer.Argument(help=", ".join(CORNERS))] = None,
) -> None:
    if unknown := set(corners or ()) - CORNERS.keys():
        raise typer.BadParameter(f"there is no corner {unknown.pop()}")
    title = f"One embedded service with default limits, killed past 4 GB. {hardware()}"
    table(title, HEADER, rows(deque(corners or CORNERS)))


if __name__ == "__main__":
    typer.run(main)
