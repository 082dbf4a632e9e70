"""These are the API process's Prometheus metrics. No label names a tenant or a task."""

from prometheus_client import Counter, Gauge, Histogram

from kshot.runtime.buckets import SECONDS, SIZES

REQUESTS = Histogram(
    "kshot_request_seconds", "Answering a request", ["route", "status"], buckets=SECONDS
)
PREDICTION_BATCH = Histogram(
    "kshot_prediction_batch_size", "Queries encoded together", buckets=SIZES
)
CACHE_HITS = Counter("kshot_model_cache_hits", "Requests whose model was in memory")
CACHE_MISSES = Counter("kshot_model_cache_misses", "Requests whose model had to be read")
CACHE_BYTES = Gauge("kshot_model_cache_bytes", "Tasks' models in memory")
QUEUE_DEPTH = Gauge("kshot_queue_depth", "Unfinished tasks in the whole store", ["status"])
