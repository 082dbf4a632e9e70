"""The bucket boundaries that all Prometheus histograms share."""

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)
SIZES = (1, 2, 4, 8, 16, 32, 64, 256, 1024)
