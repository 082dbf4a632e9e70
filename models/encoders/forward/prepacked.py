"""Frozen linear layers, with weights laid out for the CPU's matrix kernels once, not on each call.

On x86 they use the operations that PyTorch's own compiler does. Gradients need the plain ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.devices import has_int8, has_packed_kernels

USUAL_ROWS = 64
DEVIATIONS = 4.0
"""How far from zero a normalised value can be in int8."""


class Dense:
    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, gelu: bool = False):
        self.weight, self.bias, self.gelu = weight.to(dtype), bias.to(dtype), gelu
        self.activation: tuple[str, list[float], str] = (
            ("gelu", [], "none") if gelu else ("none", [], "")
        )
        self.packed = self.pack(weight, bias) if has_packed_kernels(weight.device) else None

    def pack(self, weight: Tensor, bias: Tensor) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight, USUAL_ROWS)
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
    """After a layer norm that has no weights of its own."""

    epsilon = 1e-6

    def plain(self, x: Tensor) -> Tensor:
        return super().plain(F.layer_norm(x, x.shape[-1:], eps=self.epsilon))

    def fast(self, x: Tensor) -> Tensor:
        return super().fast(F.layer_norm(x, x.shape[-1:], eps=self.epsilon))


class QuantizedNormedDense(NormedDense):
    """In int8, for inputs that are about Gaussian. One fixed scale keeps rows independent."""

    def pack(self, weight: Tensor, bias: Tensor) -> Tensor:
        scales, width = weight.abs().amax(1).clamp(min=1e-12) / 127, weight.shape[1]
        self.output = scales, torch.zeros(len(weight), dtype=torch.long), bias
        # The cast cuts fractions off, so the half makes it round.
        self.spread = torch.full((width,), 127 / DEVIATIONS), torch.full((width,), 128.5)
        whole = (weight / scales[:, None]).round().to(torch.int8)
        packed: Tensor = torch.ops.onednn.qlinear_prepack(whole, [USUAL_ROWS, width])
        return packed

    def fast(self, x: Tensor) -> Tensor:
        whole = F.layer_norm(x.float(), x.shape[-1:], *self.spread, self.epsilon).clamp_(0, 255)
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            *(whole.to(torch.uint8), DEVIATIONS / 127, 128),
            *(self.packed, *self.output),
            *(1.0, 0, x.dtype, *self.activation),
        )
        return y


def normed_dense(weight: Tensor, bias: Tensor, dtype: torch.dtype, gelu: bool = False) -> Dense:
    kind = QuantizedNormedDense if has_int8(weight.device) else NormedDense
    return kind(weight, bias, dtype, gelu)
