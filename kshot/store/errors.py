"""The reasons for which the store refuses a request."""


class StoreError(Exception):
    """The store refused a request. The message is meant for the user."""


class NotFoundError(StoreError):
    """The tenant has no such task, training, initialization or key."""


class ConflictError(StoreError):
    """The request is not possible in the present state."""


class GoneError(StoreError):
    """The version was pruned, erased, or replaced before it was adapted."""


class PreconditionError(StoreError):
    """The task has been edited since the client read it."""


class KeyReusedError(StoreError):
    """An idempotency key came again with another request."""


class BusyError(StoreError):
    """The tenant has too much work waiting. Trying again later may work."""


class TooLargeError(StoreError):
    """A model is larger than the database can return."""
