"""Predicting in this process, with the same inputs and results as the client has."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

from kshot.client import Prediction
from kshot.client.inputs import UNUSABLE, as_input, each_input, file_content, is_file
from kshot.models.devices import pick_device
from kshot.models.encoders import pretrained
from kshot.models.errors import InputError
from kshot.models.examples import Input, Json
from kshot.models.inference.adapted_model import AdaptedModel, outputs_of
from kshot.models.modalities.base import Modality
from kshot.models.task_types.base import UNKNOWN_THRESHOLD

BATCH_COST = 256
"""A batch ends at this cost, where encoding one sentence takes 1, or at this many inputs."""


def load(path: str | os.PathLike[str], device: str = "auto") -> "LocalModel":
    """Open an exported task. A pretrained encoder is downloaded once, as the service does."""
    return from_export(Path(path).read_bytes(), device)


def from_export(content: bytes, device: str = "auto") -> "LocalModel":
    return LocalModel(AdaptedModel.from_export(content, set_up(device)))


def set_up(device: str) -> torch.device:
    if folder := os.environ.get("KSHOT_ENCODER_DIR"):
        pretrained.use_folder(Path(folder))
    return pick_device(device)


def read_item(modality: Modality, item: Json) -> Input:
    """Check an item's input as the service does, and return it."""
    if modality.name not in item:
        other = next(name for name in item if name != "id")
        raise InputError(f"the task takes {modality.name}, not {other}")
    value = item[modality.name]
    try:
        return modality.from_json(file_content(value) if is_file(value) else value)
    except InputError as error:
        raise error.within(modality.name) from None


class LocalModel:
    """A task's model, which answers without a service."""

    def __init__(self, model: AdaptedModel) -> None:
        self.model = model
        self.kind = model.initialization.card.kind
        self.labels = list(model.task_type.classes) or None
        layout = getattr(model.encoder, "layout", None)
        self.columns = list(layout.names) if layout and layout.takes_objects else None
        self.column_types: dict[str, str] = model.encoder.report(None).get("column_types", {})

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, such as joblib makes of a fitted estimator, leaves the encoder's weights out."""
        return from_export, (self.model.export(),)

    def export(self, path: str | os.PathLike[str]) -> Path:
        Path(path).write_bytes(self.model.export())
        return Path(path)

    def predict(self, inputs: Any, **options: Any) -> list[Prediction]:
        """Return a prediction for each input. The `options` are those of `predict_iter`."""
        return list(self.predict_iter(inputs, **options))

    def predict_iter(
        self,
        inputs: Any,
        *,
        errors: Literal["raise", "return"] = "raise",
        top_k: int | None = None,
        unknown_threshold: float = UNKNOWN_THRESHOLD,
        explain: int = 0,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each input, and hold only one batch in memory.

        With `errors="return"`, an input that can't be used gets a prediction with an `error`.
        """
        answer = partial(self._answer, top_k=top_k, threshold=unknown_threshold, explain=explain)
        encoder, cost = self.model.encoder, 0.0
        batch: list[Prediction] = []
        prepared: list[Any] = []
        for number, value in enumerate(each_input(inputs)):
            try:
                item = as_input(value, self.kind, self.columns)
                input = read_item(self.model.initialization.modality, item)
                prepared.append(encoder.prepare(input))
            except (InputError, *UNUSABLE) as cause:
                error = cause if isinstance(cause, InputError) else InputError(str(cause))
                if errors == "raise":
                    raise error.within(f"inputs[{number}]") from None
                batch.append(Prediction(error=str(error)))
            else:
                batch.append(Prediction(id=item["id"]) if "id" in item else Prediction())
                cost += encoder.cost(encoder.size(input))
            if max(cost, len(batch)) >= BATCH_COST:
                yield from answer(batch, prepared)
                batch, prepared, cost = [], [], 0
        yield from answer(batch, prepared)

    def _answer(
        self,
        batch: list[Prediction],
        prepared: list[Any],
        top_k: int | None,
        threshold: float,
        explain: int,
    ) -> list[Prediction]:
        """Fill in those of the batch's predictions that have no error."""
        if not prepared:
            return batch
        model = self.model
        x = model.encoder.encode(prepared, model.initialization.device)
        answers = model.answer(outputs_of([model], x, [len(x)])[0], top_k, threshold)
        neighbors = model.neighbors(x, explain) if explain else None
        for index, prediction in enumerate(each for each in batch if "error" not in each):
            prediction |= answers[index] | ({"neighbors": neighbors[index]} if neighbors else {})
        return batch
