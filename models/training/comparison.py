"""How a newly trained initialization compares with the alternatives on held-out tasks."""

from dataclasses import asdict, replace

import numpy as np
import torch

from kshot.models.artifacts.card import Json
from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.sampling.distributions import Material, Stored
from kshot.models.data.sampling.samplers import Shape
from kshot.models.encoders.preprocess_only import Deferred
from kshot.models.episodes import Episode
from kshot.models.evaluation import scoring
from kshot.models.evaluation.scoring import Method, Score
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.progress import Progress
from kshot.models.training.defaults import shared_labels
from kshot.models.training.setup import Course, run_course, untrained

MOST_TASKS = 200
MOST_POOLED_STEPS = 500
FINE_TUNING_STEPS = 10
FINE_TUNING_STEP_SIZES = (0.001, 0.003, 0.01, 0.03, 0.1)


def pooled_baseline(course: Course, shape: Shape, progress: Progress) -> Method:
    """One network trained on all tasks, then fine-tuned at the step size that validates best."""
    card, device, first = course.start.card, course.start.device, course.materials[0]
    tuning = scoring.draw(
        first.source(course.start, "validation"), shape, course.plan.scored_tasks // 10
    )
    network = card.network
    choices = course.choices
    if isinstance(course.start.learner, KernelRidge):
        network = {"name": "mlp", "shape": list(tuning[0].support.x.shape[1:])}
        choices = replace(choices, tasks=4, ways=[shape.ways], shots=[shape.shots], queries=5)
    labels = (
        shared_labels(first.dataset, first.split, "pooled") if isinstance(first, Stored) else []
    )
    learner = {"name": "pooled", "steps": 0}
    card = replace(card, name="the baseline", network=network, learner=learner, labels=labels)
    steps = min(course.plan.steps, MOST_POOLED_STEPS)
    choices = replace(choices, steps=steps, rate=0.003, validations=1)
    start = untrained(card, choices.seed, device, {})
    theta = run_course(Course(start, [first], choices), progress=progress).theta

    def tuned(step_size: float) -> Method:
        settings = learner | {"steps": FINE_TUNING_STEPS, "step_size": step_size}
        return scoring.adapted(Initialization(replace(card, learner=settings), theta, device))

    def error(method: Method) -> float:
        value = torch.tensor(scoring.score(method, tuning).mean).nan_to_num(torch.inf)
        return float(value if tuning[0].support.regression else -value)

    return min(map(tuned, FINE_TUNING_STEP_SIZES), key=error)


def compare(
    course: Course, trained: Initialization, base: Initialization | None, progress: Progress
) -> Json:
    """The `scores` of a card, on the first of the course's materials."""
    plan, first = course.plan, course.materials[0]
    count = min(plan.scored_tasks, MOST_TASKS)
    ways, shots = sorted(plan.ways), sorted(plan.shots)
    shape = Shape(ways[(len(ways) - 1) // 2], shots[(len(shots) - 1) // 3], plan.queries)

    def held_out(material: Material, start: Initialization) -> list[Episode]:
        drawn = scoring.draw(material.source(start, "test"), shape, count, plan.seed)
        return [each for each in drawn if each.support.regression == drawn[0].support.regression]

    episodes = held_out(first, trained)
    methods = {
        "before adaptation": scoring.unadapted(trained),
        "after adaptation": scoring.adapted(trained),
        "probe": scoring.probe,
    }
    if isinstance(trained.encoder, Deferred):  # Its episodes hold no features to fit those on.
        del methods["probe"]
    # One network can't be pooled over tables of different widths.
    elif len({episode.support.x.shape[1:] for episode in episodes}) == 1:
        methods["pooled baseline"] = pooled_baseline(course, shape, progress)
    results, gain = {}, {}
    for name, method in methods.items():
        results[name] = scoring.results(method, episodes, first.scale.spread)
        progress("Scoring on held-out tasks", len(results), len(methods))
    support = episodes[0].support
    if base:
        own = first if base.encoder == trained.encoder else first.encoded(base, None, progress)
        results["base"] = scoring.results(
            scoring.adapted(base), held_out(own, base), own.scale.spread
        )
        change = np.subtract(results["after adaptation"], results["base"])
        gain = {"gain": asdict(Score.of(-change if support.regression else change))}
    scores = {name: asdict(Score.of(values)) for name, values in results.items()}
    sizes = {"shots": shape.shots} | ({} if support.regression else {"ways": support.y.shape[1]})
    measure = "mean squared error" if support.regression else "accuracy (%)"
    return {"measure": measure, **sizes, "methods": scores, **gain}
