"""Scoring a task's versions on test data, for `kshot evaluate` and `kshot adapt`."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kshot.cli.service import connect
from kshot.cli.summaries import show_scores
from kshot.cli.task_data import as_items, names_for
from kshot.cli.terminal import errors, progress_bar, sanitize
from kshot.client import ClientError, Evaluation, Task, TooLargeError
from kshot.client.uploading import PART_BYTES
from kshot.models.data.reading.dataset import ColumnNames, Dataset, read_dataset
from kshot.models.errors import KshotError
from kshot.models.examples import to_bytes


def names_a_task(name: str, url: str) -> bool:
    """Say whether the service has a task of this name, and no initialization of it."""
    with suppress(KshotError), connect(url, retries=0) as client:
        client.task(name)
        with suppress(ClientError):
            client.initialization(name)
            errors.print(f"{name} is an initialization and a task; --task scores the task.")
            return False
        return True
    return False


def evaluate_task(
    id: str, data: Path, names: ColumnNames, versions: Sequence[int], url: str
) -> None:
    places: dict[str, list[str]] = {}
    with connect(url, places) as client:
        task = client.task(id)
        dataset = read_dataset(data, replace(names_for(task, names), lazy=True))
        dataset.require_answers()
        if "test" in dataset.splits:
            dataset = dataset.where([split == "test" for split in dataset.splits])
        if dataset.unlabelled:
            errors.print(sanitize(f"{dataset.notes[-1]}; they are not scored"))
        places["examples"] = places["inputs"] = dataset.places
        with progress_bar(f"Scoring {len(dataset.inputs):,} examples"):
            scores = score(task, dataset, versions)
    if sys.stdout.isatty():
        show_scores(scores, len(dataset.inputs))
    else:
        print(*map(json.dumps, scores), sep="\n")


def score(task: Task, dataset: Dataset, versions: Sequence[int]) -> list[Evaluation]:
    """Let the service score the examples, or score their predictions here if they are too many."""
    items = [{k: v for k, v in item.items() if k != "id"} for item in as_items(dataset, task)]
    sizes = (x.stat().st_size if isinstance(x, Path) else len(to_bytes(x)) for x in dataset.inputs)
    if sum(sizes) <= PART_BYTES:
        with suppress(TooLargeError):
            return task.evaluate(items, versions=versions or None)
    from kshot.service.inference.evaluation import score_versions

    if bool(dataset.labels) != bool(task.labels):
        raise KshotError(f"the task needs examples with a {'label' if task.labels else 'target'}")
    live = task.live_version or task.ready_version
    numbers: Iterable[int | None] = versions or dict.fromkeys([live, task.ready_version])
    answers = [task.predict(items, version=number, top_k=1) for number in numbers]
    pairs = zip(answers, score_versions(dataset.examples(), answers), strict=True)
    return [Evaluation(version=own[0].version, **scores) for own, scores in pairs]
