"""Every error that the library raises on purpose."""


class KshotError(Exception):
    """A failure whose message is meant for the user."""


class InputError(KshotError):
    """An input, example or file that can't be used. The message never quotes an input."""

    def __init__(self, reason: str, place: str = "") -> None:
        super().__init__(f"{place}: {reason}" if place else reason)
        self.reason = reason
        self.place = place

    def within(self, outer: str) -> "InputError":
        """Return the error placed inside `outer`, so that `image` becomes `support[3].image`."""
        joint = "." if self.place and not self.place.startswith("[") else ""
        return InputError(self.reason, outer + joint + self.place)


class FormatError(KshotError):
    """A file that is not an initialization or an exported task of a known format."""


class EncoderUnavailableError(KshotError):
    """An encoder could not be downloaded or loaded. Trying again later may work."""


class NotAllowedError(KshotError):
    """A card names a module or a folder that the operator has not allowed."""
