"""Jobs: adapting batches of tasks, recovering lost work, and the Celery app."""
