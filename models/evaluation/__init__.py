"""Scoring an initialization on tasks that it has not seen."""
