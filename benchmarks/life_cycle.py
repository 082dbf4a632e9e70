"""A task from names to safe automation: unlabelled inputs, suggestions, `quality` and `accept`.

Every task goes through `adapt` and `answer`, as in the service, on embeddings that are cached.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import torch
import typer
from torch import Tensor

from benchmarks.report import mean, table
from benchmarks.workspace import WORK, DataFolder, WorkFolder, Workspace
from kshot.models.artifacts.initialization import CPU, Initialization
from kshot.models.data.sampling.encoding import encode_inputs
from kshot.models.examples import Example, Json, Label, digest_of
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.adapted_model import outputs_of
from kshot.models.task_options import TaskOptions
from kshot.models.task_types.base import Z_95

TEXTS = ["banking77", "hwu64", "newsgroups20", "github_issues"]
IMAGES = ["eurosat", "trashnet", "cifar_fs"]
MAX_ROWS, MAX_POOL = 3000, 2000
CONDITIONS = ("plain", "imbalanced", "strangers")
IMBALANCE, STRANGER_SHARE = 10, 0.3
MIN_CLASSES_TO_SPARE = 6
"""A set with this many classes spares 30% of them as strangers. Others take another set's rows."""
BUDGET, PRECISIONS = 100, (0.9, 0.95)
ROUNDS = (0.2, 0.5, 1, 2, 3)
"""Suggestions are fetched anew when these multiples of the budget have been labelled."""


@dataclass(frozen=True)
class Encoded:
    start: Initialization
    examples: list[Example]
    embeddings: dict[str, Tensor]


@cache
def encoded(space: Workspace, name: str, text: str, image: str) -> Encoded:
    start, data = space.without(text if name in TEXTS else image, name), space.dataset(name)
    data = data.where(list(np.random.default_rng(0).permutation(len(data.inputs)) < MAX_ROWS))
    x, digests = (
        encode_inputs(start.encoder, data, CPU, space.cache),
        [*map(digest_of, data.inputs)],
    )
    labels = dict(zip(digests, data.labels, strict=True))
    embeddings = dict(zip(digests, x, strict=True))
    task = Task([], TaskOptions(classes=list(set(data.labels))))
    if start.encoder.label_texts(task.options.classes, {}):
        adapt(start, [task])  # This encodes the names.
    examples = [Example("", label, id=key, known_digest=key) for key, label in labels.items()]
    return Encoded(start, examples, embeddings | task.embeddings)


@dataclass(frozen=True)
class Trial:
    """One random split of a data set into test queries and a pool that can be labelled."""

    data: Encoded
    classes: list[Label]
    queries: list[Example]
    pool: list[Example]
    strangers: list[Example]

    @classmethod
    def draw(cls, data: Encoded, seed: int, condition: str, other: Encoded) -> "Trial":
        rng, salt = np.random.default_rng(seed), f"{seed} {condition}"
        # New digests give each trial its own random sample and its own order of the pool.
        source = [*data.examples, *other.examples]
        keys = {e.digest: digest_of(salt + e.digest) for e in source}
        known = other.embeddings | data.embeddings
        data = replace(data, embeddings=known | {new: known[old] for old, new in keys.items()})
        salted = [replace(e, known_digest=keys[e.digest]) for e in source]
        rows, foreign = salted[: len(data.examples)], salted[len(data.examples) :]
        rows = [rows[index] for index in rng.permutation(len(rows))]
        classes = list(dict.fromkeys(e.label for e in rows if e.label is not None))
        if condition == "strangers" and len(classes) >= MIN_CLASSES_TO_SPARE:
            classes = classes[: round(len(classes) * (1 - STRANGER_SHARE))]
            foreign = [e for e in rows if e.label not in classes]
        least = 1 / IMBALANCE if condition == "imbalanced" else 1
        shares: dict[Label | None, float] = dict(
            zip(classes, np.geomspace(1, least, len(classes)), strict=True)
        )
        rows = [e for e in rows if rng.random() < shares.get(e.label, 0)]
        queries, pool = rows[: len(rows) // 3], rows[len(rows) // 3 :][:MAX_POOL]
        count = round(len(pool) * STRANGER_SHARE / (1 - STRANGER_SHARE))
        return cls(
            data, classes, queries, pool, foreign[:count] if condition == "strangers" else []
        )

    def shots(self, counts: Sequence[int]) -> list[Example]:
        """Return this many examples of each class. The counts repeat over the classes."""
        groups = ([e for e in self.pool if e.label == label] for label in self.classes)
        return [e for n, group in enumerate(groups) for e in group[: counts[n % len(counts)]]]

    def run(
        self,
        labelled: list[Example],
        pooled: bool = True,
        precision: float | None = None,
        suggest: bool = False,
    ) -> Json:
        """Return the task's report, with its `answers` to the queries and which are `right`."""
        pool = [*self.pool, *self.strangers] if pooled else []
        unlabeled = [replace(e, label=None, id=e.id if suggest else None) for e in pool]
        options = TaskOptions(classes=self.classes, target_precision=precision)
        task = Task(labelled + unlabeled, options, dict(self.data.embeddings))
        ((model, report),) = adapt(self.data.start, [task])
        x = torch.stack([self.data.embeddings[e.digest] for e in self.queries + self.strangers])
        answers = model.answer(outputs_of([model], x, [len(x)])[0], top_k=1)
        right = [a["label"] == e.label for a, e in zip(answers, self.queries, strict=False)]
        return report | {"answers": answers, "right": np.array(right)}

    def suggested(self, budget: int, precision: float | None) -> Iterator[list[Example]]:
        """Label suggestions in `ROUNDS`, and yield the examples at one and at three budgets."""
        labelled, by_id = list[Example](), {e.id: replace(e, suggested=True) for e in self.pool}
        for multiple in ROUNDS:
            ids = self.run(labelled, precision=precision, suggest=True)["suggestions"]
            labelled = labelled + [
                by_id[id] for id in ids[: int(multiple * budget) - len(labelled)]
            ]
            if multiple in (1, 3):
                yield labelled


def accuracy(result: Json) -> float:
    return 100 * float(result["right"].mean())


def field(result: Json, name: str) -> Tensor:
    return torch.tensor([answer[name] for answer in result["answers"]])


def gain_row(trials: dict[str, list[Trial]], shots: int) -> list[object]:
    row: list[object] = []
    for condition, own in trials.items():
        pairs = np.array(
            [[accuracy(t.run(t.shots([shots]), p)) for p in (False, True)] for t in own]
        )
        row += [f"{pairs[:, 0].mean():.1f}"] * (condition == "plain")
        row.append(mean(pairs[:, 1] - pairs[:, 0], sign="+"))
    return row


def names_row(trials: list[Trial]) -> list[object]:
    """Return the accuracy, the confidence, and the shares of members and strangers flagged."""
    row: list[object] = []
    for pooled in (False, True):
        figures = []
        for trial in trials:
            result, count = trial.run([], pooled), len(trial.queries)
            unknown, confidence = (
                100.0 * field(result, "unknown"),
                100 * field(result, "confidence"),
            )
            parts = confidence[:count], unknown[:count], unknown[count:]
            figures.append([accuracy(result), *(float(part.mean()) for part in parts)])
        row += [f"{figure:.0f}" for figure in np.mean(figures, 0)]
    return row


def budget_of(trial: Trial) -> int:
    """A small set gets a smaller budget, so that three times as many labels leave a pool."""
    return min(BUDGET, len(trial.pool) // 4)


def suggestion_row(trials: list[Trial]) -> list[object]:
    budget, figures = budget_of(trials[0]), []
    for trial in trials:
        results = [trial.run(trial.pool[:budget], pooled) for pooled in (False, True)]
        results += [trial.run(next(trial.suggested(budget, None)))]
        figures.append([*map(accuracy, [*results, trial.run(trial.pool[: 3 * budget], False)])])
    differences = [figure[2] - figure[3] for figure in figures]
    return [budget, *(f"{f:.1f}" for f in np.mean(figures, 0)), mean(differences, sign="+")]


def labellings(trial: Trial) -> Iterator[tuple[str, list[Example], bool]]:
    """Yield each way to label a task, with its examples and whether the pool is kept."""
    budget = budget_of(trial)
    few, many = trial.suggested(budget, PRECISIONS[0])
    yield "100 random", trial.pool[:budget], True
    yield "300 random", trial.pool[: 3 * budget], True
    yield "Up to 1,000 random, no pool", trial.pool[: 10 * BUDGET], False
    yield "100 suggested", few, True
    yield "300 suggested", many, True
    yield "Classes of 10, 1 and 0", trial.shots([10, 1, 0]), False
    yield "Classes of 10, 1 and 0, with the pool", trial.shots([10, 1, 0]), True


def interval_figures(quality: Json, truth: float, queries: int) -> list[float]:
    """Return whether the interval holds the test accuracy, its width, and the estimate's error.

    The test accuracy is an estimate too, so the second figure adds its error in quadrature.
    """
    if not quality["interval"]:
        return [np.nan] * 4
    (low, high), error = quality["interval"], truth - quality["accuracy"]
    margin = (high if error > 0 else low) - quality["accuracy"]
    allowed = np.hypot(margin, Z_95 * np.sqrt(truth * (1 - truth) / queries))
    return [low <= truth <= high, abs(error) <= allowed, high - low, -error]


def honesty(result: Json, precision: float) -> list[float]:
    """Return whether the precision is met, the coverage, and the best possible coverage."""
    right, accepted = result["right"], field(result, "accept").numpy()
    ranked = right[field(result, "confidence").argsort(descending=True).numpy()]
    enough = np.flatnonzero(ranked.cumsum() >= precision * np.arange(1, len(right) + 1))
    met = not accepted.any() or right[accepted].mean() >= precision
    return [met, accepted.any(), accepted.mean(), (enough.max(initial=-1) + 1) / len(right)]


def honesty_rows(trials: list[Trial]) -> Iterator[list[object]]:
    figures = defaultdict(list)
    for trial in trials:
        for setting, labelled, pooled in labellings(trial):
            results = [trial.run(labelled, pooled, precision) for precision in PRECISIONS]
            quality, truth = results[0]["quality"], results[0]["right"].mean()
            row = interval_figures(quality, truth, len(trial.queries))
            for result, precision in zip(results, PRECISIONS, strict=True):
                row += honesty(result, precision)
            figures[setting].append(row)
    for setting, rows in figures.items():
        yield [setting, *(f"{100 * figure:.0f}" for figure in np.nanmean(rows, 0))]


def main(
    data: DataFolder,
    work: WorkFolder = WORK,
    sets: list[str] = TEXTS + IMAGES,
    part: list[str] = ["gains", "names", "suggestions", "honesty"],  # noqa: B006
    text: str = "text",
    image: str = "image-large",
    seeds: int = 8,
) -> None:
    space = Workspace(data, work)

    def trials(name: str, condition: str = "plain") -> list[Trial]:
        own = encoded(space, name, text, image)
        other = encoded(space, TEXTS[0], text, image) if name in TEXTS[1:] else own
        return [Trial.draw(own, seed, condition, other) for seed in range(seeds)]

    if "gains" in part:
        rows = (
            [shots, name, *gain_row({each: trials(name, each) for each in CONDITIONS}, shots)]
            for shots, name in product((0, 1, 5), sets)
        )
        table("Gain from the pool (points)", ["Shots", "Data", "Without", *CONDITIONS], rows)
    if "names" in part:
        header = ["Accuracy", "Confidence", "Members unknown", "Strangers unknown"]
        rows = ([name, *names_row(trials(name, "strangers"))] for name in sets)
        table("Names alone, then with a pool of 30% strangers (%)", ["Data", *header * 2], rows)
    if "suggestions" in part:
        header = ["Data", "Labels", "Random", "Random, pool", "Suggested, pool", "3 x random"]
        rows = ([name, *suggestion_row(trials(name))] for name in sets)
        table("Accuracy (%)", [*header, "Difference"], rows)
    if "honesty" in part:
        header = ["Labels", "Interval holds", "With the test's error", "Width", "Bias"]
        header += [f"{p}: {h}" for p in PRECISIONS for h in ("met", "any", "coverage", "best")]
        table(
            "`quality` and `accept` (%)", header, honesty_rows([t for n in sets for t in trials(n)])
        )


if __name__ == "__main__":
    typer.run(main)
