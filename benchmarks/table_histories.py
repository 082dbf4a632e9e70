"""`tabular`, and meta-training on a history of tasks, beside cross-validated linear models."""

import csv
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.report import mean, table
from benchmarks.workspace import DataFolder, Workspace, load_shipped
from harness.samples import history
from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.reading.dataset import Dataset, read_dataset
from kshot.models.data.sampling.distributions import DatasetDistribution, unseen_distribution
from kshot.models.data.sampling.splits import by_task
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt

SIZES = (10, 30, 100)
DRAWS = 40
PENALTIES = np.logspace(-3, 4, 15)
HISTORIES = [
    {"tasks": 40, "rows": 40, "useful": 3, "noise": 8, "constant": 4},
    {"tasks": 24, "rows": 25, "useful": 2, "noise": 15, "constant": 5},
    {"tasks": 60, "rows": 60, "useful": 5, "noise": 10, "constant": 10},
]


def kshot(start: Initialization, x: list, y: np.ndarray, queries: list) -> np.ndarray:
    answer = "label" if y.dtype.kind == "i" else "target"
    ((model, _),) = adapt(
        start, [Task([Example(row, **{answer: a}) for row, a in zip(x, y.tolist(), strict=True)])]
    )
    return np.array([p.get("label", p.get("value")) for p in model.predict(queries)])


def linear(x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """On standardised columns. A class of one example leaves nothing to cross-validate with."""
    if y.dtype.kind != "i":
        model = RidgeCV(PENALTIES)
    elif (folds := min(5, np.unique(y, return_counts=True)[1].min())) > 1:
        model = LogisticRegressionCV(Cs=5, cv=folds, scoring="neg_log_loss", max_iter=200)
    else:
        model = LogisticRegression()
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(StandardScaler(), model).fit(x, y).predict(queries)


def matrix(dataset: Dataset) -> np.ndarray:
    return np.array([list(row.values()) for row in dataset.inputs], dtype=float)


def rmse(errors: list[float]) -> float:
    return float(np.sqrt(np.mean(errors)))


def general_rows(school: Dataset) -> Iterator[list[object]]:
    start = load_shipped("tabular")
    names = ("iris", "wine", "breast_cancer", "digits", "diabetes")
    tables = {name: [getattr(datasets, f"load_{name}")(return_X_y=True)] for name in names}
    x, y = matrix(school), np.array(school.targets)
    tables["school"] = [(x[rows], y[rows]) for rows in by_task(school) if len(rows) >= 130]
    for name, tasks in tables.items():
        cells = []
        for size in SIZES:
            rng, errors = np.random.default_rng(size), []
            for draw in range(DRAWS):
                x, y = tasks[draw % len(tasks)]
                own, rest = np.split(rng.permutation(len(y))[: size + 300], [size])
                guesses = (
                    linear(x[own], y[own], x[rest]),
                    kshot(start, x[own].tolist(), y[own], x[rest].tolist()),
                )
                errors.append(
                    [
                        100 * np.mean(g == y[rest])
                        if y.dtype.kind == "i"
                        else rmse((g - y[rest]) ** 2)
                        for g in guesses
                    ]
                )
            theirs, ours = np.transpose(errors)
            cells.append(
                f"{theirs.mean():.1f} → {ours.mean():.1f} ({mean(ours - theirs, sign='+')})"
            )
        yield [name, "accuracy (%)" if y.dtype.kind == "i" else "RMSE", *cells]


def history_row(path: Path) -> list[object]:
    """10 rows of each task that the default `kshot train` held out, drawn 20 times."""
    with TemporaryDirectory() as folder:
        started = time.monotonic()
        start = Workspace(path.parent, Path(folder)).trained("history", path)
        seconds = time.monotonic() - started
    dataset = read_dataset(path)
    distribution = unseen_distribution(start, dataset, None)
    assert isinstance(distribution, DatasetDistribution)
    x, y, past = (
        matrix(dataset),
        np.array(dataset.targets),
        distribution.split.train + distribution.split.validation,
    )
    rows = np.concatenate(past)
    pooled = make_pipeline(StandardScaler(), RidgeCV(PENALTIES)).fit(x[rows], y[rows]).predict(x)
    residuals = [(y - pooled)[task] for task in past]
    shrinkage = np.mean([r.var() for r in residuals]) / np.var([r.mean() for r in residuals])
    rng, errors, general = np.random.default_rng(1), [], load_shipped("tabular")
    for task in distribution.split.test * 20:
        own, rest = np.split(rng.permutation(task), [10])
        sent, asked = ([dataset.inputs[row] for row in part] for part in (own, rest))
        guesses = (
            linear(x[own], y[own], x[rest]),
            pooled[rest] + (y - pooled)[own].sum() / (10 + shrinkage),
            kshot(general, sent, y[own], asked),
            kshot(start, sent, y[own], asked),
        )
        errors.append([np.mean((guess - y[rest]) ** 2) for guess in guesses])
    return [path.stem, *(f"{rmse(each):.2f}" for each in np.transpose(errors)), round(seconds)]


def history_rows(school: Path) -> Iterator[list[object]]:
    yield history_row(school)
    for seed, sizes in enumerate(HISTORIES, 100):
        rows = history(seed, **sizes)
        with TemporaryDirectory() as folder:
            useful = f"{sizes['useful']} of {len(rows[0]) - 2} columns useful"
            path = Path(folder, f"{sizes['tasks']} tasks, {useful}.csv")
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
            yield history_row(path)


def main(data: DataFolder, general: bool = True, histories: bool = True) -> None:
    torch.set_num_threads(1)
    school = data / "school.parquet"
    if general:
        header = ["Table", "Measure", *(f"{size} rows" for size in SIZES)]
        table(
            "Cross-validated linear model → `tabular`", header, general_rows(read_dataset(school))
        )
    if histories:
        header = [
            "History",
            "Ridge",
            "Pooled, shrunk offset",
            "`tabular`",
            "`kshot train`",
            "Training (s)",
        ]
        table("RMSE from 10 rows of an unseen task", header, history_rows(school))


if __name__ == "__main__":
    typer.run(main)
