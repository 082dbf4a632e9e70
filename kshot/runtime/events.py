"""Events say that a task has changed. A lost one only delays a reply, because waiters poll."""

import threading
from collections.abc import Callable

import redis
import structlog

CHANNEL = "kshot:tasks"
Listener = Callable[[str], None]

log = structlog.get_logger()


def topic(tenant: str, id: str) -> str:
    return f"{tenant}/{id}"


class RedisSignals:
    """This publishes and receives events. Over `rediss://`, redis-py verifies the certificate."""

    def __init__(self, url: str) -> None:
        self.redis = redis.Redis.from_url(
            url, socket_timeout=2, socket_connect_timeout=2, retry=None
        )

    def announce(self, topic: str) -> None:
        try:
            self.redis.publish(CHANNEL, topic)
        except redis.RedisError as error:
            log.warning("a signal was not sent", error=type(error).__name__)

    def listen(self, listener: Listener, stop: threading.Event) -> None:
        """Pass each event to `listener` until `stop` is set, and reconnect whenever needed."""
        while not stop.is_set():
            try:
                with self.redis.pubsub(ignore_subscribe_messages=True) as subscription:
                    subscription.subscribe(CHANNEL)
                    while not stop.is_set():
                        if message := subscription.get_message(timeout=0.5):
                            listener(message["data"].decode())
            except redis.RedisError:
                stop.wait(1)
