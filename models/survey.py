"""An initialization's scores by shots and by adaptation steps, beside their ceiling."""

from collections.abc import Sequence
from dataclasses import dataclass

from models import evaluation
from models.data.episodes import Shape, Source
from models.evaluation import Method, Score
from models.initialization import Initialization
from models.learners.maml import MAML
from models.progress import Progress
from models.support import Episode

CEILING_SHOTS = 200


@dataclass(frozen=True)
class Survey:
    measure: str
    scores: dict[int, dict[str, Score]]
    """By shots, then by how far the task was adapted."""
    ceiling: Score | None
    sample: Episode
    """One of the tasks with the fewest shots."""


def stages(start: Initialization, steps: Sequence[int], transductive: bool) -> dict[str, Method]:
    """By default from no adaptation up to the one that is served."""
    if not steps and not isinstance(start.learner, MAML):
        after = evaluation.adapted(start, None, transductive)
        return {"before adaptation": evaluation.unadapted(start), "after adaptation": after}
    served = start.card.learner.get("steps", 0)
    return {
        f"{count} step{'s' * (count != 1)}": evaluation.adapted(start, count, transductive)
        for count in sorted(steps or {0, min(1, served), served})
    }


def survey(
    start: Initialization,
    source: Source,
    spread: float,
    shapes: Sequence[Shape],
    methods: dict[str, Method],
    counts: tuple[int, int],
    seed: int,
    progress: Progress,
) -> Survey:
    """`counts` says how many tasks to score for each shape, and for the ceiling."""
    scores: dict[int, dict[str, Score]] = {}
    for shape in shapes:
        progress("Scoring", len(scores), len(shapes) + 1)
        tasks = evaluation.draw(source, shape, counts[0], seed)
        scores[shape.shots] = {
            name: evaluation.score(m, tasks, spread) for name, m in methods.items()
        }
    progress("Training on all of a task's data", len(shapes), len(shapes) + 1)
    whole = evaluation.draw(source, shapes[0]._replace(shots=CEILING_SHOTS), counts[1], seed)
    ceiling = evaluation.score(evaluation.converged(start), whole, spread) if whole else None
    (sample,) = evaluation.draw(source, shapes[0], 1, seed)
    ways = sample.support.y.shape[1]
    measure = "Mean squared error" if sample.support.regression else f"{ways}-way accuracy (%)"
    return Survey(measure, scores, ceiling, sample)
