"""SetFit and adaptive-classifier beside `text`, `text-deep` and the probe: accuracy and time."""

import time
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stdout
from sys import stderr
from tempfile import TemporaryDirectory

import numpy as np
import typer
from adaptive_classifier import AdaptiveClassifier
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.linear_model import LogisticRegression

from benchmarks.report import hardware, table
from benchmarks.workspace import WORK, DataFolder, WorkFolder, Workspace
from kshot.models.artifacts.initialization import CPU, Initialization
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.modalities.text import TEXT_ENCODER

Predict = Callable[[list[str]], list[str]]
Fit = Callable[[list[str], list[str]], Predict]


def kshot(start: Initialization) -> Fit:
    start.encoder.load(CPU)

    def fit(texts: list[str], labels: list[str]) -> Predict:
        ((model, _),) = adapt(start, [Task(list(map(Example, texts, labels)))])
        return lambda queries: [p["label"] for p in model.predict(queries, 1)]

    return fit


def probe(start: Initialization) -> Fit:
    def embed(texts: list[str]) -> np.ndarray:
        return start.encoder.encode(texts, CPU)[:, 0].float().numpy()

    def fit(texts: list[str], labels: list[str]) -> Predict:
        head = LogisticRegression(C=100, max_iter=1000).fit(embed(texts), labels)
        return lambda queries: list(head.predict(embed(queries)))

    return fit


def adaptive(_: Initialization) -> Fit:
    model = AdaptiveClassifier(TEXT_ENCODER, use_onnx=False)

    def fit(texts: list[str], labels: list[str]) -> Predict:
        model.add_examples(texts, labels)
        return lambda queries: [ranked[0][0] for ranked in model.predict_batch(queries, k=1)]

    return fit


def setfit(_: Initialization) -> Fit:
    model = SetFitModel.from_pretrained(TEXT_ENCODER)

    def fit(texts: list[str], labels: list[str]) -> Predict:
        """With its paper's 20 pairs for each example; its default of all pairs takes far longer."""
        arguments = TrainingArguments(num_iterations=20, report_to="none", save_strategy="no")
        with TemporaryDirectory() as folder, chdir(folder):
            Trainer(model, arguments, Dataset.from_dict({"text": texts, "label": labels})).train()
        return lambda queries: list(model.predict(queries))

    return fit


def rows(space: Workspace, ways: int, shots: int, episodes: int) -> Iterator[list[object]]:
    start, dataset = space.without("text", "banking77"), space.dataset("banking77")
    texts, labels = np.array(dataset.inputs), np.array(dataset.labels)
    for name, load in {
        "The probe": probe,
        "`text`": kshot,
        "`text-deep`": lambda _: kshot(space.deep("text", "banking77")),
        "adaptive-classifier": adaptive,
        "SetFit": setfit,
    }.items():
        rng, accuracies, seconds = np.random.default_rng(1), [], []
        for _ in range(episodes):
            classes = rng.permutation(np.unique(labels))[:ways]
            drawn = np.array(
                [rng.permutation(np.flatnonzero(labels == c))[: shots + 40] for c in classes]
            )
            support, queries = drawn[:, :shots].flatten(), drawn[:, shots:].flatten()
            with redirect_stdout(stderr):
                fit, started = load(start), time.perf_counter()
                predict = fit(texts[support].tolist(), labels[support].tolist())
                seconds.append(time.perf_counter() - started)
                accuracies.append(
                    100 * np.mean(predict(texts[queries].tolist()) == labels[queries])
                )
        yield [name, f"{np.mean(accuracies):.1f}", float(np.median(seconds))]


def main(
    data: DataFolder, work: WorkFolder = WORK, ways: int = 77, shots: int = 5, episodes: int = 1
) -> None:
    title = f"BANKING77, {ways}-way {shots}-shot, {episodes} tasks; {hardware()}"
    table(
        title,
        ["", "Accuracy (%)", "Seconds to adapt"],
        rows(Workspace(data, work), ways, shots, episodes),
    )


if __name__ == "__main__":
    typer.run(main)
