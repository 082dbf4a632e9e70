"""From support sets as users give them to adapted models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.artifacts.card import Json
from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.sampling.encoding import fitted, name_texts
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.columns import Columns, Scale, check_number
from kshot.models.encoders.rows import RowEncoder
from kshot.models.episodes import Params, Support, pad, upcast
from kshot.models.errors import InputError
from kshot.models.examples import Example, Input, Label, digest_of, each, kind_of, sorted_labels
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.progress import Progress, silent
from kshot.models.task_types.quality import class_quality, target_quality

REPORTED = ("responsibilities", "strength")


@dataclass(frozen=True)
class Task:
    examples: Sequence[Example]
    descriptions: Mapping[str, str] = field(default_factory=dict)
    embeddings: dict[str, Tensor] = field(default_factory=dict)
    """By the input's digest. Adapting encodes only those it lacks, and drops unused ones."""


def check_examples(
    initialization: Initialization, examples: Sequence[Example], like: Example
) -> None:
    """Raise the `InputError` that adapting would, had these examples joined `like`."""
    card, encoder = initialization.card, initialization.encoder
    free_columns = isinstance(encoder, RowEncoder) and encoder.columns is None

    def check(example: Example) -> None:
        if kind_of(example.input) != card.kind:
            raise InputError(f"{card.name} takes {card.kind}, not {kind_of(example.input)}")
        if example.answer not in card.answers:
            raise InputError(f"{card.name} takes examples with a {card.answers[0]}")
        if example.answer != like.answer:
            raise InputError(f"the task's other examples have a {like.answer}, so this needs one")
        if example.target is not None:
            check_number(example.target, "target")
        if not free_columns:
            encoder.check(example.input)
        elif isinstance(example.input, list | dict) and layout:
            layout.encode(example.input)

    layout = Columns.like(like.input) if isinstance(like.input, list | dict) else None
    each(check, examples, "support")


@dataclass(frozen=True)
class PreparedTask:
    """A task in the one form that neither the order of examples nor repeats can change."""

    task: Task
    examples: list[Example]
    labels: list[Label]
    encoder: Encoder
    scale: Scale
    names: list[str]

    @classmethod
    def of(cls, initialization: Initialization, task: Task) -> "PreparedTask":
        unique = {(e.digest, str(e.label), e.target): e for e in reversed(task.examples)}
        examples = [unique[key] for key in sorted(unique)]
        labels = sorted_labels(e.label for e in examples if e.label is not None)
        scale = Scale(**initialization.card.target_scale or {})
        if not labels and not initialization.card.target_scale:
            scale = Scale.fit([e.target for e in examples if e.target is not None])
        encoder = fitted(initialization.encoder, [example.input for example in examples])
        names = name_texts(labels, task.descriptions) if initialization.card.kind == "text" else []
        return cls(task, examples, labels, encoder, scale, names)

    def missing(self) -> dict[str, Input]:
        """The inputs that have no embedding yet. Embeddings that have no input are dropped."""
        inputs = {example.digest: example.input for example in self.examples}
        inputs |= {digest_of(name): name for name in self.names if name}
        for key in self.task.embeddings.keys() - inputs.keys():
            del self.task.embeddings[key]
        return {key: value for key, value in inputs.items() if key not in self.task.embeddings}

    def support(self, initialization: Initialization) -> Support:
        embeddings = self.task.embeddings
        x = upcast(pad([embeddings[example.digest] for example in self.examples]))
        if not self.labels:
            targets = [[self.scale.apply(example.target or 0.0)] for example in self.examples]
            return Support.of(x, torch.tensor(targets))
        numbers = {label: number for number, label in enumerate(self.labels)}
        classes = [numbers[e.label] for e in self.examples if e.label is not None]
        y = F.one_hot(torch.tensor(classes), len(self.labels)).float()
        names = [upcast(embeddings[digest_of(name)]) if name else 0 * x[0] for name in self.names]
        return Support.of(x, y, initialization.classes(self.labels), pad(names) if names else None)

    def quality(self, phi: Params, support: Support) -> Json | None:
        """Takes the held-out answers out of `phi`, where the learner gives them."""
        if "held_out" not in phi:
            return None
        held_out, ids = phi.pop("held_out").cpu(), [example.id for example in self.examples]
        if self.labels:
            logits = held_out * phi["temperature"].cpu()
            return class_quality(logits, support.y.cpu(), self.labels, ids)
        targets = torch.tensor([example.target for example in self.examples], dtype=torch.float64)
        values = held_out[:, 0].double() * self.scale.spread + self.scale.mean
        return target_quality(values, targets, ids)


def encode_missing(prepared_tasks: Sequence[PreparedTask], device: torch.device) -> None:
    """Lessons with the same encoder share its batches."""
    groups: dict[str, list[PreparedTask]] = {}
    for prepared_task in prepared_tasks:
        groups.setdefault(prepared_task.encoder.key, []).append(prepared_task)
    for group in groups.values():
        encoder, wanted = group[0].encoder, [prepared_task.missing() for prepared_task in group]
        inputs = {key: value for missing in wanted for key, value in missing.items()}
        if inputs:
            x = encoder.encode([encoder.prepare(value) for value in inputs.values()], device)
            rows = dict(zip(inputs, x, strict=True))
            for prepared_task, missing in zip(group, wanted, strict=True):
                prepared_task.task.embeddings.update({key: rows[key] for key in missing})


@torch.no_grad()
def adapt(
    initialization: Initialization, tasks: Sequence[Task], progress: Progress = silent
) -> list[tuple[AdaptedModel, Json]]:
    """Each task's model and a report on it. One bad task raises for the whole batch."""
    prepared_tasks = [PreparedTask.of(initialization, task) for task in tasks]
    encode_missing(prepared_tasks, initialization.device)
    supports = [
        prepared_task.support(initialization).to(initialization.device)
        for prepared_task in prepared_tasks
    ]
    results = []
    adapted = initialization.learner.reporting(progress).adapt_batch(initialization.theta, supports)
    for prepared_task, support, phi in zip(prepared_tasks, supports, adapted, strict=True):
        if not torch.stack([weight.sum() for weight in phi.values()]).isfinite().all():
            raise InputError(
                f"adaptation diverged: the examples are too unlike {initialization.card.name}'s"
            )
        report: Json = {"quality": prepared_task.quality(phi, support)}
        report |= {name: phi[name].tolist() for name in REPORTED if name in phi}
        model = AdaptedModel(
            initialization,
            initialization.learner.compact(phi),
            prepared_task.encoder,
            prepared_task.labels,
            prepared_task.scale,
        )
        results.append((model, report))
    return results
