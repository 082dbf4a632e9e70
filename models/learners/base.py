"""The interface of a learner. Training, evaluation and serving all go through these methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor
from torch.func import vmap
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler

from kshot.models.artifacts.card import Card
from kshot.models.data.sampling.samplers import EncodedDataset, EpisodeSampler, MixedSampler, Rows
from kshot.models.encoders.base import Encoder
from kshot.models.episodes import Episode, Params, Support, stack
from kshot.models.errors import KshotError
from kshot.models.examples import Answer, Json
from kshot.models.learners.state import flatten, unflatten
from kshot.models.progress import Progress
from kshot.models.task_types.base import Output
from kshot.models.training.config import TrainConfig
from kshot.models.training.options import TrainOptions

State = TypeVar("State")


class Diagnostics(NamedTuple):
    """What a learner finds out about a task while it adapts."""

    loo_outputs: Tensor | None = None
    """[n, N] what `predict` would give each example had it been left out. It gives `quality`."""
    responsibilities: Tensor | None = None
    """[components] how well each of a mixture's components fits."""
    strength: Tensor | None = None
    """The factor that a deep task's adapters are multiplied by."""
    importance: Tensor | None = None
    """[slots] how much each part of an encoded row matters. The encoder's `report` names them."""


@dataclass(frozen=True, kw_only=True)
class Learner(ABC, Generic[State]):
    """Pure functions of `theta`, the meta-learned weights, and `phi`, one task's `State`.

    A subclass needs `state_class`, `initial`, `adapt` and `predict`. The rest has defaults.
    """

    known_labels: int = 0
    """The number of labels that mean the same in every task, and so get weights of their own."""

    state_class: ClassVar[type]
    """The dataclass that `adapt` returns. `state.py` says what its fields can hold."""
    answers: ClassVar[Collection[str]] = ("label", "target")
    family: ClassVar[str] = ""
    """Training can go on from the weights of any learner of the same family."""
    general: ClassVar[bool] = False
    """Whether one initialization serves labels and targets from any domain."""
    needs_base: ClassVar[bool] = False
    """Whether it can only be trained on top of another initialization."""
    slow: ClassVar[bool] = False
    """Whether adapting takes seconds even for a small task."""
    zero_shot: ClassVar[bool] = False
    """Whether a class may have a name and no example."""
    cross_validates: ClassVar[bool] = False
    """Whether `diagnostics` gives each example's leave-one-out output."""
    keeps_examples: ClassVar[bool] = False
    """Whether `phi` holds the examples' features, which `neighbor_features` returns."""

    @abstractmethod
    def initial(self) -> Params:
        """Return `theta` before meta-training."""

    @abstractmethod
    def adapt(self, theta: Params, support: Support) -> State:
        """Return `phi` for one task."""

    @abstractmethod
    def predict(self, theta: Params, phi: State, x: Tensor) -> Output:
        """Answer the queries `x` [q, ...]. Each answer must depend on its own query alone."""

    # Serving.

    def adapt_semi_supervised(
        self, theta: Params, support: Support, unlabeled: Tensor | None
    ) -> State:
        """Return `phi` for a task with `unlabeled` inputs [u, ...], which most learners ignore."""
        return self.adapt(theta, support)

    def neighbor_features(self, theta: Params, phi: State, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return features of the queries [q, d] and of the examples [n, d] that `phi` keeps.

        Two unrelated inputs lie at a squared distance of about 2, and other rows may follow the n.
        If no examples are kept, the outputs stand in as the queries' features.
        """
        outputs = self.predict(theta, phi, x).values
        return outputs, outputs[:0]

    def diagnostics(self, phi: State) -> Diagnostics:
        return Diagnostics()

    def compact(self, phi: State) -> State:
        """Return `phi` as it is stored and served, without what only `diagnostics` needs."""
        return phi

    def reporting(self, progress: Progress) -> Self:
        """Return the same learner, telling `progress` how far a long adaptation is."""
        return self

    def with_encoder(self, encoder: Encoder) -> Self:
        """Return the learner that runs this encoder itself. Most learners only read its output."""
        return self

    def vectorizes(self, tasks: Support) -> bool:
        """Say whether `vmap` is the fastest way through this batch of tasks."""
        return False

    def adapt_each(self, theta: Params, supports: Sequence[Support]) -> list[State]:
        return [self.adapt(theta, support) for support in supports]

    def adapt_batch(self, theta: Params, supports: Sequence[Support]) -> list[State]:
        """Adapt to several tasks of any sizes. A result may have extra classes as padding."""
        sizes = [support.y.numel() for support in supports]
        alike = len({(support.x.shape[1:], support.task_type.name) for support in supports}) == 1
        little_padding = max(sizes) * len(sizes) <= 2 * sum(sizes)
        if len(supports) > 1 and alike and little_padding:
            batch = stack(supports)
            if self.vectorizes(batch):
                adapt = vmap(lambda own: flatten(self.adapt(theta, batch.with_tensors(own))))
                phi = adapt(batch.tensors)
                return [
                    unflatten(self.state_class, dict(zip(phi, own, strict=True)))
                    for own in zip(*map(torch.unbind, phi.values()), strict=True)
                ]
        return self.adapt_each(theta, supports)

    def predict_each(
        self, theta: Params, phis: Sequence[State], xs: Sequence[Tensor]
    ) -> list[Output]:
        """Answer the queries of several tasks."""
        return [self.predict(theta, phi, x) for phi, x in zip(phis, xs, strict=True)]

    def unadapted(self, theta: Params, support: Support, x: Tensor) -> Tensor:
        """Return the outputs [q, N] that `theta` gives before adaptation."""
        return support.y.new_zeros(len(x), support.y.shape[1])

    # Meta-training.

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """Return the loss on the queries after adapting. Validation measures this."""
        phi = self.adapt(theta, episode.support)
        return episode.query.loss(self.predict(theta, phi, episode.query.x).values)

    def loss(self, theta: Params, episode: Episode) -> Tensor:
        """Return the meta-objective on one task."""
        return self.query_loss(theta, episode)

    def batch_loss(self, theta: Params, batch: Episode) -> Tensor:
        return self.map_tasks(partial(self.loss, theta), batch).mean()

    def validation_loss(self, theta: Params, batch: Episode) -> Tensor:
        return self.map_tasks(partial(self.query_loss, theta), batch).mean()

    def map_tasks(self, work: Callable[[Episode], Tensor], batch: Episode) -> Tensor:
        """Return `work`'s results [tasks, ...] for the episodes of a batch."""
        if len(batch.support.y) > 1 and self.vectorizes(batch.support):
            return batch.vmap(work)
        return torch.stack([work(episode) for episode in batch.tasks()])

    def optimizer(self, theta: Params, rate: float, steps: int) -> LRScheduler:
        """Return the outer optimizer, inside its learning-rate schedule."""
        fused = all(weight.is_cpu or weight.is_cuda for weight in theta.values())
        return CosineAnnealingLR(torch.optim.Adam(theta.values(), rate, fused=fused), steps)

    def in_training_mode(self) -> Self:
        """Return the learner that meta-training steps use, with any dropout switched on."""
        return self

    def inherit(self, fresh: Params, earlier: Params) -> Params:
        """Return the `theta` to start from, given another initialization's, `earlier`."""
        return {name: earlier.get(name, weight) for name, weight in fresh.items()}

    def fit_domain(self, data: EncodedDataset, tasks: Sequence[Rows]) -> Params:
        """Return the weights that a closed form learns from one domain's training tasks."""
        return {}

    def episode_sampler(self, samplers: Sequence[EpisodeSampler]) -> EpisodeSampler:
        """Combine the samplers of all training sets, with any augmentation that it needs."""
        return MixedSampler(samplers)

    # The defaults of a new initialization, and the way back from its card.

    def default_config(self, card: Card) -> TrainConfig:
        if card.kind == "image":
            return TrainConfig(5000, tasks=4, ways=[5], shots=[1, 5], queries=5, rate=0.003)
        shots = [5, 10, 20] if card.answers == ["target"] else [1, 3, 5, 10]
        return TrainConfig(3000, tasks=25, ways=[5], shots=shots, queries=20, rate=0.003)

    @classmethod
    def default_settings(cls, answer: Answer, chosen: Json, earlier: Json) -> Json:
        """Return the fields that a card sets, each with its default.

        `chosen` holds the user's settings, and `earlier` those of the base's card, if any.
        """
        return {}

    @classmethod
    def network_spec(cls, encoder: Encoder, shape: Sequence[int], network: str | None) -> Json:
        """Return a new card's `network`, for encoded inputs of this shape."""
        if network:
            raise KshotError("this learner takes no `network`")
        return {"name": "none", "shape": list(shape)}

    @classmethod
    def can_start_from(cls, other: "type[Learner[State]]") -> bool:
        return other is cls or (bool(cls.family) and other.family == cls.family)

    @classmethod
    def derive_card(cls, base: Card, options: TrainOptions) -> Card:
        """Return the card with the encoder and network for training on from `base`."""
        if options.network or options.encoder:
            raise KshotError("`base` brings its own network and encoder")
        return base

    @classmethod
    def from_card(cls, card: Card) -> Self:
        return cls(known_labels=len(card.labels), **card.learner_settings)
