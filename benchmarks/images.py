"""`image` and `image-large` beside the probe and release 0.1.0, on the same episodes."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor

from benchmarks import image_data
from benchmarks.report import hardware, mean, table
from benchmarks.workspace import WORK, DataFolder, WorkFolder
from kshot.models.artifacts.initialization import CPU, load_shipped
from kshot.models.data.reading.dataset import Dataset, read_dataset
from kshot.models.data.sampling.encoding import encode_dataset, encode_inputs
from kshot.models.data.sampling.samplers import DatasetSampler, EpisodeSpec
from kshot.models.episodes import Episode
from kshot.models.evaluation import scoring
from kshot.runtime.process import keep_freed_memory

SCORED = ["eurosat", "trashnet", "cifar_fs", "dtd10", "solar_cells", "blood_cells", "mnist"]
SHOTS, MAX_WAYS, QUERIES_PER_EPISODE = (1, 2, 5), 20, 80
PROBE_SIDE = 224
RELEASE_VIEWS = 5
"""The first views of `image` are those that release 0.1.0 has."""
MEANINGLESS = {
    "numbers": [str(number) for number in range(MAX_WAYS)],
    "words": [
        "alpha", "bravo", "delta", "echo", "foxtrot", "hotel", "india", "juliet", "kilo", "lima",
        "mike", "november", "oscar", "papa", "quebec", "romeo", "sierra", "tango", "victor", "zulu",
    ],
}  # fmt: skip
TIMED_IMAGES = 40
Results = dict[str, np.ndarray]
"""Each method has its accuracy and mean confidence in percent [episodes, 2]."""

initialization = cache(load_shipped)


@cache
def meaningless_names(kind: str) -> Tensor:
    encoder = initialization("image-large").encoder
    return encoder.encode(encoder.label_texts(MEANINGLESS[kind], {}), CPU).float()


def release_logits(release: Path, episodes: list[Episode]) -> list[Tensor]:
    with NamedTemporaryFile() as file:
        kept = slice(RELEASE_VIEWS)
        torch.save([(s.x[:, kept], s.y, q.x[:, kept]) for s, q in episodes], file.name)
        script = Path(__file__).with_name("image_release.py")
        environment = os.environ | {"PYTHONPATH": str(release)}
        subprocess.run([sys.executable, "-P", script, file.name], env=environment, check=True)
        return torch.load(file.name)


@torch.no_grad()
def score(dataset: Dataset, work: Path, release: Path | None, count: int) -> dict[int, Results]:
    """Return the results on one data set, by the number of shots."""
    small, large = initialization("image"), initialization("image-large")
    usual = replace(small.encoder, views=small.encoder.views[:1], side=PROBE_SIDE)
    encoded = [encode_dataset(each, dataset, work / "cache") for each in (small, large)]
    encoded.append(replace(encoded[0], x=encode_inputs(usual, dataset, CPU, work / "cache")))
    samplers = [DatasetSampler(each, [np.arange(len(each.y))]) for each in encoded]
    ways = min(MAX_WAYS, len(set(dataset.labels)))
    specs = [EpisodeSpec(ways, shots, min(15, QUERIES_PER_EPISODE // ways)) for shots in SHOTS]
    plain, named, probed = (
        [episode for spec in specs for episode in scoring.draw(sampler, spec, count, seed=1)]
        for sampler in samplers
    )
    logits = {"probe": [scoring.probe(s, q.x) for s, q in probed]}
    if release:
        logits["0.1.0"] = release_logits(release, plain)
    logits["image"] = [scoring.adapted(small)(s, q.x) for s, q in plain]
    method = scoring.adapted(large)
    logits["image-large"] = [method(s, q.x) for s, q in named]
    # An episode's classes are in random order, so these names fall on random classes.
    others = {"no names": 0 * meaningless_names("words")}
    for kind, names in (others | {k: meaningless_names(k) for k in MEANINGLESS}).items():
        logits[kind] = [method(replace(s, names=names[:ways]), q.x) for s, q in named]
    results = {
        name: np.array([
            (query.task_type.score(each, query.y), 100 * float(each.softmax(1).amax(1).mean()))
            for each, (_, query) in zip(answers, plain, strict=True)
        ]).reshape(len(SHOTS), count, 2)
        for name, answers in logits.items()
    }  # fmt: skip
    return {shots: {k: v[index] for k, v in results.items()} for index, shots in enumerate(SHOTS)}


def report(results: dict[str, dict[int, Results]]) -> None:
    scored = [name for name in results if name in SCORED]
    methods = list(results[scored[0]][1])
    pairs = [("image", "probe"), ("image", "0.1.0"), ("image-large", "image")]
    pairs = [pair for pair in pairs if pair[1] in methods]
    for shots in SHOTS:
        accuracy = {n: {m: r[shots][m][:, 0] for m in methods} for n, r in results.items()}
        accuracy["**mean**"] = {m: np.mean([accuracy[n][m] for n in scored], 0) for m in methods}
        rows = (
            [name, *(f"{own[m].mean():.1f}" for m in methods)]
            + [mean(own[a] - own[b], sign="+") for a, b in pairs]
            for name, own in accuracy.items()
        )
        header = ["Data", *methods, *(f"{a} over {b}" for a, b in pairs)]
        table(f"Accuracy (%) at {shots} shots", header, rows)
    rows = (
        [name]
        + [" / ".join(f"{np.diff(own[s][m]).mean():+.1f}" for s in SHOTS) for m in methods]
        for name, own in results.items()
    )  # fmt: skip
    table(f"Mean confidence minus accuracy at {SHOTS} shots", ["Data", *methods], rows)


def costs(dataset: Dataset) -> None:
    """Time decoding and encoding. Release 0.1.0 differs only in having fewer views."""
    small, large = (initialization(name).encoder for name in ("image", "image-large"))
    earlier = replace(small, views=small.views[:RELEASE_VIEWS], auto_contrast=False)
    encoders, images = {"0.1.0": earlier, "image": small, "image-large": large}, dataset.inputs

    def milliseconds(encoder, size: int) -> float:
        started = time.perf_counter()
        for first in range(0, TIMED_IMAGES, size):
            encoder.encode([encoder.prepare(each) for each in images[first:][:size]], CPU)
        return 1000 * (time.perf_counter() - started) / TIMED_IMAGES

    rows = (
        [name, *(min(milliseconds(encoder, size) for _ in range(3)) for size in (1, 20))]
        for name, encoder in encoders.items()
    )
    table(f"Milliseconds for an image, on {hardware()}", ["", "Alone", "In batches of 20"], rows)


def main(
    data: DataFolder,
    work: WorkFolder = WORK,
    release: Annotated[Path | None, typer.Option(help="Holds the source of 0.1.0.")] = None,
    sets: list[str] | None = None,
    episodes: int = 50,
    cost: Annotated[bool, typer.Option(help="Time the encoders instead.")] = False,
) -> None:
    def dataset(name: str) -> Dataset:
        return read_dataset(image_data.write(name, data, work / "images"))

    keep_freed_memory()
    if cost:
        costs(dataset("trashnet"))
    else:
        report({n: score(dataset(n), work, release, episodes) for n in sets or [*SCORED, "tints"]})


if __name__ == "__main__":
    typer.run(main)
