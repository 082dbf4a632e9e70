"""Drawing the results of an evaluation."""

from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kshot.models.artifacts.initialization import Initialization
from kshot.models.episodes import Episode
from kshot.models.errors import KshotError
from kshot.models.evaluation import scoring
from kshot.models.evaluation.scoring import Score
from kshot.models.evaluation.sweep import EvaluationSweep
from kshot.models.task_types.regression import Regression


def draw_scores(
    axes: Axes, sweep: EvaluationSweep, lines: dict[str, dict[str, Score]], across: str
) -> None:
    for name, line in lines.items():
        means, intervals = [s.mean for s in line.values()], [s.interval for s in line.values()]
        axes.errorbar(list(line), means, intervals, marker="o", capsize=3, label=name)
    if bound := sweep.upper_bound:
        axes.axhline(bound.mean, color="grey", linestyle="--", label="all of a task's data")
    axes.set(xlabel=across, ylabel=sweep.measure)


@torch.no_grad()
def draw_curve(axes: Axes, episode: Episode, initialization: Initialization) -> None:
    """Draw the fit to a task of one feature, before and after adaptation."""
    support, query = episode
    task_type = support.task_type
    assert isinstance(task_type, Regression)
    known = torch.cat([support.x, query.x])
    x = torch.linspace(float(known.min()), float(known.max()), 200)[:, None]
    for when, method, style in (
        ("before", scoring.unadapted, ":"),
        ("after", scoring.adapted, "-"),
    ):
        y = task_type.decode(method(initialization)(support, x).cpu())
        axes.plot(x, y, style, label=f"{when} adaptation")
    for part, style, name in ((query, "k.", "truth"), (support, "r^", "examples")):
        axes.plot(part.x, task_type.decode(part.y), style, label=name)
    axes.set(xlabel="input, as the model scales it", ylabel="target")


def plot(sweeps: Sequence[EvaluationSweep], initialization: Initialization, path: Path) -> None:
    """Draw a row of panels for each sweep."""
    support = sweeps[0].sample.support
    has_curve = len(sweeps) == 1 and support.regression and support.x.shape[1:] == (1,)
    figure = Figure(figsize=(4.5 * (2 + has_curve), 4 * len(sweeps)), layout="constrained")
    rows = figure.subplots(len(sweeps), 2 + has_curve, squeeze=False)
    for panels, sweep in zip(rows, sweeps, strict=True):
        stages = next(iter(sweep.scores.values()))
        by_stage = {s: {str(k): row[s] for k, row in sweep.scores.items()} for s in stages}
        by_shots = {f"{k}-shot": row for k, row in sweep.scores.items()}
        draw_scores(panels[0], sweep, by_stage, "shots")
        draw_scores(panels[1], sweep, by_shots, "adaptation")
        if has_curve:
            draw_curve(panels[2], sweep.sample, initialization)
    for axes in figure.axes:
        axes.legend(frameon=False)
    figure.suptitle(initialization.card.name)
    try:
        figure.savefig(path)
    except ValueError as error:
        raise KshotError(f"{path.name}: {error}") from None
