"""Setting up a process to compute: its thread count, its OpenMP threads and its allocator."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL

LIBRARIES = CDLL(None) if sys.platform == "linux" else None
OMP_PAUSE_SOFT = 1
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MMAP_BYTES, TRIM_BYTES = 2**23, 2**25
USUAL_SWITCH_SECONDS, SHORT_SWITCH_SECONDS = sys.getswitchinterval(), 0.0002

_busy_threads = 0
_busy_lock = threading.Lock()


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


def release_freed_memory() -> None:
    """Return what glibc keeps of freed blocks. Each thread's arena would stay at its own peak."""
    if trim := getattr(LIBRARIES, "malloc_trim", None):
        trim(TRIM_BYTES)


@contextmanager
def sharing_the_gil() -> Iterator[None]:
    """Make Python switch threads often while this block does long work.

    PyTorch gives up the GIL in every operation. Beside a busy thread, each of a prediction's
    hundreds of operations would wait 5 ms to get it back. Always switching often costs throughput.
    """

    def count(change: int) -> None:
        global _busy_threads
        with _busy_lock:
            _busy_threads += change
            sys.setswitchinterval(SHORT_SWITCH_SECONDS if _busy_threads else USUAL_SWITCH_SECONDS)

    count(1)
    try:
        yield
    finally:
        count(-1)
