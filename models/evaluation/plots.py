"""A survey as an image."""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kshot.models.artifacts.initialization import Initialization
from kshot.models.encoders.columns import Scale
from kshot.models.errors import KshotError
from kshot.models.evaluation import scoring
from kshot.models.evaluation.scoring import Score
from kshot.models.evaluation.sweep import EvaluationSweep


def draw_scores(
    axes: Axes, survey: EvaluationSweep, lines: dict[str, dict[str, Score]], across: str
) -> None:
    for name, line in lines.items():
        means, intervals = [s.mean for s in line.values()], [s.interval for s in line.values()]
        axes.errorbar(list(line), means, intervals, marker="o", capsize=3, label=name)
    if survey.ceiling:
        axes.axhline(
            survey.ceiling.mean, color="grey", linestyle="--", label="all of a task's data"
        )
    axes.set(xlabel=across, ylabel=survey.measure)


@torch.no_grad()
def draw_curve(
    axes: Axes, survey: EvaluationSweep, initialization: Initialization, scale: Scale
) -> None:
    support, query = survey.sample
    known = torch.cat([support.x, query.x])
    x = torch.linspace(float(known.min()), float(known.max()), 200)[:, None]
    methods = {
        "before": scoring.unadapted(initialization),
        "after": scoring.adapted(initialization),
    }
    for (when, method), style in zip(methods.items(), (":", "-"), strict=True):
        y = method(support, x).cpu() * scale.spread + scale.mean
        axes.plot(x, y, style, label=f"{when} adaptation")
    for part, style, name in ((query, "k.", "truth"), (support, "r^", "examples")):
        axes.plot(part.x, part.y * scale.spread + scale.mean, style, label=name)
    axes.set(xlabel="input, as the model scales it", ylabel="target")


def plot(survey: EvaluationSweep, initialization: Initialization, scale: Scale, path: Path) -> None:
    support = survey.sample.support
    has_curve = support.regression and support.x.shape[1:] == (1,)
    figure = Figure(figsize=(4.5 * (2 + has_curve), 4), layout="constrained")
    panels = figure.subplots(1, 2 + has_curve)
    stages = next(iter(survey.scores.values()))
    by_shots = {s: {str(k): row[s] for k, row in survey.scores.items()} for s in stages}
    draw_scores(panels[0], survey, by_shots, "shots")
    draw_scores(
        panels[1], survey, {f"{k}-shot": row for k, row in survey.scores.items()}, "adaptation"
    )
    if has_curve:
        draw_curve(panels[2], survey, initialization, scale)
    for axes in panels:
        axes.legend(frameon=False)
    figure.suptitle(initialization.card.name)
    try:
        figure.savefig(path)
    except ValueError as error:
        raise KshotError(f"{path.name}: {error}") from None
