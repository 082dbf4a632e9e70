"""From support sets as users give them to adapted models."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any

import torch
from torch import Tensor

from kshot.models.artifacts.initialization import Initialization
from kshot.models.encoders.base import Encoder
from kshot.models.episodes import Support, pad, upcast
from kshot.models.errors import InputError
from kshot.models.examples import Example, Input, Json, Label, digest_of, each
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.inference.suggestions import MAX_CANDIDATES, MAX_SLOW_CANDIDATES, suggest
from kshot.models.inference.task_warnings import alike_warnings, chance_warnings
from kshot.models.learners.base import Diagnostics
from kshot.models.learners.state import flatten
from kshot.models.progress import Progress, silent
from kshot.models.task_options import TaskOptions
from kshot.models.task_types import TASK_TYPES, task_type_for
from kshot.models.task_types.base import TaskType

MAX_CHUNK_COST = 2048
"""Inputs are encoded in chunks of this cost, between which progress is reported."""
MAX_POOL = 4096
"""A task learns from at most this many unlabelled inputs, which bounds its time and memory."""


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
    if options.target_precision and options.type and not TASK_TYPES[options.type].has_classes:
        raise InputError("only a task with labels can have one", "target_precision")
    if options.target_precision and not initialization.learner.cross_validates:
        reason = f"{card.name} gives no held-out answers from which to measure a precision"
        raise InputError(reason, "target_precision")


def check_classes(
    initialization: Initialization, options: TaskOptions, labels: Collection[Label]
) -> None:
    """Refuse a class that can't be learned without an example. These `labels` have one."""
    empty = [label for label in options.classes if label not in labels]
    if not empty:
        return
    texts = initialization.encoder.label_texts(empty, options.descriptions)
    if not texts or not initialization.learner.zero_shot:
        raise InputError(
            f"{initialization.card.name} can't learn a class from its name, so {empty[0]!r} needs "
            "an example; text and image-large can",
            "classes",
        )
    for label, text in zip(empty, texts, strict=True):
        if not text:
            reason = f"{label!r} says nothing of its class, so it needs a description or an example"
            raise InputError(reason, "classes")


def is_readable(encoder: Encoder, example: Example) -> bool:
    try:
        encoder.check(example.input)
    except InputError:
        return False
    return True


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

        options = task.options
        ordered = sorted(task.examples, key=lambda e: (content(e), e.suggested, str(e.id)))
        examples = [example for example in ordered if example.is_labelled]
        if not initialization.modality.repeats_count:
            examples = [next(repeats) for _, repeats in groupby(examples, content)]
        known = {example.digest for example in examples}
        unlabeled = {e.digest: e for e in ordered if e.digest not in known}
        check_classes(initialization, options, {e.label for e in examples if e.label is not None})
        answer = examples[0].answer if examples else "label"
        kind = TASK_TYPES[options.type] if options.type else task_type_for(answer)
        task_type = kind.fit(examples, initialization.card, options)
        encoder = initialization.encoder.with_types(options.column_types)
        encoder = encoder.fit([example.input for example in examples])
        names = encoder.label_texts(task_type.classes, options.descriptions)
        pool = list(unlabeled.values())
        if not encoder.pretrained:
            # These serve only as suggestions, and are encoded again for each version. A row may
            # not suit the column types that the labelled rows gave, which must not fail the task.
            count = MAX_SLOW_CANDIDATES if initialization.learner.slow else MAX_CANDIDATES
            pool = list(islice((e for e in pool if is_readable(encoder, e)), count))
        return cls(task, examples, pool, task_type, encoder, names)

    def missing(self) -> dict[str, Input]:
        """Return the inputs that have no embedding yet, and drop embeddings that have no input."""
        inputs = {example.digest: example.input for example in self.examples + self.unlabeled}
        inputs |= {digest_of(name): name for name in self.names if name}
        for key in self.task.embeddings.keys() - inputs.keys():
            del self.task.embeddings[key]
        return {key: value for key, value in inputs.items() if key not in self.task.embeddings}

    def encoded(self, examples: Sequence[Example]) -> Tensor:
        return upcast(pad([self.task.embeddings[example.digest] for example in examples]))

    def support(self, initialization: Initialization) -> Support:
        embeddings, labels = self.task.embeddings, self.task_type.classes
        first = upcast(next(iter(embeddings.values())))
        x = self.encoded(self.examples) if self.examples else first[None][:0]
        names = [upcast(embeddings[digest_of(name)]) if name else 0 * first for name in self.names]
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

    def finish(self, initialization: Initialization, phi: Any) -> tuple[AdaptedModel, Json]:
        """Return the model and the report for the state that the learner adapted."""
        learner = initialization.learner
        sums = [tensor.sum() for tensor in flatten(phi).values() if tensor.is_floating_point()]
        if not torch.stack(sums).isfinite().all():
            name = initialization.card.name
            raise InputError(f"adaptation diverged: the examples are too unlike {name}'s")
        report = self.report(learner.diagnostics(phi))
        if self.examples:
            x, repeats_count = self.encoded(self.examples), initialization.modality.repeats_count
            report["input_warnings"] = [
                *report.get("input_warnings", []),
                *alike_warnings(self.examples, x, self.encoder.pretrained, repeats_count),
                *chance_warnings(report["quality"], len(self.examples)),
            ]
        task_type = self.task_type.calibrated(report["quality"] or {})
        answers = [(e.id, getattr(e, task_type.answer)) for e in self.examples]
        kept = answers if learner.keeps_examples else None
        return AdaptedModel(
            initialization, learner.compact(phi), self.encoder, task_type, kept
        ), report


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
    learner, theta = initialization.learner.reporting(progress), initialization.theta
    prepared_tasks = [PreparedTask.of(initialization, task) for task in tasks]
    encode_missing(prepared_tasks, device := initialization.device, progress)
    progress("adapting", 0, 1)
    supports = [p.support(initialization).to(device) for p in prepared_tasks if not p.unlabeled]
    states = iter(learner.adapt_batch(theta, supports) if supports else ())
    return [
        adapt_with_unlabeled(initialization, prepared, progress)
        if prepared.unlabeled
        else prepared.finish(initialization, next(states))
        for prepared in prepared_tasks
    ]


def adapt_with_unlabeled(
    initialization: Initialization, prepared: PreparedTask, progress: Progress
) -> tuple[AdaptedModel, Json]:
    """Adapt one task at a time, so that only one pool is in memory, and add its suggestions."""
    learner, device = initialization.learner.reporting(progress), initialization.device
    x, support = (
        prepared.encoded(prepared.unlabeled[:MAX_POOL]).to(device),
        prepared.support(initialization),
    )
    phi = learner.adapt_semi_supervised(initialization.theta, support.to(device), x)
    model, report = prepared.finish(initialization, phi)
    candidates = prepared.unlabeled[:MAX_CANDIDATES]
    if all(candidate.id is not None for candidate in candidates):
        precise = bool(prepared.task.options.target_precision)
        report["suggestions"] = suggest(model, candidates, x[: len(candidates)], precise, progress)
    return model, report
