"""Meta-training on a history of table tasks, beside `tabular` and ridge regression."""

import csv
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.report import table
from benchmarks.workspace import DataFolder, Workspace, load_shipped
from harness.samples import history
from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.reading.dataset import Dataset, read_dataset
from kshot.models.data.sampling.distributions import DatasetDistribution, unseen_distribution
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt

PENALTIES = np.logspace(-3, 4, 15)
HISTORIES = [
    {"tasks": 40, "rows": 40, "useful": 3, "noise": 8, "constant": 4},
    {"tasks": 24, "rows": 25, "useful": 2, "noise": 15, "constant": 5},
    {"tasks": 60, "rows": 60, "useful": 5, "noise": 10, "constant": 10},
]


def kshot(start: Initialization, x: list, y: np.ndarray, queries: list) -> np.ndarray:
    examples = [Example(row, target=target) for row, target in zip(x, y.tolist(), strict=True)]
    ((model, _),) = adapt(start, [Task(examples)])
    return np.array([prediction["value"] for prediction in model.predict(queries)])


def ridge(x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Predict with cross-validated ridge regression on standardized columns."""
    return make_pipeline(StandardScaler(), RidgeCV(PENALTIES)).fit(x, y).predict(queries)


def matrix(dataset: Dataset) -> np.ndarray:
    return np.array([list(row.values()) for row in dataset.inputs], dtype=float)


def rmse(errors: list[float]) -> float:
    return float(np.sqrt(np.mean(errors)))


def history_row(path: Path) -> list[object]:
    """Draw 10 rows, 20 times, from each task that the default `kshot train` held out."""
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
    pooled = ridge(x[rows], y[rows], x)
    residuals = [(y - pooled)[task] for task in past]
    shrinkage = np.mean([r.var() for r in residuals]) / np.var([r.mean() for r in residuals])
    rng, errors, general = np.random.default_rng(1), [], load_shipped("tabular")
    for task in distribution.split.test * 20:
        own, rest = np.split(rng.permutation(task), [10])
        sent, asked = ([dataset.inputs[row] for row in part] for part in (own, rest))
        guesses = (
            ridge(x[own], y[own], x[rest]),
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


def main(data: DataFolder) -> None:
    torch.set_num_threads(1)
    methods = ["Ridge", "Pooled, shrunk offset", "`tabular`", "`kshot train`"]
    header = ["History", *methods, "Training (s)"]
    table("RMSE from 10 rows of an unseen task", header, history_rows(data / "school.parquet"))


if __name__ == "__main__":
    typer.run(main)
