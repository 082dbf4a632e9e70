"""How well `unknown` tells queries that belong to none of a task's classes."""

from dataclasses import replace

import numpy as np
import torch
import typer
from sklearn.metrics import roc_auc_score

from benchmarks.report import mean, table
from benchmarks.workspace import OUT_OF_SCOPE, WORK, DataFolder, WorkFolder, Workspace
from kshot.models.artifacts.initialization import CPU
from kshot.models.data.reading.dataset import read_dataset
from kshot.models.data.sampling.encoding import encode_dataset, encode_inputs
from kshot.models.data.sampling.samplers import DatasetSampler, EpisodeSpec
from kshot.models.evaluation import scoring
from kshot.models.inference.adapted_model import UNKNOWN_THRESHOLD

CASES = [
    ("text", "clinc150", 150, 5, OUT_OF_SCOPE, 8),
    ("text", "clinc150", 5, 5, OUT_OF_SCOPE, 100),
    ("text", "clinc150", 2, 2, OUT_OF_SCOPE, 100),
    ("text", "clinc150", 5, 1, OUT_OF_SCOPE, 100),
    ("text", "banking77", 5, 5, OUT_OF_SCOPE, 100),
    ("image", "cifar_fs", 5, 5, "its other classes", 100),
    ("image", "cifar_fs", 5, 5, "trashnet", 100),
    ("image", "eurosat", 5, 5, "cifar_fs", 100),
    ("image", "trashnet", 3, 2, "cifar_fs", 100),
]


@torch.no_grad()
def row(
    space: Workspace, kind: str, name: str, ways: int, shots: int, others: str, count: int
) -> list[object]:
    start, rng = space.without(kind, name), np.random.default_rng(1)
    data = replace(encode_dataset(start, space.dataset(name), space.cache), groups=None)
    if others == OUT_OF_SCOPE:
        clinc = read_dataset(space.path("clinc150"))
        dataset = clinc.where([label == OUT_OF_SCOPE for label in clinc.labels])
    else:
        dataset = space.dataset(name if others.startswith("its") else others)
    strangers, measures = encode_inputs(start.encoder, dataset, CPU, space.cache).float(), []
    for _ in range(count):
        inside = np.isin(data.y, rng.permutation(int(data.y.max()) + 1)[:ways])
        ((support, query),) = (
            DatasetSampler(data, [np.flatnonzero(inside)])
            .sample(rng, EpisodeSpec(ways, shots, 20), 1)
            .tasks()
        )
        x = torch.cat([query.x, strangers[~inside] if others.startswith("its") else strangers])
        outside = np.arange(len(x)) >= len(query.x)
        phi = start.learner.adapt(start.theta, support)
        novelty = np.asarray(start.learner.predict(start.theta, phi, x).novelty)
        doubt = -scoring.probe(support, x).amax(1)
        flagged = 100 * (novelty > UNKNOWN_THRESHOLD)
        areas = [roc_auc_score(outside, score) for score in (doubt, novelty)]
        measures.append([*areas, flagged[outside].mean(), flagged[~outside].mean()])
    shown = map(mean, np.transpose(measures), (3, 3, 1, 1))
    return [f"{name}, {ways}-way {shots}-shot", others, *shown]


def main(data: DataFolder, work: WorkFolder = WORK, kind: list[str] | None = None) -> None:
    header = [
        "Task",
        "Outsiders",
        "Probe's AUROC",
        "kshot's AUROC",
        "Caught (%)",
        "False alarms (%)",
    ]
    cases = [case for case in CASES if not kind or case[0] in kind]
    table("The default `unknown`", header, (row(Workspace(data, work), *case) for case in cases))


if __name__ == "__main__":
    typer.run(main)
