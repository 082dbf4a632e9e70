"""Encoding a whole data set."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.reading.dataset import Dataset
from kshot.models.data.sampling.samplers import EncodedDataset
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.preprocess_only import PreprocessOnly
from kshot.models.episodes import joined
from kshot.models.errors import InputError
from kshot.models.progress import Progress, silent
from kshot.models.task_types import task_type_for

CHUNK = 1024


def encode_inputs(
    encoder: Encoder,
    dataset: Dataset,
    device: torch.device,
    cache: Path | None = None,
    progress: Progress = silent,
) -> Tensor:
    """Return the encoded rows [n, ...]. With a `cache` folder, they are kept for later runs."""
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
) -> EncodedDataset:
    examples = dataset.examples()
    card, device, answer = initialization.card, initialization.device, examples[0].answer
    if dataset.kind != card.kind:
        raise InputError(f"it holds {dataset.kind}, and {card.kind} is needed", dataset.name)
    if answer not in card.answers:
        takes = card.answers[0]
        raise InputError(f"it has {answer}s, and {card.name} takes {takes}s", dataset.name)
    task_type = task_type_for(answer).fit(examples, card)
    encoder = initialization.encoder.fit(dataset.inputs)
    x = encode_inputs(encoder, dataset, device, cache, progress)
    groups = np.unique(dataset.groups, return_inverse=True)[1] if dataset.groups else None
    if not (labels := task_type.classes):
        return EncodedDataset(task_type, x, task_type.encode(examples)[:, 0], groups=groups)
    names = None
    if texts := encoder.label_texts(labels, {}):
        names = encoder.encode([encoder.prepare(text or "-") for text in texts], device)
        names[[not text for text in texts]] = 0
    numbers = {label: number for number, label in enumerate(labels)}
    y = torch.tensor([numbers[label] for label in dataset.labels])
    return EncodedDataset(task_type, x, y, names=names, groups=groups)
