"""The Prometheus metrics of the process that adapts tasks."""

from prometheus_client import CollectorRegistry, Counter, Histogram, start_http_server
from prometheus_client.multiprocess import MultiProcessCollector

from kshot.runtime.buckets import SECONDS, SIZES

QUEUE_WAIT = Histogram("kshot_queue_wait_seconds", "From queued to claimed", buckets=SECONDS)
ADAPTATION = Histogram("kshot_adaptation_seconds", "Adapting one batch", buckets=SECONDS)
BATCH_SIZE = Histogram("kshot_adaptation_batch_size", "Tasks in one batch", buckets=SIZES)
FINISHED = Counter("kshot_adaptations", "Adaptations that ended, by how", ["status"])
REQUEUED = Counter("kshot_tasks_taken_back", "Jobs whose worker died or overran its time")


def serve(host: str, port: int) -> None:
    """Serve the sum of a Celery worker's metrics and its children's."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    start_http_server(port, host, registry)
