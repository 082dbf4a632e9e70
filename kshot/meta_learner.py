"""Meta-learning on your own PyTorch module, with the learners that the service runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kshot.models.episodes import Episode, Params, Support, stack_episodes
from kshot.models.errors import KshotError
from kshot.models.learners import learner_class
from kshot.models.learners.base import Learner
from kshot.models.learners.bayesian.mixture import Mixture
from kshot.models.learners.network import NetworkLearner
from kshot.models.networks.custom import ModuleNetwork
from kshot.models.task_types.base import Output
from kshot.models.task_types.custom_loss import LabelLoss, LossFunction, TargetLoss
from kshot.models.training.loop import meta_step, trainable

RawEpisode = Sequence[Tensor]
"""The support set's inputs and answers, and then the queries' inputs and answers."""


@dataclass(frozen=True)
class AdaptedModule:
    """One task's model. Calling it gives the outputs [q, ...] for the inputs [q, ...]."""

    learner: Learner[Any]
    theta: Params
    phi: Any

    def __call__(self, x: Tensor) -> Tensor:
        return self.predict(x).values

    def predict(self, x: Tensor) -> Output:
        """Return the outputs, with their `stddev` if the learner estimates one."""
        return self.learner.predict(self.theta, self.phi, x)


def build_learner(name: str, network: ModuleNetwork, settings: dict[str, Any]) -> Learner[Any]:
    learner = learner_class(name)
    if issubclass(learner, Mixture):
        own = {key: settings.pop(key) for key in settings.keys() & {"components"}}
        inner: Any = build_learner(settings.pop("inner", "maml"), network, settings)
        return learner(inner=inner, **own)
    if not issubclass(learner, NetworkLearner):
        raise KshotError(f"{name} brings its own model, so it can't be put on a module")
    if learner.needs_head and not network.width:
        raise KshotError(f"{name} adds its own head; give `features`, the module's output width")
    return learner(network=network, has_head=bool(network.width), **settings)


class MetaLearner:
    """It learns an initialization of `module` from which few examples are enough.

    `loss` takes the outputs and the answers, and returns a scalar. By default it is cross-entropy
    for class numbers, and mean squared error for other answers.

    With `features`, the module gives that many features, and the learner adds a linear head with
    as many outputs as each task has classes. `vectorize` runs a step's tasks through `vmap`, which
    is much faster for a small module. `settings` are the learner's own, such as `step_size`.
    """

    def __init__(
        self,
        module: nn.Module,
        learner: str = "maml",
        *,
        loss: LossFunction | None = None,
        features: int | None = None,
        vectorize: bool = False,
        **settings: Any,
    ) -> None:
        network = ModuleNetwork(module, features or 0, vectorize)
        self.learner = build_learner(learner, network, settings)
        self.device = next(module.parameters(), torch.empty(0)).device
        self.theta = trainable(self.learner.initial(), self.device)
        """The meta-learned weights, by name. The module itself is never changed."""
        chosen: dict[str, Any] = {"function": loss} if loss else {}
        self._labels, self._targets = LabelLoss((), **chosen), TargetLoss(0, 1, **chosen)

    def parameters(self) -> Iterator[Tensor]:
        return iter(self.theta.values())

    def load_weights(self, theta: Params) -> None:
        """Take on the `theta` of a learner that was made with the same arguments."""
        if theta.keys() != self.theta.keys():
            raise KshotError("the weights are those of another module or another learner")
        self.theta = trainable(theta, self.device)

    def adapt(self, x: Tensor, y: Tensor) -> AdaptedModule:
        """Return the model for the task with the inputs `x` [n, ...] and answers `y` [n, ...]."""
        theta = {name: weight.detach().clone() for name, weight in self.theta.items()}
        with torch.no_grad():
            return AdaptedModule(
                self.learner, theta, self.learner.adapt(theta, self._support(x, y))
            )

    def loss(self, episodes: Iterable[RawEpisode]) -> Tensor:
        """Return the mean meta-objective, which your own training loop can differentiate."""
        learner = self.learner.in_training_mode()
        return torch.stack(
            [learner.batch_loss(self.theta, b) for b in self._batches(episodes)]
        ).mean()

    def fit(
        self,
        episodes: Iterable[RawEpisode],
        steps: int,
        *,
        tasks: int = 4,
        rate: float = 0.003,
        callback: Callable[[int, float], object] | None = None,
    ) -> Self:
        """Take `steps` outer steps on `tasks` episodes each, or fewer if the episodes run out.

        `callback` is given each step's number and its meta-objective.
        """
        learner, waiting = self.learner.in_training_mode(), iter(episodes)
        schedule = learner.optimizer(self.theta, rate, steps)
        for step in range(1, steps + 1):
            if not (batches := self._batches(islice(waiting, tasks))):
                break
            loss = meta_step(learner, self.theta, schedule, batches)
            if callback:
                callback(step, loss)
        return self

    def _support(self, x: Tensor, y: Tensor, classes: int = -1) -> Support:
        """Whole numbers [n] are class numbers. Targets [n] become a column [n, 1]."""
        x, y = x.to(self.device), y.to(self.device)
        if len(x) != len(y):
            raise KshotError(f"there are {len(x)} inputs and {len(y)} answers")
        dtype = next(self.parameters()).dtype
        if y.dim() == 1 and not y.is_floating_point():
            return Support.of(self._labels, x, F.one_hot(y.long(), classes).to(dtype))
        if "target" not in self.learner.answers:
            raise KshotError("this learner needs class numbers as its answers")
        y = y[:, None] if y.dim() == 1 else y
        columns = Support.of(self._targets, x, y.flatten(1).to(dtype))
        return Support(self._targets, x, y, columns.mask, columns.classes, columns.names)

    def _batches(self, episodes: Iterable[RawEpisode]) -> list[Episode]:
        """Return one batch if the episodes have equal shapes, or else a batch for each."""
        prepared = []
        for support_x, support_y, query_x, query_y in episodes:
            classes = -1
            if not support_y.is_floating_point():
                classes = int(max(support_y.max(), query_y.max())) + 1
            parts = (support_x, support_y, classes), (query_x, query_y, classes)
            prepared.append(Episode(*(self._support(*part) for part in parts)))
        if len({tuple(t.shape for part in each for t in part.tensors) for each in prepared}) == 1:
            return [stack_episodes(prepared)]
        return [stack_episodes([each]) for each in prepared]
