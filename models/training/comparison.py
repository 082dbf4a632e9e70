"""How a newly trained initialization compares with the alternatives on held-out tasks."""

import math
from dataclasses import asdict, replace
from statistics import fmean

from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.sampling.distributions import TaskDistribution
from kshot.models.data.sampling.samplers import EpisodeSampler, EpisodeSpec
from kshot.models.encoders.low_rank import split_factors
from kshot.models.encoders.preprocess_only import PreprocessOnly
from kshot.models.episodes import Episode
from kshot.models.evaluation import scoring
from kshot.models.evaluation.scoring import Method
from kshot.models.examples import Json
from kshot.models.learners.network import NetworkLearner
from kshot.models.progress import Progress
from kshot.models.training.cards import shared_labels
from kshot.models.training.setup import TrainingSetup, run_training, untrained

MAX_TASKS = 200
MAX_POOLED_STEPS = 500
FINE_TUNING_STEPS = 10
FINE_TUNING_STEP_SIZES = (0.001, 0.003, 0.01, 0.03, 0.1)


def pooled_baseline(setup: TrainingSetup, spec: EpisodeSpec, progress: Progress) -> Method:
    """Train one network on all tasks, and fine-tune it at the step size that validates best."""
    initialization, first, options = setup.initialization, setup.distributions[0], setup.options
    sampler, device = first.sampler(initialization, "validation"), initialization.device
    tuning = scoring.draw(sampler, spec, max(1, setup.config.scored_tasks // 10))
    network, support = initialization.card.network, tuning[0].support
    if initialization.learner.family != NetworkLearner.family:
        network = {"name": "mlp", "shape": list(support.x.shape[1:])}
        options = replace(options, tasks=4, ways=[spec.ways], shots=[spec.shots], queries=5)
    learner, labels = {"name": "pooled", "steps": 0}, shared_labels(first, everywhere=True)
    card = replace(
        initialization.card, name="the baseline", network=network, learner=learner, labels=labels
    )
    steps = min(setup.config.steps, MAX_POOLED_STEPS)
    options = replace(options, steps=steps, rate=0.003, validations=1)
    factors, _ = split_factors(initialization.theta)
    baseline = TrainingSetup(untrained(card, options.seed, device, factors), [first], options)
    theta = run_training(baseline, progress=progress).theta

    def tuned(step_size: float) -> Method:
        settings = learner | {"steps": FINE_TUNING_STEPS, "step_size": step_size}
        return scoring.adapted(Initialization(replace(card, learner=settings), theta, device))

    def error(method: Method) -> float:
        mean = scoring.score(method, tuning).mean
        return math.inf if math.isnan(mean) else mean if support.regression else -mean

    return min(map(tuned, FINE_TUNING_STEP_SIZES), key=error)


def one_type(sampler: EpisodeSampler, spec: EpisodeSpec, count: int, seed: int) -> list[Episode]:
    """Draw episodes, and keep those of the first one's type, since metrics can't be mixed."""
    return scoring.by_type(scoring.draw(sampler, spec, count, seed))[0]


def gain_over_base(
    pairs: list[tuple[TaskDistribution, Initialization]], spec: EpisodeSpec, count: int, seed: int
) -> Json:
    """Return the gain of the first initialization over the second, with its 95% interval.

    Episodes from one held-out task share its rows, so they are not independent. The interval is
    therefore taken over the mean gains of disjoint parts, and is `None` if there is only one.
    """
    means = []
    for distribution, initialization in pairs:
        samplers = distribution.independent_samplers(initialization, count)
        parts = [
            one_type(sampler, spec, count // len(samplers), seed + number)
            for number, sampler in enumerate(samplers)
        ]
        method = scoring.adapted(initialization)
        means.append([fmean(scoring.results(method, part)) for part in parts])
    gains = [
        part[0].support.task_type.gain(ours, theirs)
        for part, ours, theirs in zip(parts, *means, strict=True)
    ]
    interval = scoring.student_interval(gains) if len(gains) > 1 else None
    return {"mean": fmean(gains), "interval": interval}


def compare(
    setup: TrainingSetup, trained: Initialization, base: Initialization | None, progress: Progress
) -> Json:
    """Return a card's `scores`, measured on the first of the data sets."""
    config, first = setup.config, setup.distributions[0]
    count, ways, shots = (
        min(config.scored_tasks, MAX_TASKS),
        sorted(config.ways),
        sorted(config.shots),
    )
    spec = EpisodeSpec(ways[(len(ways) - 1) // 2], shots[(len(shots) - 1) // 3], config.queries)
    episodes = one_type(first.sampler(trained, "test"), spec, count, config.seed)
    methods = {
        "before adaptation": scoring.unadapted(trained),
        "after adaptation": scoring.adapted(trained),
    }
    if not isinstance(trained.encoder, PreprocessOnly):  # Its episodes hold no features.
        methods["probe"] = scoring.probe
        # One network can't be pooled over tables of different widths.
        if len({episode.support.x.shape[1:] for episode in episodes}) == 1:
            methods["pooled baseline"] = pooled_baseline(setup, spec, progress)
    scores: Json = {}
    for name, method in methods.items():
        scores[name] = asdict(scoring.score(method, episodes))
        progress("Scoring on held-out tasks", len(scores), len(methods))
    support = episodes[0].support
    sizes = {"shots": spec.shots} | ({} if support.regression else {"ways": support.y.shape[1]})
    found = {"measure": support.task_type.metric, **sizes, "methods": scores}
    if base:
        own = first if base.encoder == trained.encoder else first.encoded(base, None, progress)
        same = one_type(own.sampler(base, "test"), spec, count, config.seed)
        scores["base"] = asdict(scoring.score(scoring.adapted(base), same))
        found["base"] = base.reference
        found["gain"] = gain_over_base([(first, trained), (own, base)], spec, count, config.seed)
    return found
