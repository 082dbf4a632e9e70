"""Every error that the client raises."""

import re

import httpx

PAST_LIMIT = re.compile(r"\w+: .* more than the limit of ")
"""A 422 like this is about the size of a whole field, and not about one item in it."""


class ClientError(Exception):
    """`detail` names the cause. `status` is the HTTP status, if the service replied."""

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status

    def __str__(self) -> str:
        return self.detail


class UnreachableError(ClientError):
    """No reply came, even after the retries."""


class JobFailedError(ClientError):
    """A task's adaptation or a training failed."""


class WaitTimeoutError(ClientError, TimeoutError):
    """A task or a training did not end within the timeout. It goes on in the service."""


class AuthenticationError(ClientError):
    """401: the key is missing or wrong."""


class ForbiddenError(ClientError):
    """403: the key may not do this."""


class NotFoundError(ClientError):
    """404: the tenant has no such thing."""


class ConflictError(ClientError):
    """409: the task has failed, or an ID or an initialization is in use."""


class GoneError(ClientError):
    """410: the version has been pruned or erased."""


class PreconditionError(ClientError):
    """412: the task has been edited since `if_match` was read."""


class InvalidRequestError(ClientError, ValueError):
    """422: an input or an option can't be used. The detail starts with its place."""


class TooLargeError(InvalidRequestError):
    """413, or a 422 for a list that is past its limit."""


class BusyError(ClientError):
    """429: too much of the tenant's work was waiting, even after the retries."""


class UnavailableError(ClientError):
    """502 to 504: the service or its database was down, even after the retries."""


BY_STATUS: dict[int, type[ClientError]] = {
    401: AuthenticationError,
    403: ForbiddenError,
    404: NotFoundError,
    409: ConflictError,
    410: GoneError,
    412: PreconditionError,
    413: TooLargeError,
    422: InvalidRequestError,
    429: BusyError,
    502: UnavailableError,
    503: UnavailableError,
    504: UnavailableError,
}


def error_of(reply: httpx.Response) -> ClientError:
    """Return the error for a reply, which is a problem document unless a proxy sent it."""
    status = reply.status_code
    detail = f"the reply was {status} {reply.reason_phrase}"
    if "problem+json" in reply.headers.get("content-type", ""):
        detail = reply.json()["detail"]
    if status == httpx.codes.UNPROCESSABLE_ENTITY and PAST_LIMIT.match(detail):
        return TooLargeError(detail, status)
    return BY_STATUS.get(status, ClientError)(detail, status)
