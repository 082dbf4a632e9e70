"""A learner's typed state as named tensors, which is the form that is stored.

A state is a dataclass. Each field holds a tensor, a `Params` or another such dataclass, and may
be optional. The name of a nested tensor is its path, as in `weights/head.bias`.
"""

from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from torch import Tensor

from kshot.models.episodes import Params


def flatten(state: Any) -> Params:
    parts = state if isinstance(state, dict) else vars(state)
    tensors = {}
    for name, part in parts.items():
        if isinstance(part, Tensor):
            tensors[name] = part
        elif part is not None:
            tensors |= nested(name, flatten(part))
    return tensors


def nested(name: str, tensors: Params) -> Params:
    """Return the tensors with `name` added to the start of their paths."""
    return {f"{name}/{path}": tensor for path, tensor in tensors.items()}


def under(name: str, tensors: Params) -> Params:
    """Return the tensors whose paths start with `name`, without that part."""
    prefix = f"{name}/"
    return {path[len(prefix) :]: t for path, t in tensors.items() if path.startswith(prefix)}


@cache
def layout(state_class: type) -> list[tuple[str, type, bool]]:
    """Return each field's name, its class, and whether it is optional."""
    hints, found = get_type_hints(state_class), []
    for field in fields(state_class):
        hint = hints[field.name]
        choices = get_args(hint) if isinstance(hint, UnionType) else (hint,)
        found.append((field.name, get_origin(choices[0]) or choices[0], NoneType in choices))
    return found


def unflatten(state_class: type, tensors: Params) -> Any:
    if not is_dataclass(state_class):
        return tensors
    parts: dict[str, Any] = {}
    for name, kind, optional in layout(state_class):
        if kind is Tensor:
            parts[name] = tensors.get(name) if optional else tensors[name]
        else:
            own = under(name, tensors)
            parts[name] = None if optional and not own else unflatten(kind, own)
    return state_class(**parts)
