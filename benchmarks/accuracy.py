"""The accuracy and calibration of a method over many episodes."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Results:
    accuracies: list[float] = field(default_factory=list)
    confidences: list[Tensor] = field(default_factory=list)
    hits: list[Tensor] = field(default_factory=list)

    def add(self, logits: Tensor, y: Tensor) -> None:
        confidence, guess = logits.softmax(1).max(1)
        self.confidences.append(confidence)
        self.hits.append((guess == y.argmax(1)).float())
        self.accuracies.append(100 * float(self.hits[-1].mean()))

    def calibration_error(self) -> float:
        """Expected, over 15 bins of equal width."""
        confidence, hits = torch.cat(self.confidences), torch.cat(self.hits)
        bins = (confidence * 15).long().clamp(max=14)
        return float(torch.zeros(15).index_add(0, bins, confidence - hits).abs().sum() / len(hits))
