"""How a newly trained initialization compares with the alternatives on held-out tasks."""

from dataclasses import asdict, replace

import numpy as np
import torch

from kshot.models.artifacts.card import Json
from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.sampling.distributions import DatasetDistribution, TaskDistribution
from kshot.models.data.sampling.samplers import EpisodeSpec
from kshot.models.encoders.preprocess_only import PreprocessOnly
from kshot.models.episodes import Episode
from kshot.models.evaluation import scoring
from kshot.models.evaluation.scoring import Method, Score
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.progress import Progress
from kshot.models.training.defaults import shared_labels
from kshot.models.training.setup import TrainingSetup, run_training, untrained

MAX_TASKS = 200
MAX_POOLED_STEPS = 500
FINE_TUNING_STEPS = 10
FINE_TUNING_STEP_SIZES = (0.001, 0.003, 0.01, 0.03, 0.1)


def pooled_baseline(setup: TrainingSetup, shape: EpisodeSpec, progress: Progress) -> Method:
    """One network trained on all tasks, then fine-tuned at the step size that validates best."""
    card, device, first = (
        setup.initialization.card,
        setup.initialization.device,
        setup.distributions[0],
    )
    tuning = scoring.draw(
        first.sampler(setup.initialization, "validation"), shape, setup.config.scored_tasks // 10
    )
    network = card.network
    options = setup.options
    if isinstance(setup.initialization.learner, KernelRidge):
        network = {"name": "mlp", "shape": list(tuning[0].support.x.shape[1:])}
        options = replace(options, tasks=4, ways=[shape.ways], shots=[shape.shots], queries=5)
    labels = (
        shared_labels(first.dataset, first.split, "pooled")
        if isinstance(first, DatasetDistribution)
        else []
    )
    learner = {"name": "pooled", "steps": 0}
    card = replace(card, name="the baseline", network=network, learner=learner, labels=labels)
    steps = min(setup.config.steps, MAX_POOLED_STEPS)
    options = replace(options, steps=steps, rate=0.003, validations=1)
    initialization = untrained(card, options.seed, device, {})
    theta = run_training(TrainingSetup(initialization, [first], options), progress=progress).theta

    def tuned(step_size: float) -> Method:
        settings = learner | {"steps": FINE_TUNING_STEPS, "step_size": step_size}
        return scoring.adapted(Initialization(replace(card, learner=settings), theta, device))

    def error(method: Method) -> float:
        value = torch.tensor(scoring.score(method, tuning).mean).nan_to_num(torch.inf)
        return float(value if tuning[0].support.regression else -value)

    return min(map(tuned, FINE_TUNING_STEP_SIZES), key=error)


def compare(
    setup: TrainingSetup, trained: Initialization, base: Initialization | None, progress: Progress
) -> Json:
    """The `scores` of a card, on the first of the course's materials."""
    config, first = setup.config, setup.distributions[0]
    count = min(config.scored_tasks, MAX_TASKS)
    ways, shots = sorted(config.ways), sorted(config.shots)
    shape = EpisodeSpec(ways[(len(ways) - 1) // 2], shots[(len(shots) - 1) // 3], config.queries)

    def held_out(distribution: TaskDistribution, initialization: Initialization) -> list[Episode]:
        drawn = scoring.draw(
            distribution.sampler(initialization, "test"), shape, count, config.seed
        )
        return [each for each in drawn if each.support.regression == drawn[0].support.regression]

    episodes = held_out(first, trained)
    methods = {
        "before adaptation": scoring.unadapted(trained),
        "after adaptation": scoring.adapted(trained),
        "probe": scoring.probe,
    }
    if isinstance(
        trained.encoder, PreprocessOnly
    ):  # Its episodes hold no features to fit those on.
        del methods["probe"]
    # One network can't be pooled over tables of different widths.
    elif len({episode.support.x.shape[1:] for episode in episodes}) == 1:
        methods["pooled baseline"] = pooled_baseline(setup, shape, progress)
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
