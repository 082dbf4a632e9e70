"""`text` beside release 0.1.0's, the probe and SetFit, on the same episodes."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from benchmarks import text_rivals
from benchmarks.report import hardware, mean, table
from benchmarks.text_episodes import DESIGN, INTENTS, SETS, UNSEEN, episode_file
from benchmarks.workspace import WORK, DataFolder, WorkFolder, Workspace
from kshot.models.artifacts.initialization import CPU, Initialization, load_shipped
from kshot.models.data.reading.dataset import Dataset
from kshot.models.data.sampling.encoding import encode_dataset
from kshot.models.evaluation import scoring

OURS, UNNAMED, FROZEN, PROBE = "`text`", "Without names", "Without the update", "Probe"
RIVALS = {"release": "0.1.0", "setfit": "SetFit"}
ORIGINAL_VIEW = 1

Results = dict[tuple[str, int], list[tuple[float, float]]]
"""For each method and number of shots, each episode's accuracy and mean confidence, in percent."""


@cache
def results(space: Workspace, start: Initialization, name: str) -> Results:
    path, found = episode_file(space, name), defaultdict(list)
    data = json.loads(path.read_text())
    dataset = Dataset(name, "text", data["texts"], [""] * len(data["texts"]), data["labels"])
    encoded = encode_dataset(start, dataset, space.cache)
    # An update of zero would make the main view equal to that of the original layers.
    views = [ORIGINAL_VIEW, *range(1, encoded.x.shape[1])]
    frozen = replace(encoded, x=encoded.x[:, views], names=encoded.names[:, views])
    head, classes = scoring.adapted(start), np.arange(len(encoded.names))
    methods = {
        OURS: (head, encoded),
        UNNAMED: (head, replace(encoded, names=None)),
        FROZEN: (head, frozen),
        PROBE: (scoring.probe, frozen),
    }

    def add(method: str, key: str, guesses: list[int], confidences: list[float]) -> None:
        hits = np.equal(guesses, encoded.y[data["episodes"][key][1]].numpy())
        found[method, int(key.split("/")[0])].append(
            (100 * hits.mean(), 100 * np.mean(confidences))
        )

    for key, rows in data["episodes"].items():
        for method, (answer, source) in methods.items():
            support, query = source.episode(*map(np.array, rows), classes)
            confidences, guesses = answer(support, query.x).softmax(1).max(1)
            add(method, key, guesses.tolist(), confidences.tolist())
    for rival, method in RIVALS.items():
        if (answers := path.with_suffix(f".{rival}.json")).exists():
            for key, answer in json.loads(answers.read_text()).items():
                add(method, key, *answer)
    return found


def accuracy_rows(all_results: dict[str, Results], shots: Iterable[int]) -> Iterator[list[object]]:
    for k in shots:
        columns = [
            np.array([[accuracy for accuracy, _ in each[m, k]] for each in all_results.values()])
            for m in (RIVALS["release"], PROBE, FROZEN, UNNAMED, OURS)
        ]
        rows = {name: [c[i] for c in columns] for i, name in enumerate(all_results)}
        if len(rows) > 1:
            rows["**mean**"] = [column.mean(0) for column in columns]
        for name, row in rows.items():
            cells = [f"{values.mean():.1f}" if len(values) else "" for values in row]
            yield [k, name, *cells, mean(row[-1] - row[0], sign="+") if len(row[0]) else ""]


def setfit_rows(all_results: dict[str, Results]) -> Iterator[list[object]]:
    gains, shots = [], text_rivals.SETFIT_SHOTS
    for name, each in all_results.items():
        if theirs := [accuracy for accuracy, _ in each[RIVALS["setfit"], shots]]:
            ours = [accuracy for accuracy, _ in each[OURS, shots][: len(theirs)]]
            gains.append(np.mean(ours) - np.mean(theirs))
            yield [name, len(theirs), f"{np.mean(theirs):.1f}", f"{np.mean(ours):.1f}", ""]
    yield ["**mean**", "", "", "", mean(gains, sign="+") if gains else ""]


def calibration_rows(all_results: dict[str, Results]) -> Iterator[list[object]]:
    for name, each in all_results.items():
        cells = [
            " → ".join(
                f"{np.diff(each[method, k]).mean():+.0f}"
                for method in (RIVALS["release"], OURS)
                if each[method, k]
            )
            for k in (1, 2, 5 if name in INTENTS else 8)
        ]
        yield [name, *cells]


def cost_rows(space: Workspace) -> Iterator[list[object]]:
    texts = space.dataset("banking77").inputs[::50][:256]
    for name in ("text-fast", "text"):
        encoder, cells = load_shipped(name).encoder, []
        for size in (1, 16):
            for _ in range(2):  # The first round compiles the kernels.
                started = time.perf_counter()
                for first in range(0, len(texts), size):
                    encoder.encode(texts[first : first + size], CPU)
            cells.append(f"{1000 * (time.perf_counter() - started) / len(texts):.2f}")
        yield [f"`{name}`", encoder.layers_run, *cells]


@torch.no_grad()
def main(
    data: DataFolder,
    work: WorkFolder = WORK,
    part: Annotated[list[str] | None, typer.Option(help="design, unseen or cost")] = None,
    release: Annotated[Path | None, typer.Option(help="The source of release 0.1.0.")] = None,
    setfit: Annotated[int, typer.Option(help="SetFit's episodes for each set.")] = 0,
    file: Annotated[Path | None, typer.Option(help="Score this in place of `text`.")] = None,
) -> None:
    space, parts = Workspace(data, work), part or ["design", "unseen", "cost"]
    start = Initialization.from_bytes(file.read_bytes()) if file else load_shipped("text")
    script = [sys.executable, text_rivals.__file__]
    if release:
        files = [episode_file(space, name) for name in SETS]
        environment = os.environ | {"PYTHONPATH": str(release)}
        subprocess.run([*script, "release", "0", *files], check=True, env=environment)
    if setfit:
        files = [episode_file(space, name) for name in DESIGN]
        subprocess.run([*script, "setfit", str(setfit), *files], check=True)

    def scored(names: Iterable[str]) -> dict[str, Results]:
        return {name: results(space, start, name) for name in names}

    header = ["Shots", "Data", RIVALS["release"], PROBE, FROZEN, UNNAMED, OURS, "Over 0.1.0"]
    gaps = ["Data", "1 shot", "2 shots", "8 shots (5 for intents)"]
    if "design" in parts:
        table("Sets seen in design", header, accuracy_rows(scored(DESIGN), (2, 8)))
        table("SST-5 as two classes", header, accuracy_rows(scored(["sst2"]), (8,)))
        table("Intents", header, accuracy_rows(scored(INTENTS), (1, 5)))
        table("SetFit", ["Data", "Episodes", "SetFit", OURS, "Gain"], setfit_rows(scored(DESIGN)))
        table("Confidence minus accuracy", gaps, calibration_rows(scored(DESIGN | INTENTS)))
    if "unseen" in parts:
        table("Sets unseen in design", header, accuracy_rows(scored(UNSEEN), (1, 2, 8)))
        table("Confidence minus accuracy", gaps, calibration_rows(scored(UNSEEN)))
    if "cost" in parts:
        header = ["", "Layers run", "Alone (ms)", "In batches of 16 (ms)"]
        table(f"Encoding a text, on {hardware()}", header, cost_rows(space))


if __name__ == "__main__":
    typer.run(main)
