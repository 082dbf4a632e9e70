"""Learners, by the name that a card gives them."""

from typing import Any

from kshot.models.errors import KshotError
from kshot.models.learners.base import Learner
from kshot.models.learners.bayesian.bayes_linear import BayesLinear
from kshot.models.learners.bayesian.dp_mixture import DirichletMixture
from kshot.models.learners.bayesian.llama import LLAMA
from kshot.models.learners.bayesian.mixture import Mixture
from kshot.models.learners.deep.deep import Deep
from kshot.models.learners.gaussian_process.learner import GaussianProcess
from kshot.models.learners.gradient.anil import ANIL
from kshot.models.learners.gradient.fomaml import FirstOrderMAML
from kshot.models.learners.gradient.maml import MAML
from kshot.models.learners.gradient.meta_sgd import MetaSGD
from kshot.models.learners.gradient.pooled import Pooled
from kshot.models.learners.gradient.proto_maml import ProtoMAML
from kshot.models.learners.gradient.reptile import Reptile
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.learners.metric.protonet import ProtoNet

LEARNERS: dict[str, type[Learner[Any]]] = {
    "kernel-ridge": KernelRidge,
    "gaussian-process": GaussianProcess,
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


def learner_class(name: str) -> type[Learner[Any]]:
    if name not in LEARNERS:
        raise KshotError(f"there is no learner {name}; use {', '.join(LEARNERS)}")
    return LEARNERS[name]
