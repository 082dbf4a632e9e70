"""Task types whose loss is a user's function of the outputs and the answers."""

from collections.abc import Callable
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from kshot.models.task_types.classification import Classification
from kshot.models.task_types.regression import Regression

LossFunction = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class LabelLoss(Classification):
    """The function gets logits [n, N] and class numbers [n]."""

    function: LossFunction = F.cross_entropy

    def loss(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return self.function(outputs, y.argmax(1))


@dataclass(frozen=True)
class TargetLoss(Regression):
    """The function gets the outputs and the targets [n, ...] as they are."""

    function: LossFunction = F.mse_loss

    def loss(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return self.function(outputs, y)
