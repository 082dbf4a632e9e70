"""`kshot serve` and `kshot worker`."""

import os
import sys
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

from kshot.cli import options
from kshot.models.errors import KshotError


def check_platform() -> None:
    if sys.platform == "win32":
        raise KshotError("the service and its workers don't run on Windows; use WSL 2 or Docker")


def serve(
    host: Annotated[str, typer.Option(help="Off loopback, every call needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    data_dir: options.DataDir = None,
) -> None:
    """Serve the API. It adapts tasks itself unless KSHOT_REDIS_URL is set."""
    check_platform()
    from kshot.cli.storage import explained, read_settings
    from kshot.runtime import logs
    from kshot.service.server import Server
    from kshot.worker.dispatch.dispatchers import CeleryDispatcher, EmbeddedDispatcher

    settings = read_settings(data_dir)
    logs.configure(settings.log_level)
    with explained():
        server = Server(
            settings, CeleryDispatcher if settings.redis_url else EmbeddedDispatcher, host, port
        )
    server.run()


def worker(
    concurrency: Annotated[int, typer.Option(min=1, help="Child processes; one for a GPU.")] = 1,
    only: Annotated[
        Literal["adapt", "train"] | None, typer.Option(help="Take one kind of job.")
    ] = None,
    metrics_port: Annotated[int | None, typer.Option(help="Serve Prometheus metrics here.")] = None,
    metrics_host: Annotated[str, typer.Option(help="The address for them.")] = "127.0.0.1",
    data_dir: options.DataDir = None,
) -> None:
    """Run a Celery worker that does the jobs announced through KSHOT_REDIS_URL."""
    check_platform()
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from kshot.cli.storage import read_settings
    from kshot.runtime.process import share_of_cores

    settings = read_settings(data_dir)
    if not settings.redis_url:
        raise KshotError("a worker needs KSHOT_REDIS_URL; without it, kshot serve does the work")
    # The children are new processes, which get their settings from the environment.
    os.environ["KSHOT_DATA_DIR"] = str(settings.data_dir.resolve())
    if concurrency > 1 and not settings.threads:
        os.environ["KSHOT_THREADS"] = str(share_of_cores(concurrency))
    with TemporaryDirectory(prefix="kshot-metrics-") as folder:
        # The client reads this on import, and then adds up the children's counts from there.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        from kshot.worker import metrics
        from kshot.worker.dispatch.celery_app import app, check_device

        # These two always work. A child tests any other, so this process never loads PyTorch.
        if settings.device not in ("auto", "cpu"):
            with ProcessPoolExecutor(1, get_context("spawn")) as child:
                child.submit(check_device).result()
        if metrics_port:
            metrics.serve(metrics_host, metrics_port)
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        queues = ",".join(f"kshot.{job}" for job in ([only] if only else ["adapt", "train"]))
        app.worker_main(
            ["--quiet", "worker", f"--concurrency={concurrency}", f"--queues={queues}", *quiet]
        )
