"""`kshot serve` and `kshot worker`."""

import os
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

from kshot.cli import options
from kshot.models.errors import KshotError


def serve(
    host: Annotated[str, typer.Option(help="Off loopback, every call needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    data_dir: options.DataDir = None,
) -> None:
    """Serve the API. It adapts tasks itself unless KSHOT_REDIS_URL is set."""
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
    from kshot.cli.storage import read_settings

    settings = read_settings(data_dir)
    if not settings.redis_url:
        raise KshotError("a worker needs KSHOT_REDIS_URL; without it, kshot serve does the work")
    # The children are new processes, which get their settings from the environment.
    os.environ["KSHOT_DATA_DIR"] = str(settings.data_dir.resolve())
    if concurrency > 1 and not settings.threads:
        os.environ["KSHOT_THREADS"] = str(max(1, (os.cpu_count() or 1) // concurrency))
    with TemporaryDirectory(prefix="kshot-metrics-") as folder:
        # The client reads this on import, and then adds up the children's counts from there.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        from kshot.worker import metrics
        from kshot.worker.dispatch.celery_app import app

        if metrics_port:
            metrics.serve(metrics_host, metrics_port)
        # Celery puts the current folder on the import path, where a user's models.py would win.
        app.loader.import_from_cwd = app.loader.import_module
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        queues = ",".join(f"kshot.{job}" for job in ([only] if only else ["adapt", "train"]))
        app.worker_main(
            ["--quiet", "worker", f"--concurrency={concurrency}", f"--queues={queues}", *quiet]
        )
