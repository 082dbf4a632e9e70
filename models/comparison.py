"""How a newly trained initialization compares with the alternatives on held-out tasks."""

from dataclasses import asdict, replace

import torch

from models import evaluation
from models.card import Json
from models.course import Course, run_course, untrained
from models.data.encoding import Progress, silent
from models.data.episodes import Shape
from models.data.material import Stored
from models.evaluation import Method
from models.initialization import Initialization
from models.learners.network import NetworkLearner
from models.recipes import shared_labels

MOST_POOLED_STEPS = 500
FINE_TUNING_STEPS = 10
FINE_TUNING_STEP_SIZES = (0.001, 0.003, 0.01, 0.03, 0.1)


def pooled_baseline(course: Course, shape: Shape, progress: Progress) -> Method:
    """One network trained on all tasks, then fine-tuned at the step size that validates best."""
    card, device, first = course.start.card, course.start.device, course.materials[0]
    tuning = evaluation.draw(
        first.source(course.start, "validation"), shape, course.plan.scored_tasks // 10
    )
    network = card.network
    choices = course.choices
    if not isinstance(course.start.learner, NetworkLearner):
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
        return evaluation.adapted(Initialization(replace(card, learner=settings), theta, device))

    def error(method: Method) -> float:
        value = torch.tensor(evaluation.score(method, tuning).mean).nan_to_num(torch.inf)
        return float(value if tuning[0].support.regression else -value)

    return min(map(tuned, FINE_TUNING_STEP_SIZES), key=error)


def compare(course: Course, trained: Initialization, progress: Progress = silent) -> Json:
    """The `scores` of a card, on the first of the course's materials."""
    plan = course.plan
    shape = Shape(
        sorted(plan.ways)[(len(plan.ways) - 1) // 3],
        sorted(plan.shots)[(len(plan.shots) - 1) // 2],
        plan.queries,
    )
    first = course.materials[0]
    episodes = evaluation.draw(first.source(trained, "test"), shape, plan.scored_tasks, plan.seed)
    methods = {
        "before adaptation": evaluation.unadapted(trained),
        "after adaptation": evaluation.adapted(trained),
        "probe": evaluation.probe,
    }
    # One network can't be pooled over tables of different widths.
    if len({episode.support.x.shape[1:] for episode in episodes}) == 1:
        methods["pooled baseline"] = pooled_baseline(course, shape, progress)
    episodes = [e for e in episodes if e.support.regression == episodes[0].support.regression]
    scores = {}
    for name, method in methods.items():
        scores[name] = asdict(evaluation.score(method, episodes, first.scale.spread))
        progress("Scoring on held-out tasks", len(scores), len(methods))
    if episodes[0].support.regression:
        return {"measure": "mean squared error", "shots": shape.shots, "methods": scores}
    ways = episodes[0].support.y.shape[1]
    return {"measure": "accuracy (%)", "ways": ways, "shots": shape.shots, "methods": scores}
