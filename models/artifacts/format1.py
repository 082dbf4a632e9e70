"""Converting what file format 1 stored into the present form. Answers stay the same."""

import torch

from kshot.models.artifacts.card import Card
from kshot.models.episodes import Params
from kshot.models.examples import Json
from kshot.models.learners.kernel import format1 as kernel_format1
from kshot.models.learners.state import nested

POSTERIOR_PARTS = ("left", "right", "precisions")
FIELDS = {name: name for name in ("mean", "covariance", "variance")} | {
    "temperature": "logit_scale"
}


def convert_initialization(card: Card, theta: Params) -> tuple[Card, Params]:
    if card.learner["name"] in kernel_format1.LEARNERS:
        return kernel_format1.convert_initialization(card, theta)
    return card, theta


def convert_task(task: Json) -> Json:
    """Format 1 told a task's type by whether it had labels."""
    if task["labels"]:
        return task | {"type": {"name": "classification", "labels": task["labels"]}}
    return task | {"type": {"name": "regression", **task["scale"]}}


def convert_state(card: Card, task: Json, phi: Params) -> Params:
    """Return the flattened state for a task's tensors, which format 1 kept in one namespace."""
    if card.learner["name"] in kernel_format1.LEARNERS:
        return kernel_format1.convert_state(phi)
    if "inner" not in card.learner:
        return convert_network_state(phi)
    own = {name: phi.pop(name) for name in ("evidence", "responsibilities")}
    own["has_classes"] = torch.tensor(bool(task["labels"]))
    return own | nested("components", convert_network_state(phi))


def convert_network_state(phi: Params) -> Params:
    def path(name: str) -> str:
        layer, _, part = name.rpartition(".")
        if name.startswith("statistics."):
            return name.replace(".", "/", 1)
        if part in POSTERIOR_PARTS and f"{layer}.precisions" in phi:
            return f"{part}/{layer}"
        return FIELDS.get(name, f"weights/{name}")

    return {path(name): tensor for name, tensor in phi.items()}
