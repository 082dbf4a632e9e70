"""`tabular` on real, uncleaned tables, beside a random forest and CatBoost."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

import numpy as np
import pandas as pd
import torch
import typer

from benchmarks.report import table
from benchmarks.table_rivals import DRAWS, RIVALS, Draw, rival_results
from benchmarks.workspace import WORK, DataFolder, WorkFolder
from kshot.models.artifacts.initialization import CPU, Initialization, load_shipped
from kshot.models.data.reading.cells import as_cell
from kshot.models.encoders.table import TEXT_ENCODER
from kshot.models.examples import Example, Input
from kshot.models.inference.adaptation import Task, adapt

UNSEEN = {
    *("breast_cancer", "california_housing", "energy", "heart"),
    *("pima", "telco_churn", "wine_quality", "wine_reviews"),
}
"""No choice in the learner's design was tried out on these tables."""
FREE_TEXT = {"airline_tweets": ["text"], "wine_reviews": ["description", "title"]}
TEXT_ROWS = 200
CALIBRATION_BINS = 10
Z_90 = 1.645


@dataclass(frozen=True)
class Result:
    draw: Draw
    predictions: np.ndarray
    """[q, classes] probabilities, or [q, 1] values."""
    stddev: np.ndarray
    seconds: float

    @property
    def skill(self) -> float:
        return self.draw.skill(self.predictions)


def run(start: Initialization, draw: Draw, columns: Sequence[str] = ()) -> Result:
    """Adapt and predict as the service does. A text initialization gets the columns joined."""

    def inputs(frame: pd.DataFrame) -> list[Input]:
        frame = frame[list(columns)] if columns else frame.drop(columns=draw.answer)
        rows = [{k: as_cell(cell) for k, cell in row.items()} for row in frame.to_dict("records")]
        return rows if start.card.kind == "features" else [" ".join(row.values()) for row in rows]

    answers = zip(inputs(draw.support), draw.support[draw.answer].tolist(), strict=True)
    examples = [Example(value, **{draw.answer: answer}) for value, answer in answers]
    started = time.process_time()
    ((model, _),) = adapt(start, [Task(examples)])
    seconds = time.process_time() - started
    replies = model.predict(inputs(draw.queries))
    if draw.labels:
        scores = [{s["label"]: s["probability"] for s in reply["scores"]} for reply in replies]
        values = [[own.get(label, 0) for label in draw.labels] for own in scores]
    else:
        values = [[reply["value"]] for reply in replies]
    return Result(draw, np.array(values), np.array([r.get("stddev") for r in replies]), seconds)


def calibration_error(results: Sequence[Result]) -> float:
    """Return the expected calibration error of the top label, over all draws of one table."""
    p = np.concatenate([result.predictions for result in results])
    truth = np.concatenate([result.draw.truth(result.draw.queries) for result in results])
    confidence, right = p.max(1), truth[np.arange(len(p)), p.argmax(1)]
    bins = (confidence * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(p))


def base_rate_gap(result: Result) -> float:
    """Return the largest gap, in points, between a class's mean probability and its share."""
    shares = result.draw.truth(result.draw.support).mean(0)
    return 100 * float(np.abs(result.predictions.mean(0) - shares).max())


def coverage(result: Result) -> float:
    errors = np.abs(result.predictions - result.draw.truth(result.draw.queries))[:, 0]
    return 100 * float((errors <= Z_90 * result.stddev).mean())


def spread(values: Sequence[float], digits: int = 1) -> str:
    return f"{fmean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def report_size(size: int, results: dict[str, list[Result]], cache: Path) -> None:
    rivals = {name: [rival_results(r.draw, cache) for r in own] for name, own in results.items()}
    skills, seconds = {}, {}
    for name, own in results.items():
        pairs = list(zip(own, rivals[name], strict=True))
        theirs = [fmean(r.draw.skill(other[rival]) for r, other in pairs) for rival in RIVALS]
        skills[name] = [fmean(r.skill for r in own), *theirs]
        seconds[name] = np.mean([(r.seconds, other["CatBoost seconds"]) for r, other in pairs], 0)
    rows = [[name, *skills[name], *seconds[name]] for name in results]
    for title, names in {"all": results.keys(), "unseen": results.keys() & UNSEEN}.items():
        if names:
            means = np.mean([[*skills[name], *seconds[name]] for name in names], 0)
            rows.append([f"**Mean, {title}**", *means])
    header = ["Table", "`tabular`", *RIVALS, "`tabular` (s)", "CatBoost (s)"]
    table(f"Skill at {size} rows", header, rows)
    classified = [own for own in results.values() if own[0].draw.labels]
    regressed = [own for own in results.values() if not own[0].draw.labels]
    figures = {
        "Smallest lead over the better rival": min(s[0] - max(s[1:]) for s in skills.values()),
        "Median of CatBoost's time over ours": median(b / a for a, b in seconds.values()),
        "Gap to the base rate": spread([fmean(map(base_rate_gap, own)) for own in classified]),
        "Calibration error": spread([*map(calibration_error, classified)], 3),
        "Coverage of 90% intervals": spread([fmean(map(coverage, own)) for own in regressed]),
    }
    table(f"Over the tables, at {size} rows", ["Figure", "Value"], figures.items())


def text_rows(results: dict[str, list[Result]], start: Initialization) -> Iterator[list[object]]:
    text = load_shipped("text")
    for name in sorted(FREE_TEXT.keys() & results.keys()):
        draws, texts = [result.draw for result in results[name]], FREE_TEXT[name]
        others = [c for c in draws[0].support if c not in (*texts, draws[0].answer)]
        parts = [(start, texts), (text, texts), (start, others)]
        alone = [fmean(run(each, draw, columns).skill for draw in draws) for each, columns in parts]
        yield [name, fmean(result.skill for result in results[name]), *alone]


def main(
    data: DataFolder,
    work: WorkFolder = WORK,
    size: Annotated[list[int] | None, typer.Option(help="By default, all sizes.")] = None,
) -> None:
    """Score every Parquet file in DATA/tables. Times are CPU seconds on one thread."""
    torch.set_num_threads(1)
    start, cache = load_shipped("tabular"), work / "tables"
    cache.mkdir(parents=True, exist_ok=True)
    TEXT_ENCODER.load(CPU)
    for rows in size or DRAWS:
        results = {
            path.stem: [run(start, Draw.of(path, rows, number)) for number in range(DRAWS[rows])]
            for path in sorted((data / "tables").glob("*.parquet"))
        }
        report_size(rows, results, cache)
        if rows == TEXT_ROWS:
            header = ["Table", "All columns", "Text alone", "Text alone, `text`", "Others alone"]
            table(f"Skill with free text, at {rows} rows", header, text_rows(results, start))


if __name__ == "__main__":
    typer.run(main)
