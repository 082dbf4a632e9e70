"""The data sets of the `text` benchmark, and the fixed episodes that every method answers."""

import json
from pathlib import Path

import numpy as np

from benchmarks.workspace import Workspace
from kshot.models.examples import Json

DESIGN = {
    "sst5": 80, "movie_reviews_long": 50, "subjectivity": 150, "tweet_irony": 150,
    "tweet_hate": 150, "counterfactual": 150, "medical_abstracts": 32, "github_issues": 40,
}  # fmt: skip
"""Each set has the number of rows that are drawn from each class. These were seen in design."""
UNSEEN = {"sms_spam": 150, "citation_intent": 100, "dialogue_acts": 60, "newsgroups20": 18}
INTENTS = {"banking77": 15, "hwu64": 15, "clinc150": 12}
SETS = DESIGN | UNSEEN | INTENTS | {"sst2": 200}
EPISODES = {1: 40, 2: 40, 8: 40}
INTENT_EPISODES = {1: 8, 2: 4, 5: 8}
"""These give the number of episodes for each number of shots."""
QUERIES = 80
MIN_QUERIES_PER_CLASS = 7
SEED = 1


def read_rows(space: Workspace, name: str) -> tuple[list[str], list[str]]:
    """Return a set's texts and labels. `sst2` is SST-5 without `neutral` and `very`."""
    dataset = space.dataset("sst5" if name == "sst2" else name)
    if name != "sst2":
        return dataset.inputs, dataset.labels
    dataset = dataset.where([label != "neutral" for label in dataset.labels])
    return dataset.inputs, [label.removeprefix("very ") for label in dataset.labels]


def draw(space: Workspace, name: str) -> Json:
    """Return a sample of the rows, and each episode's examples and queries by `shots/number`."""
    texts, labels = read_rows(space, name)
    rng, classes, size = np.random.default_rng(SEED), np.unique(labels), SETS[name]
    rows = np.concatenate(
        [rng.permutation(np.flatnonzero(np.array(labels) == each))[:size] for each in classes]
    )
    labels = [labels[row] for row in rows]
    by_class = [np.flatnonzero(np.array(labels) == each) for each in classes]
    queries, episodes = max(MIN_QUERIES_PER_CLASS, QUERIES // len(classes)), {}
    for shots, count in (INTENT_EPISODES if name in INTENTS else EPISODES).items():
        for number in range(count):
            drawn = [rng.permutation(each).tolist() for each in by_class]
            episodes[f"{shots}/{number}"] = [
                [row for each in drawn for row in each[part]]
                for part in (slice(shots), slice(shots, shots + queries))
            ]
    return {"texts": [texts[row] for row in rows], "labels": labels, "episodes": episodes}


def episode_file(space: Workspace, name: str) -> Path:
    path = space.work / "text" / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(draw(space, name)))
    return path
