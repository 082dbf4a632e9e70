"""Setting up a command that computes, from the same variables that the service reads.

The service's settings need pydantic, which a machine that only trains may not have.
"""

import os
from pathlib import Path

import torch

from kshot.models.artifacts import allowlist
from kshot.models.devices import pick_device
from kshot.models.encoders import pretrained
from kshot.models.errors import KshotError
from kshot.runtime.process import limit_threads


def set_up(device: str, data_dir: Path | None) -> torch.device:
    """Apply the settings of this process, and return its device."""
    threads, encoder_dir = (os.environ.get(f"KSHOT_{name}") for name in ("THREADS", "ENCODER_DIR"))
    if threads and not (threads.isdecimal() and int(threads)):
        raise KshotError("KSHOT_THREADS: must be a positive whole number")
    limit_threads(int(threads) if threads else None)
    pretrained.use_folder(Path(encoder_dir) if encoder_dir else None)
    allowlist.use_data_dir(data_dir)
    return pick_device(device)
