"""Writing a run's results so that the same command can go on after any interruption."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from kshot.models.errors import KshotError

BLOCK_BYTES = 2**20


@dataclass
class Checkpoint:
    """This is what a run has written so far."""

    run: str = ""
    """The digest of the task, the data and the options."""
    rows: int = 0
    errors: int = 0
    first_error: str = ""
    version: int | None = None
    fields: list[str] | None = None
    size: int = 0
    checksum: int = 0


def run_digest(settings: object, data: Path, files: Iterable[Path]) -> str:
    """Identify a run. A table counts by its content, and a folder by its files' names and sizes."""
    digest = hashlib.sha256(repr(settings).encode())
    if data.is_file():
        with data.open("rb") as table:
            digest.update(hashlib.file_digest(table, "sha256").digest())
    else:
        for file in files:
            with suppress(OSError):
                digest.update(repr((file.relative_to(data), file.stat().st_size)).encode())
    return digest.hexdigest()


class Output:
    """This writes to a stream, which can't be resumed."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.checkpoint = Checkpoint()

    def write(self, text: str) -> None:
        """Append whole rows, which the checkpoint already counts."""
        content = text.encode(errors="backslashreplace")
        self.file.write(content)
        self.file.flush()
        self.checkpoint.size += len(content)
        self.checkpoint.checksum = zlib.crc32(content, self.checkpoint.checksum)

    def finish(self) -> None:
        """Mark the run as complete."""


class ResumableOutput(Output):
    """This saves the checkpoint beside the file after every write, until the run is complete.

    Whatever the file holds past the checkpoint is cut off on resuming, so no row is there twice.
    """

    def __init__(self, path: Path, run: str, restart: bool) -> None:
        self.saved = path.with_name(f"{path.name}.progress")
        resumes = self.saved.exists() and path.exists() and not restart
        super().__init__(path.open("r+b" if resumes else "a+b"))
        self.checkpoint = Checkpoint(run)
        if resumes:
            with suppress(ValueError, TypeError):  # A power cut can leave the checkpoint empty.
                self.checkpoint = Checkpoint(**json.loads(self.saved.read_text()))
            if self.checkpoint.run != run:
                raise KshotError(
                    f"{path} is an unfinished run with another task, data or options; "
                    "`restart` overwrites it"
                )
            if self.read_checksum() != self.checkpoint.checksum:
                raise KshotError(
                    f"{path} has changed since its run stopped; `restart` overwrites it"
                )
        self.is_cut = False

    def read_checksum(self) -> int:
        checksum, left = 0, self.checkpoint.size
        while block := self.file.read(min(left, BLOCK_BYTES)):
            checksum, left = zlib.crc32(block, checksum), left - len(block)
        return checksum

    def write(self, text: str) -> None:
        if not self.is_cut:  # An earlier result survives a run that fails at once.
            self.file.seek(self.checkpoint.size)
            self.file.truncate()
            self.is_cut = True
        super().write(text)
        temporary = self.saved.with_suffix(".progress-new")
        temporary.write_text(json.dumps(asdict(self.checkpoint)))
        temporary.replace(self.saved)

    def finish(self) -> None:
        self.saved.unlink()
