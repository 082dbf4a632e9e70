"""Measurements of kshot beside its rivals. `docs/benchmarks.md` has the commands and results."""
