"""Why the store refuses a request."""


class StoreError(Exception):
    """Its message is meant for the user."""


class NotFoundError(StoreError):
    """No such thing, for this tenant."""


class ConflictError(StoreError):
    """Not possible in the thing's present state."""


class GoneError(StoreError):
    """The version was pruned, or replaced before it was adapted."""


class KeyReusedError(StoreError):
    """An idempotency key came again with another request."""


class BusyError(StoreError):
    """The tenant has too much work waiting. Trying again later may work."""
