"""A task's model: what answers its queries, and the file that it is stored and exported as."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kshot.models.artifacts import format1
from kshot.models.artifacts.card import pack, unpack
from kshot.models.artifacts.initialization import CPU, Initialization
from kshot.models.encoders import build_encoder
from kshot.models.encoders.base import Encoder
from kshot.models.episodes import Params, to_device, upcast
from kshot.models.errors import FormatError
from kshot.models.examples import Input, Json, each
from kshot.models.learners.state import flatten, nested, under, unflatten
from kshot.models.task_types import build_task_type
from kshot.models.task_types.base import UNKNOWN_THRESHOLD, Output, TaskType


@dataclass(frozen=True, eq=False)
class AdaptedModel:
    initialization: Initialization
    phi: Any
    """The task's state, an instance of its learner's `state_class`."""
    encoder: Encoder
    task_type: TaskType

    @classmethod
    def from_bytes(cls, content: bytes, initialization: Initialization) -> "AdaptedModel":
        return cls._from_parts(*unpack(content), initialization)

    @classmethod
    def from_export(cls, content: bytes, device: torch.device = CPU) -> "AdaptedModel":
        tensors, document = unpack(content)
        if "task" not in document:
            raise FormatError("the file is an initialization, not an exported task")
        initialization = Initialization.from_parts(under("theta", tensors), document, device)
        return cls._from_parts(under("phi", tensors), document, initialization)

    @classmethod
    def _from_parts(
        cls, tensors: Params, document: Json, initialization: Initialization
    ) -> "AdaptedModel":
        task = document["task"]
        if document["format"] == 1:
            tensors = format1.convert_state(initialization.card, task, tensors)
            task = format1.convert_task(task)
        tensors = to_device(tensors, initialization.device)
        phi = unflatten(initialization.learner.state_class, tensors)
        encoder = build_encoder(task["encoder"]) if task["encoder"] else initialization.encoder
        return cls(initialization, phi, encoder, build_task_type(task["type"]))

    def _task(self) -> Json:
        own = None if self.encoder is self.initialization.encoder else self.encoder.spec
        return {"encoder": own, "type": self.task_type.to_json()}

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in flatten(self.phi).values())

    def to_bytes(self) -> bytes:
        """Return the task's own part, which can be read only beside its initialization."""
        return pack(flatten(self.phi), {"task": self._task()})

    def export(self) -> bytes:
        """Return all that predicting needs, except a pretrained encoder's weights."""
        tensors = nested("theta", self.initialization.theta) | nested("phi", flatten(self.phi))
        return pack(tensors, {"task": self._task(), "card": self.initialization.card.to_json()})

    def prepare(self, inputs: Sequence[Input], first: int = 0, place: str = "inputs") -> list[Any]:
        """Decode and check the inputs. Errors count their places in `place` from `first`."""

        def prepare_one(value: Input) -> Any:
            self.initialization.modality.check_type(value)
            return self.encoder.prepare(value)

        return each(prepare_one, inputs, place, first)

    def predict(self, inputs: Sequence[Input], top_k: int | None = None) -> list[Json]:
        x = self.encoder.encode(self.prepare(inputs), self.initialization.device)
        return self.answer(outputs_of([self], x, [len(x)])[0], top_k)

    def answer(
        self, output: Output, top_k: int | None = None, threshold: float = UNKNOWN_THRESHOLD
    ) -> list[Json]:
        return self.task_type.reply(output, top_k, threshold)


@torch.inference_mode()
def outputs_of(models: Sequence[AdaptedModel], x: Tensor, sizes: list[int]) -> list[Output]:
    """Answer the encoded queries `x` [q, ...], of which each model has the next `sizes`."""
    queries = torch.split(upcast(x).to(models[0].initialization.device), sizes)
    outputs: dict[int, Output] = {}
    for shared in dict.fromkeys(model.initialization for model in models):
        own = [index for index, model in enumerate(models) if model.initialization is shared]
        phis, xs = [models[index].phi for index in own], [queries[index] for index in own]
        outputs.update(zip(own, shared.learner.predict_each(shared.theta, phis, xs), strict=True))
    return [outputs[index] for index in range(len(models))]
