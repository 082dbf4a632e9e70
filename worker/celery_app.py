"""The Celery app. A message holds a task's key and nothing else; the store has the rest."""

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from billiard.exceptions import WorkerLostError
from celery import Celery, signals
from celery.worker.request import Request
from sqlalchemy.exc import SQLAlchemyError

from store import queue
from store.database import Database
from store.settings import Settings
from store.signals import RedisSignals

if TYPE_CHECKING:
    from worker.adapt import Adapter

ADAPT = "kshot.adapt"


def create_app(settings: Settings) -> Celery:
    celery = Celery("kshot", broker=settings.redis_url, include=[__name__], set_as_current=False)
    celery.conf.update(
        task_default_queue="kshot",
        task_ignore_result=True,
        task_time_limit=settings.job_seconds,
        # The sweep sends lost messages again, so Celery needn't, and publishing mustn't hang.
        task_publish_retry=False,
        broker_transport_options={
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            "max_retries": 1,
        },
        broker_connection_max_retries=None,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        # CUDA doesn't survive a fork, and a child takes long to import PyTorch.
        worker_pool_start_method="spawn",
        worker_proc_alive_timeout=600,
    )
    return celery


app = create_app(Settings())


@cache
def database() -> Database:
    return Database(Settings())


@cache
def adapter() -> "Adapter":
    """Imported late, so that only the pool's children load PyTorch."""
    from worker.adapt import Adapter
    from worker.catalog import Catalog, open_database

    settings = Settings()
    catalog = Catalog(settings, open_database(settings))
    return Adapter(catalog, RedisSignals(str(settings.redis_url)).announce)


class Supervised(Request):  # type: ignore[misc]
    """Runs in the parent, which outlives a child that crashes or overruns its time."""

    def on_timeout(self, soft: bool, timeout: float) -> None:
        super().on_timeout(soft, timeout)
        self.release(crashed=True)

    def on_failure(self, exc_info: Any, *args: Any, **kwargs: Any) -> None:
        super().on_failure(exc_info, *args, **kwargs)
        self.release(crashed=issubclass(exc_info.type, WorkerLostError))

    def release(self, crashed: bool) -> None:
        # With the database down, the lease lapses instead.
        with suppress(SQLAlchemyError), database().write() as connection:
            queue.release(connection, self.id, crashed)


def adapt(job: Any, pk: int) -> None:
    adapter().run(pk, lease=job.request.id)


def warm_up(**_: Any) -> None:
    adapter().catalog.preload()


app.task(adapt, name=ADAPT, bind=True, Request=Supervised)
signals.worker_process_init.connect(warm_up)
