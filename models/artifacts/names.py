"""The form of initializations' names."""

import re

from kshot.models.errors import InputError

ID = r"^[A-Za-z0-9_][A-Za-z0-9._:@+=~-]{0,127}$"
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise InputError("use up to 64 letters, digits, dots, dashes and underscores", "name")
