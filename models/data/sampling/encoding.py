"""A whole data set through an encoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.reading.dataset import Dataset
from kshot.models.data.sampling.samplers import EncodedDataset
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.columns import Columns, Scale
from kshot.models.encoders.preprocess_only import PreprocessOnly
from kshot.models.encoders.rows import RowEncoder
from kshot.models.encoders.text import label_words
from kshot.models.episodes import joined
from kshot.models.errors import InputError
from kshot.models.examples import Input, Label, Row, sorted_labels
from kshot.models.progress import Progress, silent

CHUNK = 1024


def fitted(encoder: Encoder, inputs: Sequence[Input]) -> Encoder:
    """The encoder for these inputs. Only rows without fixed columns need one of their own."""
    if isinstance(encoder, RowEncoder) and encoder.columns is None:
        rows: list[Row] = [row for row in inputs if isinstance(row, list | dict)]
        return RowEncoder(Columns.fit(rows))
    return encoder


def name_texts(labels: Sequence[Label], descriptions: Mapping[str, str]) -> list[str]:
    """What each label says of its class, or an empty text."""
    return [descriptions.get(str(label), "").strip() or label_words(label) for label in labels]


def encode_inputs(
    encoder: Encoder,
    dataset: Dataset,
    device: torch.device,
    cache: Path | None = None,
    progress: Progress = silent,
) -> Tensor:
    """With a `cache` folder, a data set is encoded once for all runs."""
    if dataset.kind != encoder.kind:
        raise InputError(f"it holds {dataset.kind}, and {encoder.kind} is needed", dataset.name)
    name = f"{encoder.key}-{dataset.digest}.safetensors"
    path = cache / name if cache and not isinstance(encoder, PreprocessOnly) else None
    if path and path.exists():
        return safetensors.torch.load_file(path)["x"]
    chunks = []
    for start in range(0, len(dataset.inputs), CHUNK):
        prepared = []
        for row, value in enumerate(dataset.inputs[start : start + CHUNK], start):
            try:
                prepared.append(encoder.prepare(value))
            except InputError as error:
                raise InputError(str(error), f"{dataset.name}, {dataset.places[row]}") from None
        chunks.append(encoder.encode(prepared, device))
        progress(f"Encoding {dataset.name}", start + len(prepared), len(dataset.inputs))
    x = joined(chunks).contiguous()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file({"x": x}, path)
    return x


def encode_dataset(
    initialization: Initialization,
    dataset: Dataset,
    cache: Path | None = None,
    progress: Progress = silent,
) -> tuple[EncodedDataset, Scale]:
    """The rows as tensors, and the scale that their targets were divided by."""
    dataset.require_answers()
    card, device = initialization.card, initialization.device
    if (answer := "label" if dataset.labels else "target") not in card.answers:
        raise InputError(
            f"it has {answer}s, and {card.name} takes {card.answers[0]}s", dataset.name
        )
    encoder = fitted(initialization.encoder, dataset.inputs)
    x = encode_inputs(encoder, dataset, device, cache, progress)
    groups = np.unique(dataset.groups, return_inverse=True)[1] if dataset.groups else None
    if dataset.targets:
        scale = Scale(**card.target_scale) if card.target_scale else Scale.fit(dataset.targets)
        return EncodedDataset(
            x, torch.tensor([*map(scale.apply, dataset.targets)]), groups=groups
        ), scale
    labels = sorted_labels(dataset.labels)
    numbers = {label: number for number, label in enumerate(labels)}
    names = None
    if card.kind == "text":
        texts = name_texts(labels, {})
        names = encoder.encode([text or "-" for text in texts], device)
        names[[not text for text in texts]] = 0
    y = torch.tensor([numbers[label] for label in dataset.labels])
    return EncodedDataset(x, y, names=names, groups=groups), Scale()
