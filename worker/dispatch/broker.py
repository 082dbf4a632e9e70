"""Celery's settings and messages. A message only says that tasks wait; the store says which."""

import ssl

from celery import Celery

from kshot.runtime.events import RedisSignals
from kshot.runtime.settings import Settings

ADAPT = "kshot.adapt"
TRAIN = "kshot.train"
"""Each of these names a Celery task and its queue."""


def create_app(settings: Settings) -> Celery:
    celery = Celery("kshot", broker=settings.redis_url, set_as_current=False)
    celery.conf.update(
        task_default_queue=ADAPT,
        task_ignore_result=True,
        task_time_limit=settings.job_seconds,
        # The sweep makes up for lost messages, so Celery needn't, and publishing mustn't hang.
        task_publish_retry=False,
        broker_transport_options={
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            "max_retries": 1,
            # Acknowledge in memory. An acknowledgement that Redis missed would stall the worker.
            "ack_emulation": False,
        },
        broker_connection_max_retries=None,
        # Together, these keep a busy worker from holding a message that an idle one could take.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        # CUDA doesn't survive a fork, and a child takes long to import PyTorch.
        worker_pool_start_method="spawn",
        worker_proc_alive_timeout=600,
    )
    if str(settings.redis_url).lower().startswith("rediss:"):
        # Celery accepts any certificate by default. The URL's `ssl_*` options replace this.
        celery.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    return celery


def notify(celery: Celery, redis: RedisSignals, job: str) -> None:
    """Send a message unless one is waiting. One is enough, as a worker sends one after a batch."""
    if not redis.redis.llen(job):
        celery.send_task(job, queue=job)
