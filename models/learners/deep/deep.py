"""Gradient steps on adapters inside the encoder, and then the usual head on what it gives.

A head can't leave out an example that the adapters have seen. So adapters are tuned three times,
each without a third of the examples, and only that third is scored under them. The task gets
their mean, at the strength that scores best, which may be none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kshot.models.artifacts.card import Card
from kshot.models.data.sampling.augmentation import BlurredSampler
from kshot.models.data.sampling.samplers import EpisodeSampler
from kshot.models.encoders import build_encoder
from kshot.models.encoders.preprocess_only import PreprocessOnly
from kshot.models.episodes import Episode, Params, Support, joined
from kshot.models.errors import KshotError
from kshot.models.examples import Answer, Json
from kshot.models.learners.base import Diagnostics, Learner
from kshot.models.learners.deep.adapters import DOWN, UP, Adapters
from kshot.models.learners.deep.tuner import Tuner
from kshot.models.learners.kernel.base import calibration_rows, rank_in_class
from kshot.models.learners.kernel.calibration import fit_logit_scale
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.learners.kernel.kernels import build_kernel
from kshot.models.learners.kernel.state import KernelState
from kshot.models.progress import Progress, silent
from kshot.models.task_types.base import Output
from kshot.models.training.config import TrainConfig
from kshot.models.training.options import TrainOptions

FOLDS = 3
STRENGTHS = (0.5, 1.0, 1.75, 3.0)
MIN_SCORED = 8
STANDARD_ERRORS = 0.25
"""Adapters are used if the cross-validated loss falls by this many standard errors."""
LOWER_TAIL = 0.2
TASKS_PER_PASS = 16


@dataclass(frozen=True)
class DeepState:
    head: KernelState
    adapters: Params
    strength: Tensor


class Trial(NamedTuple):
    """The examples' leave-one-out results at one strength, under adapters that never saw them."""

    strength: float
    scores: Tensor
    """[n, N]"""
    logit_scale: Tensor
    losses: Tensor
    """The cross-entropy of each example that is in a fold."""
    lower_tail_mean: Tensor
    """The mean of the lowest in-distribution scores, which `unknown`'s thresholds follow."""


def folds_of(y: Tensor) -> Tensor:
    """Return each example's fold [n], stratified by class. A class's only example gets -1."""
    rank, first = rank_in_class(y) + 1, y.argmax(0)[y.argmax(1)]
    return torch.where(y @ y.sum(0) > 1, (rank + first) % FOLDS, -1)


def cross_validate(
    y: Tensor, folds: Tensor, prior_scale: Tensor, strength: float, heads: Sequence[KernelState]
) -> Trial:
    """Score each example by the head whose adapters were tuned without its fold."""

    def by_fold(results: Sequence[Tensor | None], own: Tensor) -> Tensor:
        stacked = torch.stack([each for each in results if each is not None])
        return stacked[own.clamp(min=0), torch.arange(len(own), device=y.device)]

    scores, scored = by_fold([head.loo_scores for head in heads], folds), folds >= 0
    scale = fit_logit_scale(prior_scale.log(), scores[scored], y[scored])
    losses = -((scores * scale).log_softmax(1) * y).sum(1)[scored]
    rows = calibration_rows(y)
    nearest = by_fold([head.loo_nearest for head in heads], folds[rows])
    values = heads[0].detector.in_distribution_score(nearest, scores[rows])[scored[rows]].sort()[0]
    return Trial(strength, scores, scale, losses, values[: int(LOWER_TAIL * len(values))].mean())


def scaled(adapters: Params, strength: float) -> Params:
    return {DOWN: adapters[DOWN], UP: adapters[UP] * strength}


def has_name(support: Support) -> Tensor:
    return support.names.flatten(1).bool().any(1)


def with_names(support: Support) -> Support:
    """Return the support set with the label names appended as further examples."""
    named = has_name(support)
    if not named.any():
        return support
    classes = torch.eye(len(named), device=named.device)[named]
    return Support.of(
        support.task_type,
        joined([support.x, support.names[named]]),
        torch.cat([support.y, classes]),
    )


def encoded(support: Support, views: Tensor) -> Support:
    """Return the head's support set, given the `views` of the rows of `with_names`."""
    names = views.new_zeros(support.y.shape[1], *views.shape[1:])
    names[has_name(support)] = views[len(support.y) :]
    return replace(support, x=views[: len(support.y)], names=names)


@dataclass(frozen=True, kw_only=True)
class Deep(Learner[DeepState]):
    """`theta` holds the head's weights too, which are inherited and not trained here."""

    network: Adapters
    head: KernelRidge
    steps: int
    step_size: float
    progress: Progress = silent

    state_class = DeepState
    answers = ("label",)
    needs_base = True
    slow = True
    cross_validates = True
    keeps_examples = True

    @property
    def tuner(self) -> Tuner:
        return Tuner(network=self.network, steps=self.steps, step_size=self.step_size)

    def initial(self) -> Params:
        return self.head.initial() | self.tuner.initial()

    def inherit(self, fresh: Params, earlier: Params) -> Params:
        return self.head.inherit(fresh, earlier)

    def with_encoder(self, encoder: Any) -> Self:
        return replace(self, network=replace(self.network, encoder=encoder.inner))

    def reporting(self, progress: Progress) -> Self:
        return replace(self, progress=progress)

    def tuned(self, theta: Params, support: Support, run: int = 0) -> Params:
        """Return the adapters after the gradient steps. `run` seeds the augmentation."""

        def progress(stage: str, done: int, total: int) -> None:
            self.progress(stage, run * total + done, FOLDS * total)

        prefix, examples = self.network.prefix, with_names(support)
        rng = np.random.default_rng(run)
        size = min(prefix.minibatch, len(examples.y))
        copies = min(prefix.copies, 1 + self.steps * size // len(examples.y))
        tokens = torch.cat([prefix.tokens(examples.x, rng) for _ in range(copies)])
        tuner = replace(self.tuner, minibatch=size, progress=progress)
        repeated = Support.of(support.task_type, tokens, examples.y.repeat(copies, 1))
        return tuner.adapt(theta, repeated).weights

    def views(self, raw: Tensor, adapters: Sequence[Params]) -> list[Tensor]:
        """Return the views [n, views, width] under each of the `adapters`."""
        hooks, parts = [self.network.hook([each]) for each in adapters], []
        chunks = self.network.chunks(raw)
        for chunk in chunks:
            for views in self.network.views(chunk, hooks):
                parts.append(views)
                self.progress("scoring", len(parts), len(chunks) * len(hooks))
        return [torch.cat(parts[index :: len(hooks)]) for index in range(len(hooks))]

    def adapt(self, theta: Params, support: Support) -> DeepState:
        folds, raw = folds_of(support.y), with_names(support).x
        runs = range(FOLDS if (folds >= 0).sum() >= MIN_SCORED else 0)
        tuned = [self.tuned(theta, support.rows(folds != run), run) for run in runs]
        tried = [scaled(each, strength) for strength in STRENGTHS for each in tuned]
        views = self.views(raw, [scaled(theta, 0), *tried])
        heads = (self.head.adapt(theta, encoded(support, each)) for each in views)
        frozen = next(heads)
        untuned = DeepState(frozen, scaled(theta, 0), support.y.new_zeros(()))
        if not tuned:
            return untuned
        assert frozen.logit_scale is not None and frozen.detector.thresholds is not None
        trial = partial(cross_validate, support.y, folds, frozen.logit_scale)
        before = trial(0, [frozen] * FOLDS)
        trials = (trial(strength, list(islice(heads, FOLDS))) for strength in STRENGTHS)
        best = min(trials, key=lambda each: float(each.losses.mean()))
        gains = before.losses - best.losses
        if not gains.mean() > STANDARD_ERRORS * gains.std() / len(gains) ** 0.5:
            return untuned
        mean = {name: torch.stack([each[name] for each in tuned]).mean(0) for name in (DOWN, UP)}
        adapters = scaled(mean, best.strength)
        head = self.head.adapt(theta, encoded(support, self.views(raw, [adapters])[0]))
        # The adapters have seen this head's examples, so it takes the frozen head's calibration,
        # moved as far as cross-validation moved it.
        thresholds = frozen.detector.thresholds + best.lower_tail_mean - before.lower_tail_mean
        head = replace(
            head,
            detector=replace(head.detector, thresholds=thresholds),
            logit_scale=frozen.logit_scale * best.logit_scale / before.logit_scale,
            loo_scores=best.scores,
        )
        return DeepState(head, adapters, support.y.new_tensor(best.strength))

    def neighbor_features(self, theta: Params, phi: DeepState, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.neighbor_features(theta, phi.head, self.views(x, [phi.adapters])[0])

    def diagnostics(self, phi: DeepState) -> Diagnostics:
        return self.head.diagnostics(phi.head)._replace(strength=phi.strength)

    def compact(self, phi: DeepState) -> DeepState:
        return replace(phi, head=phi.head.compact())

    def predict(self, theta: Params, phi: DeepState, x: Tensor) -> Output:
        return self.head.predict(theta, phi.head, self.views(x, [phi.adapters])[0])

    def predict_each(
        self, theta: Params, phis: Sequence[DeepState], xs: Sequence[Tensor]
    ) -> list[Output]:
        """Encode several tasks' queries together, each under its own task's adapters."""
        outputs = []
        for start in range(0, len(xs), TASKS_PER_PASS):
            own, queries = phis[start:][:TASKS_PER_PASS], xs[start:][:TASKS_PER_PASS]
            sizes, chunks = [len(x) for x in queries], self.network.chunks(joined(queries))
            tasks = torch.repeat_interleave(torch.tensor(sizes, device=queries[0].device))
            adapters, parts = [phi.adapters for phi in own], list[Tensor]()
            for chunk, task_index in zip(chunks, torch.split(tasks, len(chunks[0])), strict=True):
                parts += self.network.views(chunk, [self.network.hook(adapters, task_index)])
            heads = [phi.head for phi in own]
            outputs += self.head.predict_each(theta, heads, torch.split(torch.cat(parts), sizes))
        return outputs

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """Return the head's loss after one run on all examples, at the best logit scale."""
        (support, query), fixed = episode, {name: w.detach() for name, w in theta.items()}
        raw = joined([query.x, with_names(support).x])
        (views,) = self.views(raw, [self.tuned(theta, support)])
        phi = self.head.adapt(fixed, encoded(support, views[len(query.y) :]))
        scores = self.head.scores(fixed, phi, views[: len(query.y)])
        assert phi.logit_scale is not None
        scale = fit_logit_scale(phi.logit_scale.log(), scores, query.y).detach()
        return query.loss(scores * scale) / query.y.shape[1]

    def episode_sampler(self, samplers: Sequence[EpisodeSampler]) -> EpisodeSampler:
        sampler = super().episode_sampler(samplers)
        return BlurredSampler(sampler) if self.network.encoder.kind == "image" else sampler

    def default_config(self, card: Card) -> TrainConfig:
        config = TrainConfig(200, 1, [5, 8], [2, 3, 5], 4, 0.003, validations=2, scored_tasks=16)
        if card.kind == "text":  # At the higher rate, the adapters fit only the training domains.
            return replace(config, ways=[20, 30], shots=[5], queries=8, rate=0.001)
        return config

    @classmethod
    def default_settings(cls, answer: Answer, chosen: Json, earlier: Json) -> Json:
        return {"steps": 10, "step_size": 0.04}

    @classmethod
    def can_start_from(cls, other: type[Learner[Any]]) -> bool:
        return True  # `derive_card` says why if it can't.

    @classmethod
    def derive_card(cls, base: Card, options: TrainOptions) -> Card:
        """Keep the base's head, and put adapters in the upper layers of its or another encoder."""
        if base.network["name"] == "adapters":
            return super().derive_card(base, options)
        if base.network["name"] != "views" or options.network:
            raise KshotError("deep builds on text, image or another kernel-ridge over an encoder")
        encoder: Any = build_encoder(base.encoder)
        if options.encoder:
            encoder = type(encoder).from_pretrained(options.encoder)
        if not (layers := len((model := encoder.load_original(torch.device("cpu"))).layers)):
            raise KshotError("adapters go into encoders of the BERT, MPNet and DINOv2 families")
        shape = [len(encoder.views), model.width]
        network = {"name": "adapters", "shape": shape, "kernel": base.network | {"shape": shape}}
        sizes = {"layers": min(4, layers // 2), "sharpness": 15 if base.kind == "text" else 25}
        spec = PreprocessOnly(encoder).spec
        return replace(base, answers=["label"], encoder=spec, network={**network, **sizes})

    @classmethod
    def from_card(cls, card: Card) -> Self:
        settings = {key: value for key, value in card.network.items() if key != "name"}
        head = KernelRidge(kernel=build_kernel(settings.pop("kernel")))
        encoder: Any = build_encoder(card.encoder | {"deferred": False})
        return cls(network=Adapters(encoder, **settings), head=head, **card.learner_settings)
