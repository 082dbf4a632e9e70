"""Frozen linear layers, with weights laid out for the CPU's matrix kernels once, not on each call.

On x86 they call the oneDNN operators that `torch.compile` emits. Those are private to PyTorch, so
they are tested before their first use. They have no gradients, so an input that needs one takes
the plain operators.
"""

import logging
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.devices import has_int8, has_packed_kernels

TYPICAL_ROWS = 64
INT8_RANGE = 4.0
"""A normalised value is clipped at this many standard deviations when it is quantised."""
MAX_OPERATOR_ERROR = 0.05

log = logging.getLogger(__name__)


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm())


class Dense:
    """Computes x Wᵀ + b for a weight [outputs, inputs], optionally followed by GELU."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, gelu: bool = False):
        self.weight, self.bias, self.gelu = weight.to(dtype), bias.to(dtype), gelu
        self.activation: tuple[str, list[float], str] = (
            ("gelu", [], "none") if gelu else ("none", [], "")
        )
        self.packed = self.pack(weight, bias) if self.can_pack() else None

    def can_pack(self) -> bool:
        kind: type = type(self)
        return has_packed_kernels(self.weight.device) and operators_work(kind, self.weight.dtype)

    def pack(self, weight: Tensor, bias: Tensor) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight, TYPICAL_ROWS)
        return packed

    def __call__(self, x: Tensor) -> Tensor:
        return self.plain(x) if self.packed is None or x.requires_grad else self.fast(x)

    def normalize(self, x: Tensor) -> Tensor:
        return x

    def plain(self, x: Tensor) -> Tensor:
        y = F.linear(self.normalize(x), self.weight, self.bias)
        return F.gelu(y) if self.gelu else y

    def fast(self, x: Tensor) -> Tensor:
        multiply = torch.ops.mkldnn._linear_pointwise.default
        y: Tensor = multiply(self.normalize(x), self.packed, self.bias, *self.activation)
        return y


class NormedDense(Dense):
    """A linear layer that first applies a layer norm without weights."""

    epsilon = 1e-6

    def normalize(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], eps=self.epsilon)


class QuantizedNormedDense(NormedDense):
    """The same layer in int8. Its input scale is fixed, so no row depends on the other rows."""

    def pack(self, weight: Tensor, bias: Tensor) -> Tensor:
        scales, width = weight.abs().amax(1).clamp(min=1e-12) / 127, weight.shape[1]
        self.output = scales, torch.zeros(len(weight), dtype=torch.long), bias
        # The cast truncates, so adding one half makes it round.
        self.quantize = torch.full((width,), 127 / INT8_RANGE), torch.full((width,), 128.5)
        integers = (weight / scales[:, None]).round().to(torch.int8)
        packed: Tensor = torch.ops.onednn.qlinear_prepack(integers, [TYPICAL_ROWS, width])
        return packed

    def fast(self, x: Tensor) -> Tensor:
        integers = F.layer_norm(x.float(), x.shape[-1:], *self.quantize, self.epsilon)
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            *(integers.clamp_(0, 255).to(torch.uint8), INT8_RANGE / 127, 128),
            *(self.packed, *self.output),
            *(1.0, 0, x.dtype, *self.activation),
        )
        return y


def normed_dense(weight: Tensor, bias: Tensor, dtype: torch.dtype, gelu: bool = False) -> Dense:
    kind = QuantizedNormedDense if has_int8(weight.device) else NormedDense
    return kind(weight, bias, dtype, gelu)


@cache
def operators_work(kind: type[Dense], dtype: torch.dtype) -> bool:
    """Return whether this class's private operators exist and agree with the plain ones."""
    always_packed = type(kind.__name__, (kind,), {"can_pack": lambda self: True})
    generator = torch.Generator().manual_seed(0)
    weight, bias, x = (
        torch.randn(size, generator=generator) for size in ((32, 64), (32,), (8, 64))
    )
    try:
        layers = [always_packed(weight, bias, dtype, gelu) for gelu in (False, True)]
        errors = [
            relative_error(each.fast(x.to(dtype)), each.plain(x.to(dtype))) for each in layers
        ]
        works = all(error < MAX_OPERATOR_ERROR for error in errors)
    except (AttributeError, RuntimeError, TypeError):
        works = False
    if not works:
        log.warning("This PyTorch's oneDNN operators failed a test, so slower ones are used.")
    return works
