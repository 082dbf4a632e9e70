"""`image` beside the probe on the same episodes, and how true the `quality` of a task is."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
import typer
from torch import Tensor

from benchmarks.report import mean, table
from benchmarks.workspace import WORK, DataFolder, WorkFolder, Workspace
from kshot.models.artifacts.initialization import CPU
from kshot.models.data.sampling.encoding import encode_dataset, encode_inputs
from kshot.models.data.sampling.samplers import DatasetSampler, EpisodeSpec
from kshot.models.encoders.vision import VisionEncoder
from kshot.models.episodes import Episode
from kshot.models.evaluation import scoring
from kshot.models.examples import Example
from kshot.models.task_types.classification import Classification

IMAGES = {"eurosat": 10, "trashnet": 6, "gtsrb": 20, "cifar_fs": 20}
"""The classes in a task, at most."""
IMAGE_EPISODES = {1: 60, 5: 60}
QUERIES = 15


@dataclass
class Results:
    accuracies: list[float] = field(default_factory=list)
    confidences: list[Tensor] = field(default_factory=list)
    hits: list[Tensor] = field(default_factory=list)

    def add(self, logits: Tensor, y: Tensor) -> None:
        confidence, guess = logits.softmax(1).max(1)
        self.confidences.append(confidence)
        self.hits.append((guess == y.argmax(1)).float())
        self.accuracies.append(100 * float(self.hits[-1].mean()))

    def calibration_error(self) -> float:
        """Expected, over 15 bins of equal width."""
        confidence, hits = torch.cat(self.confidences), torch.cat(self.hits)
        bins = (confidence * 15).long().clamp(max=14)
        return float(torch.zeros(15).index_add(0, bins, confidence - hits).abs().sum() / len(hits))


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


@torch.no_grad()
def compare(
    space: Workspace, kind: str, name: str, shape: EpisodeSpec, count: int
) -> dict[str, Results]:
    method, results = scoring.adapted(space.without(kind, name)), defaultdict(Results)
    for (support, query), plain in zip(*episodes(space, kind, name, shape, count), strict=True):
        results["probe"].add(scoring.probe(plain.support, plain.query.x), query.y)
        results["kshot"].add(method(support, query.x), query.y)
    return results


def rows(
    space: Workspace, kind: str, sets: dict[str, int], counts: dict[int, int]
) -> Iterator[list[object]]:
    for shots, count in counts.items():
        gains = []
        for name, ways in sets.items():
            results = compare(space, kind, name, EpisodeSpec(ways, shots, QUERIES), count)
            probe, ours = results.pop("probe"), results["kshot"]
            paired = [np.subtract(each.accuracies, probe.accuracies) for each in results.values()]
            gains.append([gain.mean() for gain in paired])
            yield [
                shots, name, mean(probe.accuracies), mean(ours.accuracies),
                *(mean(gain, sign="+") for gain in paired), sum(map(len, ours.hits)),
                f"{probe.calibration_error():.3f}", f"{ours.calibration_error():.3f}",
            ]  # fmt: skip
        yield [
            shots,
            "**mean**",
            "",
            "",
            *(f"**{gain:+.1f}**" for gain in np.mean(gains, 0)),
            "",
            "",
            "",
        ]


@torch.no_grad()
def quality_row(space: Workspace, kind: str, name: str) -> list[object]:
    """The accuracy that a task's `quality` reports, beside that on fresh queries."""
    start, errors, covered = space.without(kind, name), [], []
    for support, query in episodes(space, kind, name, EpisodeSpec(10, 5, 40), 200)[0]:
        phi = start.learner.adapt(start.theta, support)
        guesses = start.learner.predict(start.theta, phi, query.x).values.argmax(1)
        real = float((guesses == query.y.argmax(1)).float().mean())
        examples = [Example("", label) for label in support.y.argmax(1).tolist()]
        held_out = start.learner.diagnostics(phi).loo_outputs
        quality = Classification.fit(examples).quality(held_out, examples)
        errors.append(100 * (quality["accuracy"] - real))
        covered.append(quality["interval"][0] <= real <= quality["interval"][1])
    return [name, mean(errors, sign="+"), f"{np.mean(covered):.0%}"]


def main(data: DataFolder, work: WorkFolder = WORK) -> None:
    space = Workspace(data, work)
    header = ["Shots", "Data", "Probe", "kshot", "Gain", "Queries", "Probe's ECE", "kshot's ECE"]
    table("`image`: accuracy (%)", header, rows(space, "image", IMAGES, IMAGE_EPISODES))
    table(
        "`quality` on 200 10-way 5-shot tasks",
        ["Data", "Bias (points)", "Interval holds the truth"],
        (quality_row(space, "image", name) for name in IMAGES),
    )


if __name__ == "__main__":
    typer.run(main)
