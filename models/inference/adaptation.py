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
from kshot.models.episodes import Params, Support, pad, widened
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


def check_examples(start: Initialization, examples: Sequence[Example], like: Example) -> None:
    """Raise the `InputError` that adapting would, had these examples joined `like`."""
    card, encoder = start.card, start.encoder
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
class Lesson:
    """A task in the one form that neither the order of examples nor repeats can change."""

    task: Task
    examples: list[Example]
    labels: list[Label]
    encoder: Encoder
    scale: Scale
    names: list[str]

    @classmethod
    def of(cls, start: Initialization, task: Task) -> "Lesson":
        unique = {(e.digest, str(e.label), e.target): e for e in reversed(task.examples)}
        examples = [unique[key] for key in sorted(unique)]
        labels = sorted_labels(e.label for e in examples if e.label is not None)
        scale = Scale(**start.card.target_scale or {})
        if not labels and not start.card.target_scale:
            scale = Scale.fit([e.target for e in examples if e.target is not None])
        encoder = fitted(start.encoder, [example.input for example in examples])
        names = name_texts(labels, task.descriptions) if start.card.kind == "text" else []
        return cls(task, examples, labels, encoder, scale, names)

    def missing(self) -> dict[str, Input]:
        """The inputs that have no embedding yet. Embeddings that have no input are dropped."""
        inputs = {example.digest: example.input for example in self.examples}
        inputs |= {digest_of(name): name for name in self.names if name}
        for key in self.task.embeddings.keys() - inputs.keys():
            del self.task.embeddings[key]
        return {key: value for key, value in inputs.items() if key not in self.task.embeddings}

    def support(self, start: Initialization) -> Support:
        embeddings = self.task.embeddings
        x = widened(pad([embeddings[example.digest] for example in self.examples]))
        if not self.labels:
            targets = [[self.scale.apply(example.target or 0.0)] for example in self.examples]
            return Support.of(x, torch.tensor(targets))
        numbers = {label: number for number, label in enumerate(self.labels)}
        classes = [numbers[e.label] for e in self.examples if e.label is not None]
        y = F.one_hot(torch.tensor(classes), len(self.labels)).float()
        names = [widened(embeddings[digest_of(name)]) if name else 0 * x[0] for name in self.names]
        return Support.of(x, y, start.classes(self.labels), pad(names) if names else None)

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


def encode_missing(lessons: Sequence[Lesson], device: torch.device) -> None:
    """Lessons with the same encoder share its batches."""
    groups: dict[str, list[Lesson]] = {}
    for lesson in lessons:
        groups.setdefault(lesson.encoder.key, []).append(lesson)
    for group in groups.values():
        encoder, wanted = group[0].encoder, [lesson.missing() for lesson in group]
        inputs = {key: value for missing in wanted for key, value in missing.items()}
        if inputs:
            x = encoder.encode([encoder.prepare(value) for value in inputs.values()], device)
            rows = dict(zip(inputs, x, strict=True))
            for lesson, missing in zip(group, wanted, strict=True):
                lesson.task.embeddings.update({key: rows[key] for key in missing})


@torch.no_grad()
def adapt(
    start: Initialization, tasks: Sequence[Task], progress: Progress = silent
) -> list[tuple[AdaptedModel, Json]]:
    """Each task's model and a report on it. One bad task raises for the whole batch."""
    lessons = [Lesson.of(start, task) for task in tasks]
    encode_missing(lessons, start.device)
    supports = [lesson.support(start).to(start.device) for lesson in lessons]
    results = []
    adapted = start.learner.reporting(progress).adapt_batch(start.theta, supports)
    for lesson, support, phi in zip(lessons, supports, adapted, strict=True):
        if not torch.stack([weight.sum() for weight in phi.values()]).isfinite().all():
            raise InputError(
                f"adaptation diverged: the examples are too unlike {start.card.name}'s"
            )
        report: Json = {"quality": lesson.quality(phi, support)}
        report |= {name: phi[name].tolist() for name in REPORTED if name in phi}
        model = AdaptedModel(
            start, start.learner.compact(phi), lesson.encoder, lesson.labels, lesson.scale
        )
        results.append((model, report))
    return results
