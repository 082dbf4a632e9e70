"""The hidden states of one batch, and the loop that runs them through a transformer's layers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from kshot.models.encoders.forward.layers import Layer

LayerHook = Callable[[int, Tensor, Tensor], Tensor]
"""A hook maps (layer number, hidden states, `sample_index`) to the states that enter the layer."""


class HiddenStates(NamedTuple):
    states: dict[int, Tensor]
    """`states[k]` is [rows, length, width] and holds the tokens after k layers."""
    sample_index: Tensor
    """[rows, length] or [rows, 1] gives the input that each token belongs to, or -1 for padding."""
    mask: Tensor | None = None
    """[rows, 1 or heads, length, length] is added to the attention scores."""
    positions: Tensor | None = None
    """[rows, length] gives the place of each token of a text in its window."""

    def forward(self, layers: Sequence[Layer], hook: LayerHook | None = None) -> "HiddenStates":
        """Run the layers that this batch has not been through yet, and keep every output."""
        states = dict(self.states)
        for index in range(max(states), len(layers)):
            h = hook(index, states[index], self.sample_index) if hook else states[index]
            states[index + 1] = layers[index](h, self.mask)
        return self._replace(states=states)
