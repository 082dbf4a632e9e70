"""The learner for table rows: Gaussian processes whose kernels are tuned to each task."""
