"""These modules get jobs to a worker, in this process or through Celery."""
