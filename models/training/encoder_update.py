"""Meta-training a low-rank update of an encoder's upper layers, through the task's head.

Each step encodes a few small episodes with the updated layers, adapts the head to them, and
backpropagates the queries' loss into the update. The head's own weights stay fixed meanwhile.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.sampling.distributions import DatasetDistribution
from kshot.models.data.sampling.samplers import DatasetSampler, EpisodeSpec
from kshot.models.encoders import low_rank
from kshot.models.encoders.preprocess_only import PreprocessOnly
from kshot.models.encoders.pretrained import ORIGINAL, PretrainedEncoder, View
from kshot.models.episodes import Episode, Params, Support, detached, joined, stack_episodes
from kshot.models.learners.base import Learner
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.progress import Progress, silent
from kshot.models.task_types.base import Output
from kshot.models.training.checkpoints import Checkpoint, CheckpointStore, Run
from kshot.models.training.config import TrainConfig
from kshot.models.training.loop import meta_train
from kshot.models.training.subsets import at_most

DEFAULT_STEPS = {"text": 300, "image": 100}
MAX_ROWS = {"text": 200_000, "image": 3000}
"""Training holds token IDs or pixels in memory, so it reads at most this many rows."""
ROWS_PER_EPISODE = 32
MAX_WAYS = 10
LOGIT_SCALE = 5
MAX_WINDOWS = 2
"""Training reads only the start and the end of a long text."""
RATE_FOR_ONE_STEP, MAX_RATE = 0.07, 0.006
"""The rate falls with the root of the steps, since an update that moves far transfers worse."""
MOMENTUM, WARMUP_STEPS = 0.9, 20
STEPS_PER_VALIDATION_TASK, MIN_VALIDATION_TASKS = 10, 4
CHECKPOINT_NUMBER = 9


@dataclass(frozen=True)
class SmallEpisodeSampler:
    """It draws tasks in proportion to their rows, and about the same number of rows from each."""

    samplers: Sequence[DatasetSampler]

    def sample(self, rng: np.random.Generator, spec: EpisodeSpec, count: int) -> Episode:
        tasks = [(sampler, parts) for sampler in self.samplers for parts in sampler.tasks]
        sizes = np.array([sum(map(len, parts)) for _, parts in tasks])
        sampler, parts = tasks[rng.choice(len(tasks), p=sizes / sizes.sum())]
        parts = [parts[index] for index in rng.permutation(len(parts))[: spec.ways]]
        rows = max(3, ROWS_PER_EPISODE // len(parts))
        return stack_episodes([sampler.data.draw(rng, parts, EpisodeSpec(len(parts), rows - 1, 1))])


@dataclass(frozen=True, kw_only=True)
class ThroughHead(Learner[None]):
    """The objective of the update. Its `theta` is the factors, and it serves no task itself."""

    encoder: PretrainedEncoder
    head: KernelRidge
    head_theta: Params

    @cached_property
    def views(self) -> list[View]:
        """The main view stands in for those that the update can't change.

        An update that is trained beside them learns only what they lack, and transfers worse.
        """
        top = self.encoder.top_views
        return [view if view in top else top[0] for view in self.encoder.parsed_views]

    def initial(self) -> Params:
        if self.encoder.factors:
            return {name: w.float() for name, w in self.encoder.factors.factors.items()}
        return low_rank.initial_factors(self.encoder.load(torch.device("cpu")))

    def adapt(self, theta: Params, support: Support) -> None:
        raise NotImplementedError

    def predict(self, theta: Params, phi: None, x: Tensor) -> Output:
        raise NotImplementedError

    def encode(self, theta: Params, raw: Tensor) -> Tensor:
        """Return the views [n, views, width] of token IDs or pixels, with their gradients."""
        layers = low_rank.trainable_model(self.encoder.load_original(raw.device), theta).layers
        batches = self.encoder.embed(list(raw.cpu().numpy()), raw.device)
        return self.encoder.pool((each.forward(layers) for each in batches), len(raw), self.views)

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """Return the head's mean loss over four splits of the rows into examples and queries.

        Encoding costs far more than the head does, so each row serves several times.
        """
        support, query = episode
        y, raw = torch.cat([support.y, query.y]), [support.x, query.x]
        named = support.names.flatten(1).bool().any(1)
        x = self.encode(theta, joined([*raw, support.names[named]] if named.any() else raw))
        names = x.new_zeros(len(named), *x.shape[1:]).index_put((named,), x[len(y) :])
        rows = Support.of(support.task_type, x[: len(y)], y, support.classes, names)
        members = torch.ones_like(y) if support.regression else y
        rank, size = (members.cumsum(0) * members).sum(1), members @ members.sum(0)
        # The head's own logit scale is near zero on a task that the encoder can't solve yet, so it
        # would silence the gradient of exactly the tasks that have the most to teach.
        scale = 1 if support.regression else LOGIT_SCALE * (1 + math.log(y.shape[1]) / 2)
        losses = []
        for examples, with_names in (
            (rank <= (size / 8).ceil(), True),
            (rank > size - (size / 8).ceil(), False),
            (rank <= (size / 2).ceil(), False),
            (rank > size // 2, True),
        ):
            own, queries = (
                replace(rows.rows(examples), names=names * with_names),
                rows.rows(~examples),
            )
            phi = self.head.adapt(self.head_theta, own)
            losses.append(queries.loss(scale * self.head.scores(self.head_theta, phi, queries.x)))
        return torch.stack(losses).mean() / y.shape[1]

    def optimizer(self, theta: Params, rate: float, steps: int) -> LRScheduler:
        muon = torch.optim.Muon(
            theta.values(), rate, weight_decay=0, momentum=MOMENTUM, adjust_lr_fn="match_rms_adamw"
        )
        return LambdaLR(muon, lambda step: min((step + 1) / WARMUP_STEPS, 1 - step / steps))


def can_update(initialization: Initialization) -> bool:
    """Return whether the initialization is kernel-ridge over a model with a fast forward pass."""
    encoder = initialization.encoder
    return (
        isinstance(encoder, PretrainedEncoder)
        and type(encoder).encode is PretrainedEncoder.encode  # It is one model, and not a pair.
        and initialization.card.kind in MAX_ROWS
        and isinstance(initialization.learner, KernelRidge)
        and len(encoder.load(initialization.device).layers) > 1
    )


def with_update(initialization: Initialization, factors: Params) -> Initialization:
    """Return the initialization with these factors. Its second view keeps the original layers."""
    encoder, theta = initialization.encoder, initialization.theta
    assert isinstance(encoder, PretrainedEncoder)
    theta = theta | {name: factor.half() for name, factor in factors.items()}
    views, depth = list(encoder.views), encoder.parsed_views[0][1]
    if len(views) > 1:
        views[1] = f"{ORIGINAL}{encoder.parsed_views[1][0].removeprefix(ORIGINAL)}:{depth}"
    spec = replace(encoder, views=views, update=low_rank.LowRankUpdate(theta).digest).spec
    return Initialization(replace(initialization.card, encoder=spec), theta, initialization.device)


def train_update(
    initialization: Initialization,
    distributions: Sequence[DatasetDistribution],
    steps: int,
    seed: int,
    store: CheckpointStore | None = None,
    progress: Progress = silent,
) -> Initialization:
    """Return the initialization with an update, or as it was if the update validates no better."""
    card, encoder, head = initialization.card, initialization.encoder, initialization.learner
    assert isinstance(encoder, PretrainedEncoder) and isinstance(head, KernelRidge)
    spec = PreprocessOnly(encoder).spec | (
        {"max_windows": MAX_WINDOWS} if card.kind == "text" else {}
    )
    reader = replace(initialization, card=replace(card, encoder=spec))
    limit = MAX_ROWS[card.kind] // len(distributions)
    read = [at_most(each, limit).encoded(reader, None, progress) for each in distributions]
    training, validation = (
        SmallEpisodeSampler([cast(DatasetSampler, e.sampler(initialization, part)) for e in read])
        for part in ("train", "validation")
    )
    rate = min(MAX_RATE, RATE_FOR_ONE_STEP / steps**0.5)
    config = TrainConfig(
        steps, 2, [MAX_WAYS], [1], 1, rate, seed, validations=1, batched=False,
        scored_tasks=max(MIN_VALIDATION_TASKS, steps // STEPS_PER_VALIDATION_TASK),
    )  # fmt: skip

    def report(run: Run) -> None:
        progress(f"Training the encoder, validation loss {run.best_loss:.4g}", run.step, steps)

    learner = ThroughHead(encoder=encoder, head=head, head_theta=detached(initialization.theta))
    identity = {"card": card.to_json(), "config": asdict(config)}
    checkpoint = Checkpoint(store, CHECKPOINT_NUMBER, identity) if store else None
    torch.manual_seed(seed)
    run = meta_train(
        learner, learner.initial(), config, (training, validation), initialization.device,
        checkpoint, report,
    )  # fmt: skip
    record = {"steps": steps, "steps_run": run.step, "validation_loss": run.curve}
    card = replace(card, training=card.training | {"encoder": record})
    recorded = replace(initialization, card=card)
    return with_update(recorded, run.best) if run.best_loss < run.curve[0][1] else recorded
