"""The import, a long `kshot predict` under edits and a restart, and the time of each command."""

import csv
import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import typer

import kshot
from benchmarks.report import hardware, table
from benchmarks.workspace import DataFolder
from harness.servers import KSHOT, Api, environment
from kshot.models.artifacts.initialization import load_shipped
from kshot.models.data.reading.dataset import read_dataset
from kshot.runtime.process import keep_freed_memory

EDITS = 10
EXAMPLES = 385
"""The task of the long run has five examples for each of BANKING77's 77 classes, on average."""
SMALL = 20
ENCODER_BATCH = 128
IMPORT = """
import sys, time
started = time.perf_counter()
import kshot
kshot.Client()
print(time.perf_counter() - started, "torch" in sys.modules)
"""


def seconds(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def write_table(path, examples):
    with path.open("w", newline="") as file:
        rows = ([f"r{n}", each["text"], each["label"]] for n, each in enumerate(examples))
        csv.writer(file).writerows([["id", "text", "label"], *rows])
    return path


def resident_mebibytes(pid):
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) // 1024 if found else None


def encoder_rate(name, texts):
    """Return the texts a second that the encoder alone prepares and encodes, in this process."""
    keep_freed_memory()  # The service does the same, and encodes a fifth faster for it.
    start = load_shipped(name)

    def encode(part):
        for first in range(0, len(part), ENCODER_BATCH):
            batch = [start.encoder.prepare(text) for text in part[first : first + ENCODER_BATCH]]
            start.encoder.encode(batch, start.device)

    encode(texts[:ENCODER_BATCH])
    return len(texts) / seconds(encode, texts)


def long_run(api, task, examples, count, folder):
    """Yield the figures of one `kshot predict`, during which the task changes and the API stops."""
    own_rate = encoder_rate(
        task.initialization.partition("@")[0], [e["text"] for e in examples[: count // 20]]
    )
    data, out = write_table(folder / "long.csv", islice(cycle(examples), count)), folder / "out.csv"
    version, edits, down, memory = task.version, 0, 0.0, []
    command, started = [KSHOT, "predict", task.id, data, "--out", out], time.perf_counter()
    with subprocess.Popen(command, env=environment(url=api.url)) as run:
        while run.poll() is None:
            time.sleep(0.1)
            with suppress(FileNotFoundError):
                share = json.loads((folder / "out.csv.progress").read_text())["rows"] / count
                if own := resident_mebibytes(run.pid):
                    memory.append((own, resident_mebibytes(api.process.pid)))
                if edits < EDITS and share > edits / (EDITS + 2):
                    task.add(examples[EXAMPLES + edits])
                    edits += 1
                if not down and share > 0.5:
                    down = seconds(api.stop) + seconds(api.start)
    elapsed = time.perf_counter() - started
    with out.open(newline="") as file:
        rows = [(row["id"], row["version"], row["error"]) for row in csv.DictReader(file)]
    yield "The encoder alone, texts a second", f"{own_rate:,.0f}"
    for name, time_taken in (("in all", elapsed), ("without the downtime", elapsed - down)):
        rate = count / time_taken
        yield f"`kshot predict`, {name}", f"{rate:,.0f} ({rate / own_rate:.0%}), {time_taken:.1f} s"
    yield "Edits, and seconds of downtime", f"{edits}, {down:.1f}"
    for index, name in enumerate(("the command", "the service")):
        peaks = [max(part) for part in np.array_split([m[index] for m in memory], 4) if len(part)]
        yield f"Peak MiB of {name} in each quarter", ", ".join(map(str, peaks))
    expected = [(f"r{number}", str(version), "") for number in range(count)]
    yield "Every row once, in order, from one version", run.returncode == 0 and rows == expected


def timings(api, client, examples, name, large, folder):
    """Yield each operation's seconds on a small and a large input."""
    export = folder / "task.safetensors"

    def on_file(*arguments):
        return lambda part: api.run(*arguments, write_table(folder / "part.csv", part))

    def fit(part):
        kshot.FewShotClassifier(name).fit([e["text"] for e in part], [e["label"] for e in part])

    for command in (["--help"], ["tasks", "list"], ["tasks", "show", "long"]):
        yield f"`kshot {' '.join(command[:2])}`", seconds(api.run, *command), "", ""
    yield "`kshot tasks export`", seconds(api.run, "tasks", "export", "long", export), "", ""
    task, model = client.task("long"), kshot.load(export)
    model.predict("load the encoder")
    fit(examples[-SMALL:])
    operations = [
        ("`kshot adapt`", on_file("adapt", "--id", "timed", "--initialization", name), large // 5),
        ("`kshot predict`", on_file("predict", "--format", "csv", "long"), large),
        ("`kshot predict` from an export", on_file("predict", "--format", "csv", export), large),
        ("`kshot evaluate`", on_file("evaluate", "long"), large // 2),
        ("`client.adapt`", lambda part: client.adapt(part, initialization=name), large // 5),
        ("`task.predict`", lambda part: task.predict(part, top_k=1), large),
        ("`kshot.load(…).predict`", lambda part: model.predict(part, top_k=1), large),
        ("`FewShotClassifier.fit`", fit, large // 5),
    ]
    for title, work, size in operations:
        part = examples[SMALL : SMALL + max(size, SMALL)]
        yield title, seconds(work, examples[:SMALL]), f"{len(part):,}", seconds(work, part)
    yield "`kshot tasks delete`", seconds(api.run, "tasks", "delete", "timed"), "", ""


def main(data: DataFolder, count: int = 200_000, initialization: str = "text-fast") -> None:
    print(hardware())
    command = [sys.executable, "-c", IMPORT]
    imports = [subprocess.check_output(command, text=True).split() for _ in range(5)]
    row = median(float(time_taken) for time_taken, _ in imports), imports[0][1]
    table("`import kshot; kshot.Client()`", ["Median seconds of 5", "Imports torch"], [row])
    dataset = read_dataset(data / "banking77.parquet")
    order = np.random.default_rng(0).permutation(len(dataset.inputs))
    examples = [{"text": dataset.inputs[n], "label": dataset.labels[n]} for n in order]
    with (
        TemporaryDirectory() as folder,
        Api(folder, preload=initialization) as api,
        kshot.Client(api.url) as client,
    ):
        task = client.adapt(examples[:EXAMPLES], "long", initialization=initialization)
        figures = long_run(api, task, examples, count, Path(folder))
        table(f"{count:,} texts with `{initialization}`", ["", ""], figures)
        rows = timings(api, client, examples, initialization, count // 20, Path(folder))
        table("Seconds", ["", f"{SMALL} texts, or none", "Large count", "Large"], rows)


if __name__ == "__main__":
    typer.run(main)
