"""An initialization's scores by shots and by adaptation steps, beside their ceiling."""

from collections.abc import Sequence
from dataclasses import dataclass

from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.sampling.samplers import EpisodeSampler, EpisodeSpec
from kshot.models.episodes import Episode
from kshot.models.evaluation import scoring
from kshot.models.evaluation.scoring import Method, Score
from kshot.models.learners.gradient.maml import MAML
from kshot.models.progress import Progress

CEILING_SHOTS = 200


@dataclass(frozen=True)
class EvaluationSweep:
    measure: str
    scores: dict[int, dict[str, Score]]
    """By shots, then by how far the task was adapted."""
    ceiling: Score | None
    sample: Episode
    """One of the tasks with the fewest shots."""


def stages(
    initialization: Initialization, steps: Sequence[int], transductive: bool
) -> dict[str, Method]:
    """By default from no adaptation up to the one that is served."""
    if not steps and not isinstance(initialization.learner, MAML):
        after = scoring.adapted(initialization, None, transductive)
        return {"before adaptation": scoring.unadapted(initialization), "after adaptation": after}
    served = initialization.card.learner.get("steps", 0)
    return {
        f"{count} step{'s' * (count != 1)}": scoring.adapted(initialization, count, transductive)
        for count in sorted(steps or {0, min(1, served), served})
    }


def survey(
    initialization: Initialization,
    source: EpisodeSampler,
    spread: float,
    shapes: Sequence[EpisodeSpec],
    methods: dict[str, Method],
    counts: tuple[int, int],
    seed: int,
    progress: Progress,
) -> EvaluationSweep:
    """`counts` says how many tasks to score for each shape, and for the ceiling."""
    scores: dict[int, dict[str, Score]] = {}
    for shape in shapes:
        progress("Scoring", len(scores), len(shapes) + 1)
        tasks = scoring.draw(source, shape, counts[0], seed)
        scores[shape.shots] = {name: scoring.score(m, tasks, spread) for name, m in methods.items()}
    progress("Training on all of a task's data", len(shapes), len(shapes) + 1)
    whole = scoring.draw(source, shapes[0]._replace(shots=CEILING_SHOTS), counts[1], seed)
    ceiling = scoring.score(scoring.converged(initialization), whole, spread) if whole else None
    (sample,) = scoring.draw(source, shapes[0], 1, seed)
    ways = sample.support.y.shape[1]
    measure = "Mean squared error" if sample.support.regression else f"{ways}-way accuracy (%)"
    return EvaluationSweep(measure, scores, ceiling, sample)
