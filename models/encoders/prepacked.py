"""Linear layers whose weights are laid out for the CPU's matrix kernels once, not on each call."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

USUAL_ROWS = 64


def linear(weight: Tensor, bias: Tensor, gelu: bool = False) -> Callable[[Tensor], Tensor]:
    """On x86, by the operations that PyTorch's own compiler uses for frozen weights."""
    has_kernels = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    if not (weight.is_cpu and has_kernels and torch.cpu.get_capabilities().get("avx2")):
        return lambda x: F.gelu(F.linear(x, weight, bias)) if gelu else F.linear(x, weight, bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    return lambda x: multiply(x, packed, bias, activation, [], approximation)
