"""Adapting an initialization to a task, and predicting with the result."""
