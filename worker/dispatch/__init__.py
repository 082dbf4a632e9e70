"""How jobs reach a worker, in this process or through Celery."""
