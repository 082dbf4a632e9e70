"""A task's model: what answers its queries, and the file that it is stored and exported as."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from kshot.models.artifacts.card import Json, pack, unpack
from kshot.models.artifacts.initialization import CPU, Initialization, card_of
from kshot.models.encoders import build_encoder
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.columns import Scale
from kshot.models.episodes import Params, upcast
from kshot.models.errors import FormatError, InputError
from kshot.models.examples import Input, Label, each, kind_of
from kshot.models.learners.base import Output

UNKNOWN_THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class AdaptedModel:
    initialization: Initialization
    phi: Params
    encoder: Encoder
    labels: Sequence[Label]
    """In the order of the logits. Empty for a task with targets."""
    scale: Scale

    @classmethod
    def from_bytes(cls, content: bytes, initialization: Initialization) -> "AdaptedModel":
        return cls._from_parts(*unpack(content), initialization)

    @classmethod
    def from_export(cls, content: bytes, device: torch.device = CPU) -> "AdaptedModel":
        tensors, document = unpack(content)
        if "task" not in document:
            raise FormatError("the file is an initialization, not an exported task")
        parts: dict[str, Params] = {"theta": {}, "phi": {}}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor.to(device)
        initialization = Initialization(card_of(document), parts["theta"], device)
        return cls._from_parts(parts["phi"], document, initialization)

    @classmethod
    def _from_parts(
        cls, phi: Params, document: Json, initialization: Initialization
    ) -> "AdaptedModel":
        task = document["task"]
        phi = {name: weight.to(initialization.device) for name, weight in phi.items()}
        encoder = build_encoder(task["encoder"]) if task["encoder"] else initialization.encoder
        return cls(initialization, phi, encoder, task["labels"], Scale(**task["scale"]))

    def _task(self) -> Json:
        own = None if self.encoder is self.initialization.encoder else self.encoder.spec
        return {"encoder": own, "labels": list(self.labels), "scale": asdict(self.scale)}

    def to_bytes(self) -> bytes:
        """The task's own part, which needs its initialization."""
        return pack(self.phi, {"task": self._task()})

    def export(self) -> bytes:
        """All that predicting needs, but for a pretrained encoder's weights."""
        parts = {"theta": self.initialization.theta, "phi": self.phi}
        tensors = {
            f"{part}/{name}": w for part, group in parts.items() for name, w in group.items()
        }
        return pack(tensors, {"task": self._task(), "card": self.initialization.card.to_json()})

    def prepare(self, inputs: Sequence[Input], first: int = 0) -> list[Any]:
        """`first` is the first input's place among the caller's, for messages."""

        def prepare_one(value: Input) -> Any:
            if kind_of(value) != self.encoder.kind:
                raise InputError(f"the task takes {self.encoder.kind}, not {kind_of(value)}")
            return self.encoder.prepare(value)

        return each(prepare_one, inputs, "inputs", first)

    def predict(self, inputs: Sequence[Input], top_k: int | None = None) -> list[Json]:
        x = self.encoder.encode(self.prepare(inputs), self.initialization.device)
        return self.answer(outputs_of([self], x, [len(x)])[0], top_k)

    def answer(
        self, output: Output, top_k: int | None = None, threshold: float = UNKNOWN_THRESHOLD
    ) -> list[Json]:
        nothing = [None] * len(output.values)
        if not self.labels:
            values = output.values[:, 0].double() * self.scale.spread + self.scale.mean
            spreads = None if output.stddev is None else output.stddev.double() * self.scale.spread
            rows = zip(
                values.tolist(), nothing if spreads is None else spreads.tolist(), strict=True
            )
            return [{"value": value, "stddev": stddev} for value, stddev in rows]
        probabilities = output.values[:, : len(self.labels)].softmax(1)
        ranked, order = (
            part[:, :top_k].tolist() for part in probabilities.sort(descending=True, stable=True)
        )
        novelties = nothing if output.novelty is None else output.novelty.tolist()
        return [
            {
                "label": self.labels[classes[0]],
                "confidence": shares[0],
                "unknown": novelty is not None and novelty > threshold,
                "novelty": novelty,
                "scores": [
                    {"label": self.labels[index], "probability": share}
                    for index, share in zip(classes, shares, strict=True)
                ],
            }
            for shares, classes, novelty in zip(ranked, order, novelties, strict=True)
        ]


@torch.inference_mode()
def outputs_of(models: Sequence[AdaptedModel], x: Tensor, sizes: list[int]) -> list[Output]:
    """For models of one encoder, each of which has that many of the encoded queries."""
    queries = torch.split(upcast(x).to(models[0].initialization.device), sizes)
    outputs: dict[int, Output] = {}
    for initialization in dict.fromkeys(model.initialization for model in models):
        own = [
            index for index, model in enumerate(models) if model.initialization is initialization
        ]
        phis, xs = [models[index].phi for index in own], [queries[index] for index in own]
        outputs.update(
            zip(
                own,
                initialization.learner.predict_each(initialization.theta, phis, xs),
                strict=True,
            )
        )
    return [outputs[index] for index in range(len(models))]
