"""How commands reach a service through the client, and how they put its errors to the user."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from kshot.client import AuthenticationError, Client, ClientError, UnreachableError
from kshot.models.errors import KshotError

Places = Mapping[str, Sequence[str]]
"""These are the user's own names for the items of a request's lists, such as `support`."""


@contextmanager
def connect(url: str, places: Places | None = None, **options: Any) -> Iterator[Client]:
    """The key comes from KSHOT_API_KEY, since other users can read options in the process list."""
    try:
        with Client(url, **options) as client:
            yield client
    except AuthenticationError:
        raise KshotError("the service needs a valid key; put one in KSHOT_API_KEY") from None
    except UnreachableError as error:
        raise KshotError(f"{error}; run kshot serve, or give its `url`") from None
    except ClientError as error:
        raise KshotError(with_places(error.detail, places or {})) from None


def with_places(message: str, places: Places) -> str:
    """Rewrite places in a message, so that `support[3].image` becomes `cats/4.jpg, image`."""

    def place(match: re.Match[str]) -> str:
        own, index = places.get(match[1], ()), int(match[2])
        return own[index] + (", " if match[3] else "") if index < len(own) else match[0]

    return re.sub(r"(\w+)\[(\d+)\](\.)?", place, message)
