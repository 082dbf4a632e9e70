"""`image-deep` and `text-deep` beside the defaults, and beside adapters from an ordinary start."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import typer

from benchmarks.accuracy import Results
from benchmarks.report import mean, table
from benchmarks.workspace import OUT_OF_SCOPE, WORK, DataFolder, WorkFolder, Workspace
from kshot.models.artifacts.initialization import CPU, Initialization
from kshot.models.data.sampling.encoding import encode_dataset, encode_inputs
from kshot.models.data.sampling.samplers import DatasetSampler, EpisodeSpec
from kshot.models.encoders.vision import VisionEncoder
from kshot.models.episodes import Episode
from kshot.models.evaluation import scoring
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt

IMAGES = {"eurosat": 10, "trashnet": 6, "gtsrb": 20, "cifar_fs": 20}
"""The classes in a task, at most."""
QUERIES = 15
CASES = {
    "image": [(name, ways, 5) for name, ways in IMAGES.items()],
    "text": [("banking77", 77, 5), ("banking77", 77, 10), ("hwu64", 64, 5)],
}
LARGER_ENCODER = "sentence-transformers/all-mpnet-base-v2"


def episodes(
    space: Workspace, kind: str, name: str, shape: EpisodeSpec, count: int
) -> list[list[Episode]]:
    """As kshot sees them and as the probe does, which gets images at the usual 224 pixels."""
    start, dataset = space.without(kind, name), space.dataset(name)
    ours = theirs = encode_dataset(start, dataset, space.cache)
    if isinstance(encoder := start.encoder, VisionEncoder):
        usual = replace(encoder, views=encoder.views[:1], side=224)
        theirs = replace(ours, x=encode_inputs(usual, dataset, CPU, space.cache))
    rows = [np.arange(len(ours.y))]
    return [
        scoring.draw(DatasetSampler(data, rows), shape, count, seed=1) for data in (ours, theirs)
    ]


def ordinary(start: Initialization) -> Initialization:
    """Random adapters that change nothing yet, and one step size."""
    torch.manual_seed(0)
    return replace(start, theta=start.theta | start.learner.tuner.initial())


@torch.no_grad()
def row(
    space: Workspace, kind: str, name: str, shape: EpisodeSpec, count: int, gains: dict
) -> list:
    default, deep = space.without(kind, name), space.deep(kind, name)
    data = encode_dataset(deep, space.dataset(name))[0]
    raw = scoring.draw(DatasetSampler(data, [np.arange(len(data.y))]), shape, count, seed=1)
    results, alarms = defaultdict(Results), []
    for own, frozen, plain in zip(raw, *episodes(space, kind, name, shape, count), strict=True):
        y = own.query.y
        results["probe"].add(scoring.probe(plain.support, plain.query.x), y)
        results["default"].add(scoring.adapted(default)(frozen.support, frozen.query.x), y)
        for title, start in (("ordinary", ordinary(deep)), ("deep", deep)):
            phi = start.learner.adapt(start.theta, own.support)
            output = start.learner.predict(start.theta, phi, own.query.x)
            results[title].add(output.values, y)
        alarms.append(float((output.novelty > 0.5).float().mean()))
    ours = results.pop("deep")
    over = {key: np.subtract(ours.accuracies, each.accuracies) for key, each in results.items()}
    for key, gain in over.items():
        gains[key].extend(gain)
    return [
        name, shape.shots, mean(ours.accuracies), *(mean(gain, sign="+") for gain in over.values()),
        f"{over['default'].min():+.1f}", f"{ours.calibration_error():.3f}",
        f"{np.mean(alarms):.0%}",
    ]  # fmt: skip


def rows(space: Workspace, kind: str, count: int) -> Iterator[list[object]]:
    gains: dict[str, list[float]] = defaultdict(list)
    for name, ways, shots in CASES[kind]:
        yield row(space, kind, name, EpisodeSpec(ways, shots, QUERIES), count, gains)
    yield [
        "**mean**",
        "",
        "",
        *(f"**{mean(gain, sign='+')}**" for gain in gains.values()),
        *[""] * 3,
    ]


def larger_rows(space: Workspace) -> Iterator[list[object]]:
    """FastFit's protocol: examples from the training split, and all of the test split."""
    sets = [space.path(name) for name in ("clinc150", "huffpost")]
    head = space.work / "text-without-banking77.safetensors"
    space.without("text", "banking77")
    options = ["--learner", "deep", "--encoder", LARGER_ENCODER, "--base", head]
    options += ["--steps", 40, "--ways", 10, "--shots", 3, "--queries", 4]
    start = space.trained("text-deep-mpnet", *sets, *options, "--skip-label", OUT_OF_SCOPE)
    dataset, rng = space.dataset("banking77"), np.random.default_rng(1)
    train, test = (dataset.where([s == part for s in dataset.splits]) for part in ("train", "test"))
    for shots, published in ((5, 81.0), (10, 86.4)):
        classes = [np.flatnonzero(np.equal(train.labels, c)) for c in sorted(set(train.labels))]
        drawn = np.concatenate([rng.permutation(rows)[:shots] for rows in classes])
        task = Task([Example(train.inputs[row], train.labels[row]) for row in drawn])
        ((model, report),) = adapt(start, [task])
        hits = np.equal([answer["label"] for answer in model.predict(test.inputs, 1)], test.labels)
        yield [shots, mean(100 * hits), report["strength"], published]


def main(
    data: DataFolder, work: WorkFolder = WORK, part: list[str] | None = None, count: int = 4
) -> None:
    """The parts are image, text and larger."""
    space, parts = Workspace(data, work), part or ["image", "text", "larger"]
    gains = ["Over the probe", "Over the default", "Over an ordinary start"]
    header = ["Data", "Shots", "Deep", *gains, "Worst task", "ECE", "False alarms"]
    for kind in (kind for kind in ("image", "text") if kind in parts):
        table(f"`{kind}-deep`: accuracy (%)", header, rows(space, kind, count))
    if "larger" in parts:
        table(
            LARGER_ENCODER, ["Shots", "Deep", "Strength", "FastFit, published"], larger_rows(space)
        )


if __name__ == "__main__":
    typer.run(main)
