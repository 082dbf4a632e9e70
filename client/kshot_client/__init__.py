"""The client of kshot's HTTP API. It needs only httpx.

This package is installed as `kshot.client` and, on its own, as `kshot_client`. So its imports are
relative, and it uses nothing else of kshot.
"""

from .clients import AsyncClient, Client
from .errors import (
    AuthenticationError,
    BusyError,
    ClientError,
    ConflictError,
    ForbiddenError,
    GoneError,
    InvalidRequestError,
    JobFailedError,
    NotFoundError,
    PreconditionError,
    TooLargeError,
    UnavailableError,
    UnreachableError,
    WaitTimeoutError,
)
from .results import Evaluation, Example, Initialization, Prediction, Quality, Training, Version
from .task import AsyncTask, Task

__all__ = [
    "AsyncClient",
    "AsyncTask",
    "AuthenticationError",
    "BusyError",
    "Client",
    "ClientError",
    "ConflictError",
    "Evaluation",
    "Example",
    "ForbiddenError",
    "GoneError",
    "Initialization",
    "InvalidRequestError",
    "JobFailedError",
    "NotFoundError",
    "PreconditionError",
    "Prediction",
    "Quality",
    "Task",
    "TooLargeError",
    "Training",
    "UnavailableError",
    "UnreachableError",
    "Version",
    "WaitTimeoutError",
]
