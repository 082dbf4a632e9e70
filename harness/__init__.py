"""Real servers and sample data, for the tests and the benchmarks."""
