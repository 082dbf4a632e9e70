"""Through HTTP alone: a tenant's past tasks train an initialization, which new tasks start from."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

import numpy as np
import typer

from benchmarks.report import mean, table
from benchmarks.workspace import WORK, DataFolder, WorkFolder, Workspace
from harness.servers import Api
from kshot.models.data.sampling.splits import by_task


def learn(api: Api, base: str, supports: list[list[dict]]) -> dict:
    ids = [api.http.post("/v1/tasks", json={"support": each}).json()["id"] for each in supports]
    training = api.http.post(
        "/v1/initializations", json={"name": f"own-{base}", "base": base, "tasks": ids}
    ).json()
    while training["status"] in ("queued", "running"):
        training = api.http.get(f"/v1/trainings/{training['id']}?wait=60").json()
    return training


def row(title: str, training: dict, results: list[list[float]]) -> list[object]:
    before, after = np.transpose(results)
    return [title, mean(before), mean(after), mean(after - before, sign="+"), training["promoted"]]


def banking(space: Workspace, api: Api) -> list[object]:
    """Past tasks from 50 intents; new ones over the other 27, with numbers for names."""
    dataset = space.dataset("banking77")
    rng, labels = np.random.default_rng(1), np.array(dataset.labels)
    classes = [np.flatnonzero(labels == label) for label in rng.permutation(np.unique(labels))]

    def examples(chosen: object, shots: int) -> list[dict]:
        return [
            {"text": dataset.inputs[row], "label": int(c)}
            for c in chosen
            for row in rng.permutation(classes[c])[:shots]
        ]

    training = learn(api, "text", [examples(rng.permutation(50)[:20], 10) for _ in range(30)])
    results = []
    for _ in range(20):
        drawn = examples(range(50, 77), 11)
        queries = [e for index, e in enumerate(drawn) if index % 11]
        tasks = [api.adapt(drawn[::11], name) for name in ("text", training["initialization"])]
        answers = [
            api.predict(task, [{"text": q["text"]} for q in queries], top_k=1) for task in tasks
        ]
        results.append(
            [
                100
                * np.mean([p["label"] == q["label"] for p, q in zip(each, queries, strict=True)])
                for each in answers
            ]
        )
    return row("BANKING77, 27-way 1-shot, accuracy (%)", training, results)


def school(space: Workspace, api: Api) -> list[object]:
    dataset, rng = space.dataset("school"), np.random.default_rng(1)
    schools = [
        [
            {"features": dataset.inputs[r], "target": dataset.targets[r]}
            for r in rng.permutation(rows)
        ]
        for rows in by_task(dataset)
    ]
    training, results = learn(api, "tabular", schools[:100]), []
    for rows in schools[100:]:
        tasks = [api.adapt(rows[:10], name) for name in ("tabular", training["initialization"])]
        answers = [
            api.predict(task, [{"features": q["features"]} for q in rows[10:]]) for task in tasks
        ]
        results.append(
            [
                np.sqrt(
                    np.mean(
                        [
                            (p["value"] - q["target"]) ** 2
                            for p, q in zip(each, rows[10:], strict=True)
                        ]
                    )
                )
                for each in answers
            ]
        )
    return row("School, 10 rows, RMSE", training, results)


def rows(space: Workspace) -> Iterator[list[object]]:
    with TemporaryDirectory() as folder, Api(folder) as api:
        yield banking(space, api)
        yield school(space, api)


def main(data: DataFolder, work: WorkFolder = WORK) -> None:
    table(
        "New tasks",
        ["", "The base", "Trained on past tasks", "Change", "Promoted"],
        rows(Workspace(data, work)),
    )


if __name__ == "__main__":
    typer.run(main)
