"""An initialization's scores by shots and by adaptation steps, beside the full-data upper bound."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.sampling.samplers import EpisodeSampler, EpisodeSpec
from kshot.models.episodes import Episode
from kshot.models.evaluation import scoring
from kshot.models.evaluation.scoring import Method, Score
from kshot.models.learners.gradient.maml import MAML
from kshot.models.progress import Progress

UPPER_BOUND_SHOTS = 200


@dataclass
class EvaluationSweep:
    """The scores on the tasks of one type."""

    sample: Episode
    """One of the tasks with the fewest shots."""
    count: int
    """The number of tasks with the fewest shots."""
    scores: dict[int, dict[str, Score]] = field(default_factory=dict)
    """The scores by shots, and then by how far the task was adapted."""
    upper_bound: Score | None = None

    @property
    def measure(self) -> str:
        support = self.sample.support
        metric = support.task_type.metric
        return metric.capitalize() if support.regression else f"{support.y.shape[1]}-way {metric}"


def stages(
    initialization: Initialization, steps: Sequence[int], transductive: bool
) -> dict[str, Method]:
    """Return the methods to score, by default from no adaptation up to the one that is served."""
    if not steps and not isinstance(initialization.learner, MAML):
        after = scoring.adapted(initialization, None, transductive)
        return {"before adaptation": scoring.unadapted(initialization), "after adaptation": after}
    served = initialization.card.learner.get("steps", 0)
    return {
        f"{count} step{'s' * (count != 1)}": scoring.adapted(initialization, count, transductive)
        for count in sorted(steps or {0, min(1, served), served})
    }


def sweep(
    initialization: Initialization,
    sampler: EpisodeSampler,
    specs: Sequence[EpisodeSpec],
    methods: dict[str, Method],
    counts: tuple[int, int],
    seed: int,
    progress: Progress,
) -> list[EvaluationSweep]:
    """Return a sweep for each type of task, since their metrics can't be averaged.

    `counts` says how many tasks to score for each spec, and how many for the upper bound.
    """
    sweeps: dict[str, EvaluationSweep] = {}
    for done, spec in enumerate(specs):
        progress("Scoring", done, len(specs) + 1)
        for tasks in scoring.by_type(scoring.draw(sampler, spec, counts[0], seed)):
            name = tasks[0].support.task_type.name
            found = sweeps.setdefault(name, EvaluationSweep(tasks[0], len(tasks)))
            found.scores[spec.shots] = {k: scoring.score(m, tasks) for k, m in methods.items()}
    progress("Training on all of a task's data", len(specs), len(specs) + 1)
    whole = scoring.draw(sampler, specs[0]._replace(shots=UPPER_BOUND_SHOTS), counts[1], seed)
    for tasks in scoring.by_type(whole):
        if (name := tasks[0].support.task_type.name) in sweeps:
            sweeps[name].upper_bound = scoring.score(scoring.converged(initialization), tasks)
    return list(sweeps.values())
