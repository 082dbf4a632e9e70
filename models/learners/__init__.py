"""Learners, by the name that a card gives them."""

from dataclasses import fields

from models.card import Card
from models.errors import KshotError
from models.kernels import build_kernel
from models.learners.anil import ANIL
from models.learners.base import Learner
from models.learners.bayes_linear import BayesLinear
from models.learners.fomaml import FirstOrderMAML
from models.learners.kernel_ridge import KernelRidge
from models.learners.maml import MAML
from models.learners.meta_sgd import MetaSGD
from models.learners.pooled import Pooled
from models.learners.proto_maml import ProtoMAML
from models.learners.protonet import ProtoNet
from models.learners.reptile import Reptile
from models.networks import build_network

LEARNERS: dict[str, type[Learner]] = {
    "kernel-ridge": KernelRidge,
    "bayes-linear": BayesLinear,
    "maml": MAML,
    "fomaml": FirstOrderMAML,
    "meta-sgd": MetaSGD,
    "reptile": Reptile,
    "anil": ANIL,
    "protonet": ProtoNet,
    "proto-maml": ProtoMAML,
    "pooled": Pooled,
}


def settings_of(name: str) -> set[str]:
    if name not in LEARNERS:
        raise KshotError(f"there is no learner {name}; use {', '.join(LEARNERS)}")
    return {field.name for field in fields(LEARNERS[name])}


def build_learner(card: Card) -> Learner:
    settings = dict(card.learner)
    learner = LEARNERS[settings.pop("name")]
    if learner is KernelRidge:
        settings["kernel"] = build_kernel(card.network)
    else:
        settings["network"] = build_network(card.network)
    return learner(known_labels=len(card.labels), **settings)
