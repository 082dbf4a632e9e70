"""The Celery app that `kshot worker` runs. Its spawned children import it again."""

import os
import signal
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import structlog
from billiard.exceptions import WorkerLostError
from celery import signals
from celery.worker.request import Request
from kombu.exceptions import OperationalError
from redis import RedisError

from kshot.models.errors import KshotError
from kshot.runtime import logs
from kshot.runtime.events import RedisSignals
from kshot.runtime.settings import Settings
from kshot.store.database import Database
from kshot.worker.dispatch.broker import ADAPT, TRAIN, create_app, notify
from kshot.worker.dispatch.job_process import JobProcess, requeue

if TYPE_CHECKING:
    from kshot.worker.jobs.adapt import AdaptJob


@cache
def database() -> Database:
    settings = Settings()
    return Database(settings.data_dir, settings.database_url)


@cache
def redis() -> RedisSignals:
    return RedisSignals(str(Settings().redis_url))


@cache
def adapt_job() -> "AdaptJob":
    """The imports are late, so that only the pool's children load PyTorch."""
    from kshot.runtime.registry import ModelRegistry, open_database
    from kshot.worker.jobs.adapt import AdaptJob

    settings = Settings()
    return AdaptJob(ModelRegistry(settings, open_database(settings)), redis().announce)


class SupervisedRequest(Request):  # type: ignore[misc]
    """These methods run in the parent, which outlives a child that crashes or overruns its time."""

    def on_timeout(self, soft: bool, timeout: float) -> None:
        requeue(database(), self.id, crashed=True)
        super().on_timeout(soft, timeout)

    def on_failure(self, exc_info: Any, *args: Any, **kwargs: Any) -> None:
        requeue(database(), self.id, crashed=issubclass(exc_info.type, WorkerLostError))
        super().on_failure(exc_info, *args, **kwargs)


def adapt(job: Any) -> None:
    if adapt_job().run(lease=job.request.id):
        with suppress(RedisError, OperationalError):
            notify(job.app, redis(), ADAPT)


@cache
def trainer() -> JobProcess:
    return JobProcess(Settings(), database(), "train")


def train() -> None:
    trainer().start()


def check_device() -> None:
    from kshot.models.devices import pick_device

    pick_device(Settings().device)


def warm_up(**_: Any) -> None:
    """Prepare a new child. If its device is unusable, stop the worker, which would look healthy."""
    try:
        check_device()
    except KshotError as error:
        structlog.get_logger().error("the worker stops", reason=str(error))
        os.kill(os.getppid(), signal.SIGQUIT)
    # The first job tries again, and a child that raised here would be replaced without end.
    with suppress(Exception):
        adapt_job().registry.preload()


def set_up_logs(**_: Any) -> None:
    logs.configure(Settings().log_level)


app = create_app(Settings())
app.conf.include = [__name__]
app.task(adapt, name=ADAPT, bind=True, Request=SupervisedRequest)
app.task(train, name=TRAIN)
signals.worker_process_init.connect(warm_up)
signals.setup_logging.connect(set_up_logs)
