"""Word that a task has changed. Signals only make things prompt: losing one loses nothing."""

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
        """One subscription for the whole process, renewed until `stop`."""
        while not stop.is_set():
            try:
                with self.redis.pubsub(ignore_subscribe_messages=True) as subscription:
                    subscription.subscribe(CHANNEL)
                    while not stop.is_set():
                        if message := subscription.get_message(timeout=0.5):
                            listener(message["data"].decode())
            except redis.RedisError:
                stop.wait(1)
