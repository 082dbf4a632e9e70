"""A pass of inputs on its way up through a transformer's layers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from kshot.models.encoders.forward.layers import Layer

LayerHook = Callable[[int, Tensor, Tensor], Tensor]
"""Changes the tokens that enter a layer. It is given the layer's number, them and their owners."""


class HiddenStates(NamedTuple):
    states: dict[int, Tensor]
    """[rows, length, width] after that many layers."""
    sample_index: Tensor
    """[rows, length] or [rows, 1]: which input each token is of; -1 for padding."""
    mask: Tensor | None = None

    def forward(self, layers: Sequence[Layer], tune: LayerHook | None = None) -> "HiddenStates":
        """Through those of `layers` that it has not passed yet."""
        states = dict(self.states)
        for index in range(max(states), len(layers)):
            h = tune(index, states[index], self.sample_index) if tune else states[index]
            states[index + 1] = layers[index](h, self.mask)
        return self._replace(states=states)
