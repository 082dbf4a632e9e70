"""Gradient steps on adapters inside the encoder, and then the usual head on what it gives.

A head can't hold out an example that the adapters have seen. So adapters are tuned three times,
each without a third of the examples, and only that third is scored under them. The task gets
their mean, at the strength that scores best, which may be none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.learners.kernel.kernels import build_kernel
from kshot.models.learners.kernel.temperature import normalize_logits, refitted
from kshot.models.progress import Progress, silent
from kshot.models.task_types.base import Output
from kshot.models.training.config import TrainConfig
from kshot.models.training.options import TrainOptions

FOLDS = 3
STRENGTHS = (0.5, 1.0, 1.75, 3.0)
MIN_SCORED = 8
STANDARD_ERRORS = 0.25
"""By how many the held-out loss must fall for adapters to be used."""
TASKS_PER_PASS = 16


class Trial(NamedTuple):
    """What the examples say of one strength, each from under adapters that never saw it."""

    strength: float
    scores: Tensor
    familiarity: Tensor


def folds_of(y: Tensor) -> Tensor:
    """[n], even within each class, whatever the labels' order. A lone example is in none: -1."""
    rank, first = (y.cumsum(0) * y).sum(1).long(), y.argmax(0)[y.argmax(1)]
    return torch.where(y @ y.sum(0) > 1, (rank + first) % FOLDS, -1)


def scaled(adapters: Params, strength: float) -> Params:
    return {DOWN: adapters[DOWN], UP: adapters[UP] * strength}


def has_name(support: Support) -> Tensor:
    return support.names.flatten(1).bool().any(1)


def with_names(support: Support) -> Support:
    """The labels' names as further examples, after the others."""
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
    """`support` as the head takes it, given the `views` of its rows `with_names`."""
    names = views.new_zeros(support.y.shape[1], *views.shape[1:])
    names[has_name(support)] = views[len(support.y) :]
    return replace(support, x=views[: len(support.y)], names=names)


@dataclass(frozen=True, kw_only=True)
class Deep(Learner[Params]):
    """`theta` holds the head's weights too, which are inherited and not trained here."""

    network: Adapters
    head: KernelRidge
    steps: int
    step_size: float
    progress: Progress = silent

    state_class = dict
    answers = ("label",)
    needs_base = True
    slow = True

    @property
    def tuner(self) -> Tuner:
        return Tuner(network=self.network, steps=self.steps, step_size=self.step_size)

    def initial(self) -> Params:
        return self.head.initial() | self.tuner.initial()

    def inherit(self, fresh: Params, earlier: Params) -> Params:
        return self.head.inherit(fresh, earlier)

    def reporting(self, progress: Progress) -> Self:
        return replace(self, progress=progress)

    def tuned(self, theta: Params, support: Support, run: int = 0) -> Params:
        def progress(stage: str, done: int, total: int) -> None:
            self.progress(stage, run * total + done, FOLDS * total)

        lower, examples, rng = self.network.lower, with_names(support), np.random.default_rng(run)
        size = min(lower.minibatch, len(examples.y))
        copies = min(lower.copies, 1 + self.steps * size // len(examples.y))
        tokens = torch.cat([lower.tokens(examples.x, rng) for _ in range(copies)])
        tuner = replace(self.tuner, minibatch=size, progress=progress)
        repeated = Support.of(support.task_type, tokens, examples.y.repeat(copies, 1))
        return tuner.adapt(theta, repeated).weights

    def views(self, raw: Tensor, adapters: Sequence[Params]) -> list[Tensor]:
        """[n, views, width] under each of the `adapters`."""
        tunes, parts = [self.network.tune([each]) for each in adapters], []
        chunks = self.network.chunks(raw)
        for chunk in chunks:
            for views in self.network.views(chunk, tunes):
                parts.append(views)
                self.progress("scoring", len(parts), len(chunks) * len(tunes))
        return [torch.cat(parts[index :: len(tunes)]) for index in range(len(tunes))]

    def adapt(self, theta: Params, support: Support) -> Params:
        folds, raw = folds_of(support.y), with_names(support).x
        scored = folds >= 0
        runs = range(FOLDS if scored.sum() >= MIN_SCORED else 0)
        tuned = [self.tuned(theta, support.rows(folds != run), run) for run in runs]
        tried = [scaled(each, strength) for strength in STRENGTHS for each in tuned]
        views = iter(self.views(raw, [scaled(theta, 0), *tried]))
        frozen = self.head.adapt(theta, encoded(support, next(views)))
        untuned = frozen | scaled(theta, 0) | {"strength": support.y.new_zeros(())}
        if not tuned:
            return untuned

        def trial(strength: float) -> Trial:
            heads = [self.head.adapt(theta, encoded(support, next(views))) for _ in tuned]
            own = folds.clamp(min=0), torch.arange(len(folds), device=folds.device)
            found = (
                torch.stack([h[name] for h in heads])[own] for name in ("held_out", "familiar")
            )
            return Trial(strength, *found)

        def heat(each: Trial) -> Tensor:
            return refitted(frozen["temperature"], each.scores[scored], support.y[scored])

        def losses(each: Trial) -> Tensor:
            return -((each.scores * heat(each)).log_softmax(1) * support.y).sum(1)[scored]

        def fringe(each: Trial) -> Tensor:
            return each.familiarity[scored].sort().values[: int(scored.sum()) // 5].mean()

        before = Trial(0, frozen["held_out"], frozen["familiar"])
        best = min(map(trial, STRENGTHS), key=lambda each: float(losses(each).mean()))
        gains = losses(before) - losses(best)
        if not gains.mean() > STANDARD_ERRORS * gains.std() / len(gains) ** 0.5:
            return untuned
        mean = {name: torch.stack([each[name] for each in tuned]).mean(0) for name in (DOWN, UP)}
        adapters = scaled(mean, best.strength)
        phi = self.head.adapt(theta, encoded(support, self.views(raw, [adapters])[0]))
        # That head is too sure of examples that it was tuned on, so the frozen one's are moved.
        return (phi | adapters) | {
            "strength": support.y.new_tensor(best.strength),
            "held_out": best.scores,
            "temperature": frozen["temperature"] * heat(best) / heat(before),
            "border": frozen["border"] + fringe(best) - fringe(before),
        }

    def diagnostics(self, phi: Params) -> Diagnostics:
        return self.head.diagnostics(phi)._replace(strength=phi["strength"])

    def compact(self, phi: Params) -> Params:
        return self.head.compact(phi)

    def predict(self, theta: Params, phi: Params, x: Tensor) -> Output:
        return self.head.predict(theta, phi, self.views(x, [phi])[0])

    def predict_each(
        self, theta: Params, phis: Sequence[Params], xs: Sequence[Tensor]
    ) -> list[Output]:
        """Different tasks' queries go through the encoder together, each under its own adapters."""
        outputs = []
        for start in range(0, len(xs), TASKS_PER_PASS):
            own, queries = phis[start:][:TASKS_PER_PASS], xs[start:][:TASKS_PER_PASS]
            sizes = [len(x) for x in queries]
            whose = torch.repeat_interleave(torch.tensor(sizes, device=queries[0].device))
            (views,) = self.network.views(joined(queries), [self.network.tune(own, whose)])
            outputs += self.head.predict_each(theta, own, torch.split(views, sizes))
        return outputs

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """The head's, after one run on all examples. Sureness isn't judged, as `adapt` sets it."""
        (support, query), fixed = episode, {name: w.detach() for name, w in theta.items()}
        raw = joined([query.x, with_names(support).x])
        (views,) = self.views(raw, [self.tuned(theta, support)])
        phi = self.head.adapt(fixed, encoded(support, views[len(query.y) :]))
        scores = normalize_logits(self.head.scores(fixed, phi, views[: len(query.y)]))
        heat = refitted(phi["temperature"], scores, query.y).detach()
        return query.loss(scores * heat) / query.y.shape[1]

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
        if not (layers := len((model := encoder.load(torch.device("cpu"))).layers)):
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
