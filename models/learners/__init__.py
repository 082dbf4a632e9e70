"""Learners, by the name that a card gives them."""

from dataclasses import fields, replace
from typing import Any

from kshot.models.artifacts.card import Card
from kshot.models.encoders import build_encoder
from kshot.models.errors import KshotError
from kshot.models.learners.base import Learner
from kshot.models.learners.bayesian.bayes_linear import BayesLinear
from kshot.models.learners.bayesian.dp_mixture import DirichletMixture
from kshot.models.learners.bayesian.llama import LLAMA
from kshot.models.learners.bayesian.mixture import Mixture
from kshot.models.learners.deep.adapters import Adapters
from kshot.models.learners.deep.deep import Deep
from kshot.models.learners.gradient.anil import ANIL
from kshot.models.learners.gradient.fomaml import FirstOrderMAML
from kshot.models.learners.gradient.maml import MAML
from kshot.models.learners.gradient.meta_sgd import MetaSGD
from kshot.models.learners.gradient.pooled import Pooled
from kshot.models.learners.gradient.proto_maml import ProtoMAML
from kshot.models.learners.gradient.reptile import Reptile
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.learners.kernel.kernels import build_kernel
from kshot.models.learners.metric.protonet import ProtoNet
from kshot.models.networks import build_network

LEARNERS: dict[str, type[Learner]] = {
    "kernel-ridge": KernelRidge,
    "deep": Deep,
    "bayes-linear": BayesLinear,
    "maml": MAML,
    "fomaml": FirstOrderMAML,
    "meta-sgd": MetaSGD,
    "reptile": Reptile,
    "anil": ANIL,
    "protonet": ProtoNet,
    "proto-maml": ProtoMAML,
    "pooled": Pooled,
    "llama": LLAMA,
    "mixture": Mixture,
    "dp-mixture": DirichletMixture,
}


def learner_class(name: str) -> type[Learner]:
    if name not in LEARNERS:
        raise KshotError(f"there is no learner {name}; use {', '.join(LEARNERS)}")
    return LEARNERS[name]


def settings_of(name: str, inner: str = "maml") -> set[str]:
    """A mixture takes its `inner` learner's too."""
    own = {field.name for field in fields(learner_class(name))}
    if "inner" not in own:
        return own
    if not issubclass(learner_class(inner), MAML):
        raise KshotError(f"a mixture needs a gradient learner, and {inner} is none")
    return own | settings_of(inner)


def build_learner(card: Card) -> Learner:
    settings = dict(card.learner)
    learner = learner_class(settings.pop("name"))
    if issubclass(learner, Mixture):
        count = settings.pop("components")
        inner = build_learner(replace(card, learner={"name": settings.pop("inner"), **settings}))
        settings = {"inner": inner, "components": count}
    elif learner is KernelRidge:
        settings["kernel"] = build_kernel(card.network)
    elif learner is Deep:
        network = {key: value for key, value in card.network.items() if key != "name"}
        settings["head"] = KernelRidge(kernel=build_kernel(network.pop("kernel")))
        encoder: Any = build_encoder(card.encoder | {"deferred": False})
        settings["network"] = Adapters(encoder, **network)
    else:
        settings["network"] = build_network(card.network)
    return learner(known_labels=len(card.labels), **settings)
