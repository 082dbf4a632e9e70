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
from kshot.models.errors import FormatError, InputError
from kshot.models.examples import Input, Json, Label, each
from kshot.models.learners.state import flatten, nested, under, unflatten
from kshot.models.task_types import build_task_type
from kshot.models.task_types.base import UNKNOWN_THRESHOLD, Output, TaskType

EXAMPLE_BYTES = 200
"""An example's ID and answer take about this much memory."""


@dataclass(frozen=True, eq=False)
class AdaptedModel:
    initialization: Initialization
    phi: Any
    """The task's state, an instance of its learner's `state_class`."""
    encoder: Encoder
    task_type: TaskType
    examples: Sequence[tuple[str | None, Label | float | None]] | None = None
    """The ID and the answer of each example in `phi`. Format 1 did not store them."""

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
        return cls(
            initialization, phi, encoder, build_task_type(task["type"]), task.get("examples")
        )

    def _task(self) -> Json:
        own = None if self.encoder is self.initialization.encoder else self.encoder.spec
        return {"encoder": own, "type": self.task_type.to_json(), "examples": self.examples}

    @property
    def nbytes(self) -> int:
        tensors = sum(tensor.nbytes for tensor in flatten(self.phi).values())
        return tensors + EXAMPLE_BYTES * len(self.examples or ())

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

    def predict(
        self, inputs: Sequence[Input], top_k: int | None = None, explain: int = 0
    ) -> list[Json]:
        """Answer the inputs. With `explain`, each answer lists that many `neighbors`."""
        x = self.encoder.encode(self.prepare(inputs), self.initialization.device)
        answers = self.answer(outputs_of([self], x, [len(x)])[0], top_k)
        if not explain:
            return answers
        pairs = zip(answers, self.neighbors(x, explain), strict=True)
        return [answer | {"neighbors": neighbors} for answer, neighbors in pairs]

    def check_explains(self) -> None:
        """Raise the `InputError` that `neighbors` would."""
        if not self.initialization.learner.keeps_examples:
            name = self.initialization.card.name
            raise InputError(
                f"{name} keeps no examples in a model, so it can't list any", "explain"
            )
        if self.examples is None:
            raise InputError(
                "this version was stored by kshot 0.1.0, without its examples' IDs; "
                "edit the task to get a version that can explain its answers",
                "explain",
            )

    @torch.inference_mode()
    def neighbors(self, x: Tensor, count: int) -> list[list[Json]]:
        """Return the labelled examples nearest to each encoded query in `x` [q, ...].

        The similarity is 1 for an equal input and about 0 for an unrelated one, and at least -1.
        """
        self.check_explains()
        start, examples = self.initialization, self.examples or ()
        queries, known = start.learner.neighbor_features(
            start.theta, self.phi, upcast(x).to(start.device)
        )
        distances = torch.cdist(queries, known[: len(examples)])
        nearest, rows = distances.topk(min(count, len(examples)), largest=False)
        similarities, answer = (1 - nearest.square() / 2).clamp(min=-1), self.task_type.answer
        return [
            [
                {
                    "example_id": examples[row][0],
                    answer: examples[row][1],
                    "similarity": round(s, 4),
                }
                for row, s in zip(own, values, strict=True)
            ]
            for own, values in zip(rows.tolist(), similarities.tolist(), strict=True)
        ]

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
