"""Two habits of Linux's C libraries that slow a serving process down."""

import sys
from ctypes import CDLL

LIBRARIES = CDLL(None) if sys.platform == "linux" else None
SOFT_PAUSE = 1
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3


def release_omp_threads() -> None:
    """End the OpenMP threads that the calling thread has, until it next needs them.

    Each thread that computes gets its own. Once there are more of them than cores, even idle
    ones, GNU's runtime sleeps between operations, and a short text takes twice as long.
    """
    if pause := getattr(LIBRARIES, "omp_pause_resource_all", None):
        pause(SOFT_PAUSE)


def keep_freed_memory() -> None:
    """Or else each layer's results are given back to the system, and faulted in again."""
    if set_option := getattr(LIBRARIES, "mallopt", None):
        set_option(MMAP_THRESHOLD, 2**23)
        set_option(TRIM_THRESHOLD, 2**25)
