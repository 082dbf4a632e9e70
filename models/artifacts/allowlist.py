"""The Python modules and encoder folders that a card may name.

A card comes from a file, and a file must never choose code to run. The operator allows a name in
the variable `KSHOT_ALLOWED`, or on a line of `allowed.txt` in the data folder.
"""

import os
from pathlib import Path

from kshot.models.errors import NotAllowedError

_data_dir: Path | None = None


def default_data_dir() -> Path:
    return Path(os.environ.get("KSHOT_DATA_DIR") or Path.home() / ".local" / "share" / "kshot")


def use_data_dir(data_dir: Path | None) -> None:
    global _data_dir
    _data_dir = data_dir


def list_file() -> Path:
    return (_data_dir or default_data_dir()) / "allowed.txt"


def allowed() -> set[str]:
    recorded = list_file().read_text().splitlines() if list_file().exists() else []
    return {name.strip() for name in [*recorded, *os.environ.get("KSHOT_ALLOWED", "").split(",")]}


def record(name: str) -> None:
    """Allow a name that the operator has given, for all processes that share the data folder."""
    if name not in allowed():
        list_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with list_file().open("a") as file:
            file.write(f"{name}\n")


def require(thing: str, *names: str) -> None:
    """Raise unless one of `names` is allowed. `thing` says what the first name is of."""
    if not (allowed() - {""}) & {*names}:
        raise NotAllowedError(
            f"the initialization needs the {thing} {names[0]!r}, which the operator has not "
            "allowed; if you trust it, add that name to KSHOT_ALLOWED"
        )
