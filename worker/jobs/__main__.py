"""The process that `JobProcess` starts: `python -m kshot.worker.jobs QUEUE LEASE`."""

import faulthandler
import os
import signal
import sys
import threading

import structlog
from sqlalchemy.exc import SQLAlchemyError

from kshot.runtime import logs
from kshot.runtime.settings import Settings
from kshot.store.database import Database

TRAINING_NICENESS = 10


def end_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however it dies."""
    os.read(0, 1)
    os._exit(0)


def run_jobs(settings: Settings, queue_name: str, lease: str) -> None:
    """PyTorch is imported here, so that the process ends with its parent during that too."""
    from kshot.runtime.registry import ModelRegistry
    from kshot.worker.jobs.adapt import AdaptJob
    from kshot.worker.jobs.train import run_trainings

    registry = ModelRegistry(settings, Database(settings.data_dir, settings.database_url))
    if queue_name == "train":
        return run_trainings(registry, lease)
    job, nowhere = AdaptJob(registry, lambda topic: None), os.open(os.devnull, os.O_WRONLY)
    while True:
        faulthandler.dump_traceback_later(settings.job_seconds, exit=True, file=nowhere)
        if not job.run(lease, "isolated"):
            return None


def main(queue_name: str, lease: str) -> None:
    threading.Thread(target=end_with_parent, daemon=True).start()
    # A signal to the whole process group is meant for the parent, and must not look like a crash.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if queue_name == "train":
        os.nice(TRAINING_NICENESS)
    settings = Settings()
    logs.configure(settings.log_level)
    try:
        run_jobs(settings, queue_name, lease)
    except SQLAlchemyError as error:  # This is no crash. The lease expires, and the job resumes.
        structlog.get_logger().warning("the database is unavailable", exc_info=error)


if __name__ == "__main__":
    main(*sys.argv[1:])
