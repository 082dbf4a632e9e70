"""`kshot serve` and `kshot worker`."""

import os
from typing import Annotated

import typer

from models.errors import KshotError
from service.cli import options

DRAIN_SECONDS = 10


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    data_dir: options.DataDir = None,
) -> None:
    """Serve the API. It adapts tasks itself unless KSHOT_REDIS_URL is set."""
    import uvicorn

    from service.app import create_app
    from service.cli.storage import explained, read_settings

    with explained():
        app = create_app(read_settings(data_dir), host)
    uvicorn.run(
        app, host=host, port=port, access_log=False, timeout_graceful_shutdown=DRAIN_SECONDS
    )


def worker(
    concurrency: Annotated[int, typer.Option(min=1, help="Child processes; one for a GPU.")] = 1,
    data_dir: options.DataDir = None,
) -> None:
    """Run a Celery worker that adapts the tasks sent through KSHOT_REDIS_URL."""
    from service.cli.storage import read_settings

    settings = read_settings(data_dir)
    if not settings.redis_url:
        raise KshotError("a worker needs KSHOT_REDIS_URL; without it, kshot serve does the work")
    # The children are new processes, which get their settings from the environment.
    os.environ["KSHOT_DATA_DIR"] = str(settings.data_dir.resolve())
    if concurrency > 1 and not settings.threads:
        os.environ["KSHOT_THREADS"] = str(max(1, (os.cpu_count() or 1) // concurrency))
    from worker.celery_app import app

    # Celery puts the current folder on the import path, where a user's models.py would win.
    app.loader.import_from_cwd = app.loader.import_module
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["worker", f"--concurrency={concurrency}", "--loglevel=WARNING", *quiet])
