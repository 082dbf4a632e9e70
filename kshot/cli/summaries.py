"""Showing a task, and its scores on test examples, on a terminal."""

from collections.abc import Sequence

from kshot.cli.terminal import sanitize, show_table
from kshot.client import Evaluation, Task

MAX_SHOWN_COLUMNS = 5


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def show_task(task: Task) -> None:
    quality = task.get("quality") or {}
    if "classes" in quality:
        rows = [(c["label"], c["examples"], percent(c["accuracy"])) for c in quality["classes"]]
        show_table(["label", "examples", "held-out accuracy"], rows)
    if quality.get("accuracy") is not None:
        low, high = map(percent, quality["interval"])
        print(f"Held-out accuracy: {percent(quality['accuracy'])} ({low} to {high})")
    if quality.get("rmse") is not None:
        print(f"Held-out error (RMSE): {quality['rmse']:.4g}")
    if (baseline := quality.get("baseline")) is not None and "classes" in quality:
        print(f"Always answering the commonest class: {percent(baseline)}")
    elif baseline is not None:
        print(f"Always answering the mean: {baseline:.4g}")
    if task.target_precision and quality.get("threshold") is not None:
        print(f"Accepted at {percent(task.target_precision)}: {percent(quality['coverage'])}")
    elif needed := quality.get("labels_needed"):
        print(f"No answer is accepted yet; that needs about {needed:,} more labels.")
    if columns := quality.get("columns"):
        rows = [
            (c["name"], task.column_types[c["name"]], percent(c["importance"])) for c in columns
        ]
        show_table(["column", "type", "importance"], rows[:MAX_SHOWN_COLUMNS])
    if task.error:
        print(sanitize(f"Error: {task.error}"))
    print(f"Version {task.version} of {task.id} is {task.status}, from {task.initialization}.")


def describe_score(score: Evaluation, difference: bool = False) -> str:
    """Return a version's score, or its difference from the first version's, with the interval."""
    is_accuracy = score.accuracy is not None
    value, interval = score.accuracy if is_accuracy else score.rmse, score.interval
    if difference:
        value, interval = score.difference, score.difference_interval
    if value is None:
        return ""
    form = "+" * difference + (".1%" if is_accuracy else ".4g")
    return f"{value:{form}}" + (
        f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
    )


def show_scores(scores: Sequence[Evaluation], count: int) -> None:
    columns: dict[str, Sequence[object]] = {
        "version": [score.version for score in scores],
        "accuracy" if scores[0].accuracy is not None else "RMSE": [*map(describe_score, scores)],
        "difference": [describe_score(score, difference=True) for score in scores],
        "fixed": [score.fixed for score in scores],
        "broken": [score.broken for score in scores],
        "accepted": [score.coverage and percent(score.coverage) for score in scores],
        "precision": [score.precision and percent(score.precision) for score in scores],
        "unseen labels": [score.unseen or None for score in scores],
    }
    shown = {name: cells for name, cells in columns.items() if set(cells) - {None, ""}}
    rows = (["" if c is None else c for c in row] for row in zip(*shown.values(), strict=True))
    show_table(list(shown), rows, f"On {count:,} test examples, with 95% intervals")
