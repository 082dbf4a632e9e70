"""Converting the `kernel-ridge` and `deep` files of format 1.

A task's state converts exactly. An initialization keeps its metric and its adapters, and the
learner's initial weights replace the small networks that used to set its hyperparameters.
"""

from dataclasses import replace

import torch

from kshot.models.artifacts.card import Card
from kshot.models.episodes import Params
from kshot.models.learners.kernel.base import FeatureMap
from kshot.models.learners.kernel.calibration import ErrorModel
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.learners.kernel.kernels import build_kernel
from kshot.models.learners.kernel.novelty import NoveltyDetector
from kshot.models.learners.kernel.state import KernelState, Regressor
from kshot.models.learners.state import flatten

LEARNERS = ("kernel-ridge", "deep")
REPLACED = ("views.", "column.", "ridge.", "names.", "heat.", "familiar.", "border.", "errors.")
MARGIN_POWER = (0.02, 0.4)
IMAGE_WEIGHTS = {
    "ridge.log_gamma": -1.5,
    "ridge.log_noise": -2.5,
    "views.log_alignment_weight": 2.3,
    "logit_scale.prior": [1.45, 0.4, 0.8, -0.05, 0.0, 0.0],
}
"""Meta-training on images moves these from their initial values, and evens the views' prior."""


def convert_initialization(card: Card, theta: Params) -> tuple[Card, Params]:
    kernel = dict(card.network.get("kernel", card.network))
    kernel.pop("floor", None)
    network = card.network | {"kernel": kernel} if "kernel" in card.network else kernel
    weights = KernelRidge(kernel=build_kernel(kernel)).initial()
    if card.kind == "image":
        weights |= {name: torch.tensor(value) for name, value in IMAGE_WEIGHTS.items()}
        weights["views.prior"].zero_()
    kept = {name: weight for name, weight in theta.items() if not name.startswith(REPLACED)}
    return replace(card, network=network), weights | kept


def convert_state(phi: Params) -> Params:
    """Return the flattened state. The kernel's linear and constant terms become weights on x."""
    weights, share = phi["weights"].double(), phi["curve"].double()
    linear = (1 - share) * weights.T @ phi["rows"].double() + phi.get("names", 0)
    bias = phi["offset"] * weights.sum(0) + phi.get("bias", 0)
    mean, spread = phi.get("level", 0), phi.get("spread", torch.tensor(1.0))
    terms = spread * share * weights, spread * linear, mean + spread * bias
    regressor = Regressor(phi["rows"], phi["sharpness"], *(term.float() for term in terms))
    features = FeatureMap(
        phi["centre"], phi["mix" if "mix" in phi else "relevance"], phi.get("scale")
    )
    examples, unit = phi["examples"], torch.tensor(1.0)
    if "level" in phi:
        variance, growth = phi["variance"] * spread**2, phi["growth"]
        errors = ErrorModel(variance * (1 - growth), variance * growth / phi["usual_distance"])
        detector = NoveltyDetector(examples, examples[:1], unit, torch.zeros(3))
        return flatten(KernelState(features, regressor, detector, errors=errors))
    thresholds = phi["border"].expand(len(phi["centres"]))
    detector = NoveltyDetector(examples, phi["centres"], unit, phi["signs"], thresholds)
    power = torch.tensor(MARGIN_POWER)
    head = KernelState(features, regressor, detector, phi["temperature"], margin_power=power)
    if "strength" not in phi:
        return flatten(head)
    adapters = {name: weight for name, weight in phi.items() if name.startswith("adapters.")}
    return flatten({"head": head, "adapters": adapters, "strength": phi["strength"]})
