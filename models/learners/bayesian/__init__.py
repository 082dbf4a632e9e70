"""Learners that keep a posterior over a task's weights or over its cluster."""
