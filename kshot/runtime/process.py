"""Setting up a process to compute: its thread count, its OpenMP threads and its allocator."""

import sys
from ctypes import CDLL

LIBRARIES = CDLL(None) if sys.platform == "linux" else None
OMP_PAUSE_SOFT = 1
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MMAP_BYTES, TRIM_BYTES = 2**23, 2**25


def share_of_cores(processes: int = 1) -> int:
    """Return the cores for each of so many processes, within a container's CPU quota."""
    from joblib import cpu_count

    return max(1, int(cpu_count()) // processes)


def limit_threads(threads: int | None) -> None:
    """Set PyTorch's thread count. Without `threads`, only lower it to the CPU quota.

    PyTorch counts the machine's cores, and threads beyond a quota only get the process throttled.
    """
    import torch

    if threads or share_of_cores() < torch.get_num_threads():
        torch.set_num_threads(threads or share_of_cores())


def release_omp_threads() -> None:
    """End the OpenMP threads that the calling thread has, until it next needs them.

    Each thread that computes gets its own. Once there are more of them than cores, even idle
    ones, GNU's runtime sleeps between operations, and a short text takes twice as long.
    """
    if pause := getattr(LIBRARIES, "omp_pause_resource_all", None):
        pause(OMP_PAUSE_SOFT)


def keep_freed_memory() -> None:
    """Stop glibc from returning each layer's output to the system, only to fault it in again."""
    if set_option := getattr(LIBRARIES, "mallopt", None):
        set_option(M_MMAP_THRESHOLD, MMAP_BYTES)
        set_option(M_TRIM_THRESHOLD, TRIM_BYTES)
