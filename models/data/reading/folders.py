"""Listing the files in a folder, and reading their classes and splits from their paths."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kshot.models.artifacts.names import ID
from kshot.models.modalities import MODALITIES
from kshot.models.modalities.base import Modality

IGNORED_NAMES = {"__MACOSX", "@eaDir"}
SPLIT_WORDS = {
    "train": "train|training",
    "val": "val|valid|validation|dev|eval",
    "test": "test|testing",
}
SPLIT_NAMES = {
    split: re.compile(rf"(.*[ _-])?({words})[ _-]?(set|data|images|split|\d*)", re.IGNORECASE)
    for split, words in SPLIT_WORDS.items()
}
MAX_ID_STEM = 110


class Listing(NamedTuple):
    root: Path
    modality: Modality
    files: list[str]
    """These paths are relative to `root`, and have forward slashes."""


def list_files(path: Path, kind: str | None = None) -> Listing | None:
    """List a folder's files of one kind, or a single image. For a table, return `None`."""

    def suits(modality: Modality, name: str) -> bool:
        return os.path.splitext(name)[1].lower() in modality.suffixes  # noqa: PTH122 (faster)

    if not path.is_dir():
        found = [m for m in MODALITIES.values() if m.binary and suits(m, path.name)]
        return Listing(path.parent, found[0], [path.name]) if found else None
    files = list(walk(path, "", frozenset()))
    # Images often have text files beside them, so binary files come first.
    modalities = sorted(MODALITIES.values(), key=lambda m: (m.name != kind, not m.binary))
    modality = next((m for m in modalities if any(suits(m, f) for f in files)), modalities[0])
    return Listing(path, modality, [file for file in files if suits(modality, file)])


def walk(folder: Path, prefix: str, parents: frozenset[Path]) -> Iterator[str]:
    """Yield the files in order of their names. Links are followed, unless they form a cycle."""
    if (real := folder.resolve()) in parents:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in IGNORED_NAMES:
            continue
        if entry.is_dir():
            yield from walk(Path(entry), f"{prefix}{entry.name}/", parents | {real})
        elif entry.is_file() or entry.is_symlink():  # A broken link is reported when it is read.
            yield prefix + entry.name


def split_of(name: str) -> str | None:
    """Return `train`, `val` or `test` for any usual spelling of one, such as `Training_set`."""
    return next((split for split, form in SPLIT_NAMES.items() if form.fullmatch(name)), None)


def classes_of(
    files: list[str], depth: int | None
) -> tuple[list[str], list[str | None], list[str]]:
    """Return the files' splits, if they have any, their classes, and notes for the user.

    The first `depth` folders name a class, and the folders inside them belong to it.
    """
    folders = without_wrappers([file.split("/")[:-1] for file in files])
    tops = {parts[0]: split_of(parts[0]) for parts in folders if parts}
    splits: list[str] = []
    # A lone folder named `train` may be a class, as it is beside `car`.
    if tops and all(tops.values()) and any(len(parts) > 1 for parts in folders):
        splits = [str(tops[parts[0]]) if parts else "train" for parts in folders]
        for split in set(splits):
            own = [index for index, each in enumerate(splits) if each == split]
            inner = [folders[index][1:] for index in own]
            if len({tuple(parts[:1]) for parts in inner}) == 1 and split_of("".join(inner[0][:1])):
                inner = [parts[1:] for parts in inner]  # Archives give `train/train/cats`.
            for index, parts in zip(own, inner, strict=True):
                folders[index] = parts
    depth = depth or min(filter(None, map(len, folders)), default=1)
    labels = [unicodedata.normalize("NFC", "/".join(parts[:depth])) or None for parts in folders]
    notes = [
        f"folders such as {'/'.join(parts[: depth + 1])} count as part of their class"
        for parts in folders
        if len(parts) > depth
    ]
    return splits, labels, notes[:1]


def without_wrappers(folders: list[list[str]]) -> list[list[str]]:
    """Drop the folders that hold everything else, such as the one that an archive unpacks to."""
    while len({tuple(parts[:1]) for parts in folders}) == 1 and min(map(len, folders)) > 1:
        if split_of(folders[0][0]):
            break
        folders = [parts[1:] for parts in folders]
    return folders


def file_id(file: str) -> str:
    """Return a path as an example's ID, so that `cats/1.jpg` becomes `cats:1.jpg`.

    If characters have to be replaced, a hash of the path keeps the ID distinct.
    """
    if re.fullmatch(ID, id := file.replace("/", ":")):
        return id
    digest = hashlib.sha256(file.encode(errors="replace")).hexdigest()[:8]
    stem = re.sub(r"^[^\w]|[^\w.:@+=~-]", "_", id[-MAX_ID_STEM:], flags=re.ASCII)
    return f"{stem}~{digest}"
