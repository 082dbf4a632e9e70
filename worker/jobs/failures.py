"""Turning a job's exception into its stored error, unless the fault is the device's."""

import os
import signal

import structlog
import torch

from kshot.models.devices import pick_device
from kshot.models.errors import KshotError
from kshot.store.errors import StoreError

log = structlog.get_logger()


class DeviceLostError(Exception):
    """The device has stopped working, which is no fault of the job that met it."""


def reason_for(error: Exception, work: str, device: torch.device) -> str:
    """Return the message for the user.

    After some errors a GPU is unusable until the process ends, and every later job would fail. So
    this tests the device, and if that fails, stops the process and raises `DeviceLostError`.
    """
    if isinstance(error, KshotError | StoreError):
        return str(error)
    log.error(f"{work} raised", exc_info=error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return f"{work} ran out of memory"
    try:
        pick_device(str(device))
    except KshotError as failure:
        log.error("the process stops", reason=str(failure))
        os.kill(os.getpid(), signal.SIGTERM)
        raise DeviceLostError from error
    return f"{work} failed with {type(error).__name__}; the worker's log has the details"
