"""A low-rank update of a pretrained model's upper layers, as in LoRA (Hu et al. 2021).

Each linear layer's weight W [outputs, inputs] becomes W + U D, with U [outputs, rank] and
D [rank, inputs]. Training keeps the factors apart. Serving merges them, so an updated layer costs
what the original does.
"""

import hashlib
import threading
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from cachetools import LRUCache, cached
from torch import Tensor

from kshot.models.encoders.forward.prepacked import Dense
from kshot.models.errors import FormatError

PREFIX = "encoder."
"""An initialization holds the factors as `encoder.<layer>.<linear layer>.<down or up>`."""
LINEAR_LAYERS = ("qkv", "attention_output", "mlp_input", "mlp_output")
UPDATED_LAYERS = 4
MAX_RANK = 32
MAX_BYTES = 4_500_000
UP_SCALE = 0.25
"""U is stored divided by this, so that one learning rate suits both factors."""
MAX_MERGED = 8
"""A process keeps this many updates merged, at about 30 MB each for a model of width 384."""


def split_factors(weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Split an initialization's weights into the update's factors and the learner's own."""
    factors = {name: weights[name] for name in sorted(weights) if name.startswith(PREFIX)}
    return factors, {name: weight for name, weight in weights.items() if name not in factors}


class LowRankUpdate:
    """The factors, and a digest of them that tells this update from any other."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.factors, _ = split_factors(weights)
        digest = hashlib.sha256()
        for name, factor in self.factors.items():
            digest.update(name.encode() + factor.detach().cpu().half().numpy().tobytes())
        self.digest = digest.hexdigest()[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LowRankUpdate) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def first_updated(depth: int) -> int:
    """Return the number of lower layers that stay as they are."""
    return depth - min(UPDATED_LAYERS, depth // 2)


def initial_factors(model: Any) -> dict[str, Tensor]:
    """Return factors that change nothing yet. Their rank keeps them under `MAX_BYTES`."""
    shapes = {
        f"{PREFIX}{index}.{name}": getattr(model.layers[index], name).weight.shape
        for index in range(first_updated(len(model.layers)), len(model.layers))
        for name in LINEAR_LAYERS
    }
    rank = min(MAX_RANK, MAX_BYTES // (torch.float16.itemsize * sum(map(sum, shapes.values()))))
    factors = {}
    for name, (outputs, inputs) in shapes.items():
        factors[f"{name}.down"] = torch.randn(rank, inputs) / inputs**0.5
        factors[f"{name}.up"] = torch.zeros(outputs, rank)
    return factors


def with_factors(
    model: Any, factors: Mapping[str, Tensor], combine: Callable[[Dense, Tensor, Tensor], Any]
) -> Any:
    """Return a shallow copy of the model, in which `combine` has made each updated linear layer."""
    updated = copy(model)
    updated.layers = [copy(layer) for layer in model.layers]
    for index in range(first_updated(len(model.layers)), len(model.layers)):
        for name in LINEAR_LAYERS:
            dense, key = getattr(model.layers[index], name), f"{PREFIX}{index}.{name}"
            down, up = (factors[f"{key}.{part}"].to(dense.weight.device) for part in ("down", "up"))
            setattr(updated.layers[index], name, combine(dense, down, up * UP_SCALE))
    return updated


def merged_dense(dense: Dense, down: Tensor, up: Tensor) -> Dense:
    weight = torch.addmm(dense.weight.float(), up.float(), down.float())
    return type(dense)(weight, dense.bias.float(), dense.weight.dtype, dense.gelu)


def apply_factored(dense: Dense, down: Tensor, up: Tensor, x: Tensor) -> Tensor:
    rows = dense.normalize(x).flatten(0, 1)
    low = F.linear(rows, down.to(x.dtype))
    y = torch.addmm(F.linear(rows, dense.weight, dense.bias), low, up.to(x.dtype).T)
    return (F.gelu(y) if dense.gelu else y).view(*x.shape[:2], -1)


def trainable_model(model: Any, factors: Mapping[str, Tensor]) -> Any:
    """Return the updated model in the form that gives gradients for the factors."""
    return with_factors(model, factors, lambda *parts: partial(apply_factored, *parts))


@cached(LRUCache(MAX_MERGED), lock=threading.Lock())
def merged_model(model: Any, update: LowRankUpdate) -> Any:
    """Return the updated model for serving. It shares everything else with the original."""
    try:
        with torch.inference_mode(False), torch.no_grad():
            return with_factors(model, update.factors, merged_dense)
    except (KeyError, RuntimeError) as error:
        raise FormatError("the low-rank update does not fit the card's encoder") from error
