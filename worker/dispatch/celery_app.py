"""The Celery app that `kshot worker` runs. Its spawned children import it again."""

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from billiard.exceptions import WorkerLostError
from celery import signals
from celery.worker.request import Request
from kombu.exceptions import OperationalError
from redis import RedisError
from sqlalchemy.exc import SQLAlchemyError

from kshot.runtime import logs
from kshot.runtime.events import RedisSignals
from kshot.runtime.settings import Settings
from kshot.store import queue
from kshot.store.database import Database
from kshot.worker import metrics
from kshot.worker.dispatch.broker import ADAPT, TRAIN, create_app, notify
from kshot.worker.dispatch.trainer import Trainer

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
def adapter() -> "AdaptJob":
    """Imported late, so that only the pool's children load PyTorch."""
    from kshot.runtime.registry import ModelRegistry, open_database
    from kshot.worker.jobs.adapt import AdaptJob

    settings = Settings()
    return AdaptJob(ModelRegistry(settings, open_database(settings)), redis().announce)


class Supervised(Request):  # type: ignore[misc]
    """Runs in the parent, which outlives a child that crashes or overruns its time."""

    def on_timeout(self, soft: bool, timeout: float) -> None:
        self.release(crashed=True)
        super().on_timeout(soft, timeout)

    def on_failure(self, exc_info: Any, *args: Any, **kwargs: Any) -> None:
        self.release(crashed=issubclass(exc_info.type, WorkerLostError))
        super().on_failure(exc_info, *args, **kwargs)

    def release(self, crashed: bool) -> None:
        # With the database down, the lease lapses instead.
        with suppress(SQLAlchemyError), database().write() as connection:
            metrics.TAKEN_BACK.inc(len(queue.release(connection, self.id, crashed)))


def adapt(job: Any) -> None:
    if adapter().run(lease=job.request.id):
        with suppress(RedisError, OperationalError):
            notify(job.app, redis(), ADAPT)


@cache
def trainer() -> Trainer:
    return Trainer(Settings())


def train() -> None:
    trainer().start()


def warm_up(**_: Any) -> None:
    # The first job tries again, and a child that raised here would be replaced without end.
    with suppress(Exception):
        adapter().registry.preload()


def set_up_logs(**_: Any) -> None:
    logs.configure(Settings().log_level)


app = create_app(Settings())
app.conf.include = [__name__]
app.task(adapt, name=ADAPT, bind=True, Request=Supervised)
app.task(train, name=TRAIN)
signals.worker_process_init.connect(warm_up)
signals.setup_logging.connect(set_up_logs)
