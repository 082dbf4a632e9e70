"""The image sets: samples of the public ones, and generated ones for training and for colour."""

import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer
from PIL import Image, ImageOps

Rows = Iterator[tuple[bytes, str]]
SAMPLES = {
    "eurosat": (10, 30), "trashnet": (6, 40), "cifar_fs": (20, 20), "dtd10": (10, 30),
    "solar_cells": (4, 40), "blood_cells": (4, 40), "mnist": (10, 30),
    "caltech101": (25, 12), "omniglot": (20, 10),
}  # fmt: skip
"""Each sample has this many classes, and at most this many images of each."""
CROPPED_CLASSES, CROPS_PER_CLASS = slice(25, 55), 14
CROP_SIDE = 48
TINTED_CLASSES, TINTS = slice(55, 75), ("indianred", "seagreen", "steelblue", "goldenrod")
TRAINING = ("caltech101", "caltech101-crops", "omniglot")


def as_png(image: Image.Image) -> bytes:
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def sample(path: Path, classes: slice, per_class: int) -> Rows:
    """Yield the first images of some sorted classes. Of CIFAR-FS, it takes test classes."""
    rows, counts = pq.read_table(path).to_pylist(), Counter[str]()
    rows = [row for row in rows if path.stem != "cifar_fs" or row["split"] == "test"]
    labels = sorted({row["label"] for row in rows})[classes]
    for row in rows:
        counts[row["label"]] += 1
        if row["label"] in labels and counts[row["label"]] <= per_class:
            yield row["image"], row["label"]


def crops(caltech101: Path) -> Rows:
    """Yield small, blurred parts of photographs, which make hard tasks whose names half fit."""
    rng = np.random.default_rng(0)
    for content, label in sample(caltech101, CROPPED_CLASSES, CROPS_PER_CLASS):
        image, share = Image.open(io.BytesIO(content)).convert("RGB"), rng.uniform(0.2, 0.4)
        left, top = rng.uniform(0.15, 0.85 - share, 2) * image.size
        box = left, top, left + share * image.width, top + share * image.height
        yield as_png(image.resize((CROP_SIDE, CROP_SIDE), box=box)), label


def tints(caltech101: Path) -> Rows:
    """Yield photographs of many subjects, each in the tint that is its class."""
    for number, (content, _) in enumerate(sample(caltech101, TINTED_CLASSES, 5)):
        label, grey = TINTS[number % len(TINTS)], Image.open(io.BytesIO(content)).convert("L")
        yield as_png(ImageOps.colorize(grey, "black", "white", label)), label


def write(name: str, data: Path, folder: Path) -> Path:
    """Write a sample or a generated set into the folder, unless it is there already."""
    path, caltech101 = folder / f"{name}.parquet", data / "caltech101.parquet"
    if not path.exists():
        generated = {"caltech101-crops": crops(caltech101), "tints": tints(caltech101)}
        classes, per_class = SAMPLES.get(name, (0, 0))
        rows = generated.get(name) or sample(data / path.name, slice(classes), per_class)
        images, labels = zip(*rows, strict=True)
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"image": images, "label": labels}), path)
    return path


def main(data: Path, folder: Path) -> None:
    """Write the sets that `image` and `image-large` are trained on."""
    for name in TRAINING:
        print(write(name, data, folder))


if __name__ == "__main__":
    typer.run(main)
