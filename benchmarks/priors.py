"""Whether probabilities follow the base rate when one class of texts is rare."""

import numpy as np
import torch
import typer

from benchmarks.report import mean, table
from benchmarks.workspace import WORK, DataFolder, WorkFolder, Workspace
from kshot.models.artifacts.initialization import CPU
from kshot.models.data.sampling.encoding import encode_inputs
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.adapted_model import outputs_of
from kshot.models.task_options import TaskOptions

SETS = ["sms_spam", "subjectivity", "tweet_irony", "counterfactual"]
BASE_RATE = 0.05
RARE_ROWS, COMMON_ROWS = 100, 500
SIZES = [40, 200]
TASKS = 10


def rows(space: Workspace, name: str) -> list[list[object]]:
    """The set's smaller class is made rare, and the other texts are weighted to the same rate."""
    start, dataset, random = (
        space.without("text", name),
        space.dataset(name),
        np.random.default_rng(0),
    )
    labels, counts = np.unique(dataset.labels, return_counts=True)
    rare = labels[counts.argmin()].item()
    is_rare = np.array(dataset.labels) == rare
    chosen = [*random.permutation(np.flatnonzero(is_rare))[:RARE_ROWS]]
    chosen += [*random.permutation(np.flatnonzero(~is_rare))[:COMMON_ROWS]]
    dataset = dataset.where(np.isin(np.arange(len(is_rare)), chosen).tolist())
    x, truth = (
        encode_inputs(start.encoder, dataset, CPU, space.cache),
        np.array(dataset.labels) == rare,
    )
    examples = list(map(Example, dataset.inputs, dataset.labels))

    def measure(size: int) -> list[float]:
        count = round(BASE_RATE * size)
        support = [*random.permutation(np.flatnonzero(truth))[:count]]
        support += [*random.permutation(np.flatnonzero(~truth))[: size - count]]
        rest, results = np.delete(np.arange(len(truth)), support), []
        weights = np.where(
            truth[rest], BASE_RATE / truth[rest].sum(), (1 - BASE_RATE) / (~truth[rest]).sum()
        )
        for options in (TaskOptions(), TaskOptions(priors="equal")):
            known = {examples[row].digest: x[row] for row in support}
            ((model, _),) = adapt(start, [Task([examples[row] for row in support], options, known)])
            answers = model.answer(outputs_of([model], x[rest], [len(rest)])[0])
            p = np.array(
                [s["probability"] for a in answers for s in a["scores"] if s["label"] == rare]
            )
            results += [100 * weights @ p, weights @ (p - truth[rest]) ** 2]
        return results

    measures = {size: np.transpose([measure(size) for _ in range(TASKS)]) for size in SIZES}
    return [[name, size, *map(mean, own, (1, 3, 1, 3))] for size, own in measures.items()]


@torch.no_grad()
def main(data: DataFolder, work: WorkFolder = WORK) -> None:
    header = ["Set", "Examples", "`observed`: mean (%)", "Brier", "`equal`: mean (%)", "Brier"]
    space = Workspace(data, work)
    table("A class of 5%", header, (row for name in SETS for row in rows(space, name)))


if __name__ == "__main__":
    typer.run(main)
