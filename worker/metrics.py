"""What the process that adapts tasks tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Histogram, start_http_server
from prometheus_client.multiprocess import MultiProcessCollector

from kshot.runtime.buckets import SECONDS, SIZES

QUEUE_WAIT = Histogram("kshot_queue_wait_seconds", "From queued to claimed", buckets=SECONDS)
ADAPTATION = Histogram("kshot_adaptation_seconds", "Adapting one batch", buckets=SECONDS)
BATCH_SIZE = Histogram("kshot_adaptation_batch_size", "Tasks in one batch", buckets=SIZES)
SETTLED = Counter("kshot_adaptations", "Adaptations that ended, by how", ["status"])
TAKEN_BACK = Counter("kshot_tasks_taken_back", "Tasks whose worker died or overran its time")


def serve(host: str, port: int) -> None:
    """A Celery worker's and its children's, added up."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    start_http_server(port, host, registry)
