"""Every route on a usual input, and on ten times that."""

import io
import time
from collections.abc import Callable, Iterator
from tempfile import TemporaryDirectory

import numpy as np
import typer
from PIL import Image

from benchmarks.report import hardware, table
from benchmarks.traffic import megabytes
from benchmarks.workspace import WORK, DataFolder, Workspace
from harness.samples import as_input, saved
from harness.servers import Api

Timings = dict[str, float]


def life_of_a_task(api: Api, support: list[dict], queries: list[dict]) -> Timings:
    path, timings = "/v1/tasks/sized", {}

    def timed(name: str, method: str, end: str, body: object = None) -> None:
        started = time.perf_counter()
        reply = api.http.request(method, path + end, json=body, timeout=600)
        assert reply.status_code in (200, 201, 204), reply.text
        timings[name] = time.perf_counter() - started

    timed("create", "PUT", "?wait=300", {"support": support[1:]})
    timed("predict", "POST", "/predictions", {"inputs": queries, "top_k": 3})
    timed("add one", "POST", "/examples?wait=300", {"support": support[:1]})
    timed("list examples", "GET", "/examples")
    timed("export", "GET", "/export")
    timed("delete", "DELETE", "")
    return timings


def cases(space: Workspace) -> dict[str, Callable[[int], tuple[list[dict], list[dict]]]]:
    """Each makes a support set and queries of a tenth of the full size, or all of it."""
    sentences, rng = space.dataset("clinc150").inputs, np.random.default_rng(0)
    photos = [
        Image.open(io.BytesIO(content)) for content in space.dataset("trashnet").inputs[::100]
    ]

    def texts(n: int) -> tuple[list[dict], list[dict]]:
        support = [
            {"text": text, "label": row // 10} for row, text in enumerate(sentences[: 1000 * n])
        ]
        return support, [{"text": text} for text in sentences[-100 * n :]]

    def rows(n: int) -> tuple[list[dict], list[dict]]:
        x = rng.normal(size=(1000 * n, 20)).tolist()
        return [{"features": row, "target": row[0] * row[1]} for row in x], [
            {"features": row} for row in x[: 100 * n]
        ]

    def documents(n: int) -> tuple[list[dict], list[dict]]:
        long = [
            {"text": " ".join(sentences[start : start + 5000])[: 10_000 * n]} for start in range(4)
        ]
        return [each | {"label": row % 2} for row, each in enumerate(long[:3])], long[3:]

    def images(n: int) -> tuple[list[dict], list[dict]]:
        size = (round(4000 * (n / 10) ** 0.5), round(3000 * (n / 10) ** 0.5))
        files = [as_input(saved(photo.resize(size), "JPEG", quality=90)) for photo in photos]
        return [each | {"label": row % 2} for row, each in enumerate(files[:5])], files[5:]

    return {
        "10,000 texts, 1,000 classes, 1,000 queries": texts,
        "10,000 rows with targets, 1,000 queries": rows,
        "3 texts of 100,000 characters, 1 query": documents,
        "5 photos of 12 megapixels, 1 query": images,
    }


def rows(space: Workspace) -> Iterator[list[object]]:
    for name, make in cases(space).items():
        with TemporaryDirectory() as folder, Api(folder, preload="text,image") as api:
            small, large = (life_of_a_task(api, *make(n)) for n in (1, 10))
            yield [
                name,
                *(f"{small[k]:.2f} → {large[k]:.2f}" for k in small),
                megabytes(api.process.pid, "VmHWM"),
            ]


def main(data: DataFolder) -> None:
    header = ["Full size", "Create", "Predict", "Add one", "List", "Export", "Delete", "Peak (MB)"]
    table(
        f"Seconds at a tenth of the size → at all of it; {hardware()}",
        header,
        rows(Workspace(data, WORK)),
    )


if __name__ == "__main__":
    typer.run(main)
