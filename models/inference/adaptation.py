"""From support sets as users give them to adapted models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import torch
from torch import Tensor

from kshot.models.artifacts.initialization import Initialization
from kshot.models.encoders.base import Encoder
from kshot.models.episodes import Support, pad, upcast
from kshot.models.errors import InputError
from kshot.models.examples import Example, Input, Json, digest_of, each
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.learners.base import Diagnostics
from kshot.models.learners.state import flatten
from kshot.models.progress import Progress, silent
from kshot.models.task_options import TaskOptions
from kshot.models.task_types import TASK_TYPES, task_type_for
from kshot.models.task_types.base import TaskType

MAX_CHUNK_COST = 2048
"""Inputs are encoded in chunks of this cost, between which progress is reported."""


@dataclass(frozen=True)
class Task:
    examples: Sequence[Example]
    """Some of them may be unlabelled."""
    options: TaskOptions = field(default_factory=TaskOptions)
    embeddings: dict[str, Tensor] = field(default_factory=dict)
    """Embeddings by their input's digest. Adapting adds missing ones, and drops unused ones."""


def check_options(
    initialization: Initialization, options: TaskOptions, inputs: Sequence[Input] = ()
) -> None:
    """Raise the `InputError` that adapting with these options would.

    If the labelled `inputs` are given, it also checks that their cells suit the column types.
    """
    card, encoder = initialization.card, initialization.encoder.with_types(options.column_types)
    if options.type and (answer := TASK_TYPES[options.type].answer) not in card.answers:
        reason = f"{card.name} takes examples with a {card.answers[0]}, not with a {answer}"
        raise InputError(reason, "support[0]" if inputs else "initialization")
    if options.descriptions and not encoder.label_texts(["name"], {}):
        raise InputError(f"{card.name} does not read the names of labels", "descriptions")
    if options.column_types and inputs:
        encoder.fit(inputs)


def input_checker(initialization: Initialization, like: Input) -> Callable[[Input], None]:
    """Return a function that raises `InputError` for an input that can't join `like` in a task."""
    modality = initialization.modality
    each(modality.check_type, [like], "support")
    encoder = initialization.encoder.like(like)

    def check(value: Input) -> None:
        modality.check_type(value)
        encoder.check(value)

    return check


@dataclass(frozen=True)
class PreparedTask:
    """A task in a canonical form, which does not depend on the order of its examples."""

    task: Task
    examples: list[Example]
    """These are the labelled ones."""
    unlabeled: list[Example]
    """Each of these has an input that no other example has."""
    task_type: TaskType
    encoder: Encoder
    names: list[str]
    """What each label says about its class. It is empty if the encoder reads no names."""

    @classmethod
    def of(cls, initialization: Initialization, task: Task) -> "PreparedTask":
        def content(example: Example) -> tuple[str, str, float]:
            return example.digest, str(example.label), example.target or 0

        options, ordered = task.options, sorted(task.examples, key=content)
        examples = [example for example in ordered if example.is_labelled]
        if not initialization.modality.repeats_count:
            examples = [next(repeats) for _, repeats in groupby(examples, content)]
        known = {example.digest for example in examples}
        unlabeled = {e.digest: e for e in ordered if e.digest not in known}
        kind = TASK_TYPES[options.type] if options.type else task_type_for(examples[0].answer)
        task_type = kind.fit(examples, initialization.card, options)
        encoder = initialization.encoder.with_types(options.column_types)
        encoder = encoder.fit([example.input for example in examples])
        names = encoder.label_texts(task_type.classes, options.descriptions)
        return cls(task, examples, list(unlabeled.values()), task_type, encoder, names)

    def missing(self) -> dict[str, Input]:
        """Return the inputs that have no embedding yet, and drop embeddings that have no input."""
        encoded = self.examples + (self.unlabeled if self.encoder.pretrained else [])
        inputs = {example.digest: example.input for example in encoded}
        inputs |= {digest_of(name): name for name in self.names if name}
        for key in self.task.embeddings.keys() - inputs.keys():
            del self.task.embeddings[key]
        return {key: value for key, value in inputs.items() if key not in self.task.embeddings}

    def support(self, initialization: Initialization) -> Support:
        embeddings, labels = self.task.embeddings, self.task_type.classes
        x = upcast(pad([embeddings[example.digest] for example in self.examples]))
        names = [upcast(embeddings[digest_of(name)]) if name else 0 * x[0] for name in self.names]
        return Support.of(
            self.task_type,
            x,
            self.task_type.encode(self.examples),
            initialization.classes(labels) if labels else None,
            pad(names) if names else None,
        )

    def report(self, diagnostics: Diagnostics) -> Json:
        """Return the fields that the task shows once it is ready."""
        found = {k: v.cpu() for k, v in diagnostics._asdict().items() if v is not None}
        loo_outputs = found.pop("loo_outputs", None)
        report = {"quality": None} | self.encoder.report(found.pop("importance", None))
        if loo_outputs is not None:
            quality = self.task_type.quality(loo_outputs, self.examples)
            report["quality"] = quality | (report["quality"] or {})
        return report | {name: value.tolist() for name, value in found.items()}


def encode_missing(
    tasks: Sequence[PreparedTask], device: torch.device, progress: Progress = silent
) -> None:
    """Add the missing embeddings to the tasks. Tasks with the same encoder share its batches."""
    groups: dict[str, list[PreparedTask]] = {}
    for prepared in tasks:
        groups.setdefault(prepared.encoder.key, []).append(prepared)
    for group in groups.values():
        encoder, wanted = group[0].encoder, [prepared.missing() for prepared in group]
        inputs = {key: value for missing in wanted for key, value in missing.items()}
        keys, values, rows = list(inputs), list(inputs.values()), {}
        for part in encoder.chunks([*map(encoder.size, values)], MAX_CHUNK_COST) if keys else ():
            progress("encoding", part.start, len(keys))
            x = encoder.encode([encoder.prepare(value) for value in values[part]], device)
            rows.update(dict(zip(keys[part], x, strict=True)))
        for prepared, missing in zip(group, wanted, strict=True):
            prepared.task.embeddings.update({key: rows[key] for key in missing})


@torch.no_grad()
def adapt(
    initialization: Initialization, tasks: Sequence[Task], progress: Progress = silent
) -> list[tuple[AdaptedModel, Json]]:
    """Return each task's model and a report on it. One bad task raises for the whole batch."""
    learner, device = initialization.learner, initialization.device
    prepared_tasks = [PreparedTask.of(initialization, task) for task in tasks]
    encode_missing(prepared_tasks, device, progress)
    progress("adapting", 0, 1)
    supports = [prepared.support(initialization).to(device) for prepared in prepared_tasks]
    states = learner.reporting(progress).adapt_batch(initialization.theta, supports)
    results = []
    for prepared, phi in zip(prepared_tasks, states, strict=True):
        sums = [tensor.sum() for tensor in flatten(phi).values() if tensor.is_floating_point()]
        if not torch.stack(sums).isfinite().all():
            name = initialization.card.name
            raise InputError(f"adaptation diverged: the examples are too unlike {name}'s")
        model = AdaptedModel(
            initialization, learner.compact(phi), prepared.encoder, prepared.task_type
        )
        results.append((model, prepared.report(learner.diagnostics(phi))))
    return results
