"""Frozen linear layers, with weights laid out for the CPU's matrix kernels once, not on each call.

On x86 they call the oneDNN operators that `torch.compile` emits. Those have no gradients, so an
input that needs one takes the plain operators.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.devices import has_int8, has_packed_kernels

TYPICAL_ROWS = 64
INT8_RANGE = 4.0
"""A normalised value is clipped at this many standard deviations when it is quantised."""


class Dense:
    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, gelu: bool = False):
        self.weight, self.bias, self.gelu = weight.to(dtype), bias.to(dtype), gelu
        self.activation: tuple[str, list[float], str] = (
            ("gelu", [], "none") if gelu else ("none", [], "")
        )
        self.packed = self.pack(weight, bias) if has_packed_kernels(weight.device) else None

    def pack(self, weight: Tensor, bias: Tensor) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight, TYPICAL_ROWS)
        return packed

    def __call__(self, x: Tensor) -> Tensor:
        return self.plain(x) if self.packed is None or x.requires_grad else self.fast(x)

    def plain(self, x: Tensor) -> Tensor:
        y = F.linear(x, self.weight, self.bias)
        return F.gelu(y) if self.gelu else y

    def fast(self, x: Tensor) -> Tensor:
        multiply = torch.ops.mkldnn._linear_pointwise.default
        y: Tensor = multiply(x, self.packed, self.bias, *self.activation)
        return y


class NormedDense(Dense):
    """A linear layer that first applies a layer norm without weights."""

    epsilon = 1e-6

    def plain(self, x: Tensor) -> Tensor:
        return super().plain(F.layer_norm(x, x.shape[-1:], eps=self.epsilon))

    def fast(self, x: Tensor) -> Tensor:
        return super().fast(F.layer_norm(x, x.shape[-1:], eps=self.epsilon))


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
        integers = F.layer_norm(x.float(), x.shape[-1:], *self.quantize, self.epsilon).clamp_(
            0, 255
        )
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            *(integers.to(torch.uint8), INT8_RANGE / 127, 128),
            *(self.packed, *self.output),
            *(1.0, 0, x.dtype, *self.activation),
        )
        return y


def normed_dense(weight: Tensor, bias: Tensor, dtype: torch.dtype, gelu: bool = False) -> Dense:
    kind = QuantizedNormedDense if has_int8(weight.device) else NormedDense
    return kind(weight, bias, dtype, gelu)
