"""A task's next version while a request edits it. Nothing here reads or writes the store."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kshot.models.artifacts.initialization import Initialization
from kshot.models.errors import InputError
from kshot.models.examples import Input, Label
from kshot.models.inference.adaptation import check_classes, check_options
from kshot.models.modalities import MODALITIES
from kshot.models.task_options import TaskOptions
from kshot.service.tasks.options import renamed
from kshot.service.tasks.support_sets import SentExample
from kshot.store.errors import ConflictError, NotFoundError
from kshot.store.examples import StoredExample


def answered_like(example: StoredExample, other: StoredExample) -> StoredExample:
    """Return the example with the other's answer, and note if it had been unlabelled."""
    suggested = other.is_labelled and (example.suggested or not example.is_labelled)
    return example._replace(label=other.label, target=other.target, suggested=suggested)


@dataclass
class Draft:
    kind: str
    options: TaskOptions
    examples: dict[str, StoredExample] = field(default_factory=dict)
    """The examples by their IDs. Those that are not stored yet have no `pk`."""
    places: dict[str, str] = field(default_factory=dict)
    """The place in the request of each example that it sent, by ID."""
    warnings: list[str] = field(default_factory=list)

    def place(self, example: StoredExample) -> str:
        return self.places.get(example.id) or f"example {example.id}"

    def label_counts(self) -> dict[Label, int]:
        counts = Counter(e.label for e in self.examples.values() if e.label is not None)
        return dict.fromkeys(self.options.classes, 0) | counts

    def check_options(self, initialization: Initialization, inputs: Sequence[Input] = ()) -> None:
        """Refuse options that the initialization can't follow. `inputs` are the labelled ones."""
        check_options(initialization, self.options, inputs)
        shown = {label for label, count in self.label_counts().items() if count}
        check_classes(initialization, self.options, shown)

    def add(self, sent: Sequence[SentExample]) -> None:
        """Add examples. A known ID is accepted only with its own input and a new answer."""
        for place, _, new in sent:
            old = self.examples.get(new.id)
            if old and (old.digest != new.digest or old.pair == new.pair or not new.is_labelled):
                raise ConflictError(
                    f"{place}.id: the task has this ID already; to replace that example, "
                    "send it as an `upsert` to PATCH …/examples"
                )
        self.upsert(sent)

    def upsert(self, sent: Sequence[SentExample]) -> None:
        for place, body, new in sent:
            old = self.examples.get(new.id)
            if old and new.digest in ("", old.digest):
                new = answered_like(old, new) if body.states_answer else old
            elif not new.digest:
                raise InputError(
                    "the task has no such example, so it needs an input", f"{place}.id"
                )
            self.examples[new.id], self.places[new.id] = new, place
        if not MODALITIES[self.kind].repeats_count:
            self.correct([each for each in sent if each.stored.is_labelled])

    def correct(self, sent: Sequence[SentExample]) -> None:
        """Give the answers that were sent to the stored examples that have the same inputs.

        An input that the request itself sends with two answers corrects nothing. Neither is a
        stored target corrected, since two targets can be two measurements.
        """
        by_input: dict[str, list[SentExample]] = defaultdict(list)
        for each in sent:
            by_input[self.examples[each.stored.id].digest].append(each)
        for old in [e for e in self.examples.values() if e.id not in self.places]:
            twins = by_input.get(old.digest, [])
            answers = {(each.stored.label, each.stored.target) for each in twins}
            if len(answers) != 1 or old.target is not None or (old.label, None) in answers:
                continue
            corrected = self.examples[old.id] = answered_like(old, twins[0].stored)
            if old.is_labelled:
                self.warnings.append(
                    f"{twins[0].place} has the same input as example {old.id}, whose label is "
                    f"corrected from {old.label!r} to {corrected.label!r}"
                )
            for _, body, new in twins:
                if not body.id:  # The stored example stands for it.
                    self.examples.pop(new.id, None)
                elif corrected.suggested:
                    self.examples[new.id] = self.examples[new.id]._replace(suggested=True)

    def remove_one(self, id: str) -> None:
        if self.examples.pop(id, None) is None:
            raise NotFoundError("the task has no such example")

    def edit(
        self, upsert: Sequence[SentExample], remove: Sequence[str], remove_labels: Sequence[Label]
    ) -> None:
        """Make the changes of one request. What it upserts outlasts the labels that it removes."""
        known, upserted = set(map(str, self.label_counts())), {e.stored.id for e in upsert}
        for index, label in enumerate(remove_labels):
            if str(label) not in known:
                raise InputError("the task has no such label", f"remove_labels[{index}]")
        for index, id in enumerate(remove):
            if id in upserted or id not in self.examples:
                reason = "it is in `upsert` too" if id in upserted else "there is no such example"
                raise InputError(reason, f"remove[{index}]")
        for id in set(remove):
            del self.examples[id]
        before = dict(self.examples)
        self.upsert(upsert)
        labels = set(map(str, remove_labels))
        for id, example in before.items():
            untouched = id not in upserted and self.examples[id] == example
            if untouched and example.label is not None and str(example.label) in labels:
                del self.examples[id]
        classes = [label for label in self.options.classes if str(label) not in labels]
        self.options = replace(self.options, classes=classes)

    def replace_unlabeled(self, sent: Sequence[SentExample]) -> None:
        """Make these the only unlabelled examples. One that is sent again stays as it is stored."""
        spare: dict[str, dict[str, StoredExample]] = defaultdict(dict)
        for example in [e for e in self.examples.values() if not e.is_labelled]:
            spare[example.digest][example.id] = self.examples.pop(example.id)
        for place, body, new in sorted(sent, key=lambda each: not each.body.id):
            if new.id in self.examples:
                raise ConflictError(f"{place}.id: a labelled example has this ID already")
            alike = spare[new.digest]
            new = alike.pop(body.id or next(iter(alike), ""), new)
            self.examples[new.id], self.places[new.id] = new, place

    def rename(self, names: Mapping[str, Label]) -> None:
        counts = self.label_counts()
        if names.keys() - set(map(str, counts)):
            raise InputError("a label to rename is not one of the task's", "labels")
        self.options = renamed(self.options, names, counts)
        for id, example in self.examples.items():
            if example.label is not None and str(example.label) in names:
                self.examples[id] = example._replace(label=names[str(example.label)])
