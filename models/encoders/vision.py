"""The encoder of pictures, on a pretrained vision transformer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from models import pictures
from models.encoders.pretrained import PretrainedEncoder
from models.examples import Input

PICTURES_PER_PASS = 16


@dataclass(frozen=True)
class VisionEncoder(PretrainedEncoder):
    side: int = 182
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    spread: Sequence[float] = (0.229, 0.224, 0.225)

    name = "vision"
    kind = "image"
    usual_views = (
        ("first", 1), ("first", 11 / 12), ("first", 2 / 3),
        ("mean", 2 / 3), ("mean", 1 / 2), ("mean", 1 / 3),
    )  # fmt: skip

    def check(self, value: Input) -> None:
        pictures.check(cast(bytes, value))

    def prepare(self, value: Input) -> NDArray[np.uint8]:
        return pictures.decode(cast(bytes, value), self.side, Image.Resampling.BICUBIC)

    @torch.no_grad()
    def encode(self, prepared: Sequence[NDArray[np.uint8]], device: torch.device) -> Tensor:
        model = self.load(device)
        mean, spread = (torch.tensor(part, device=device) for part in (self.mean, self.spread))
        views = []
        for pixels in torch.from_numpy(np.stack(prepared)).split(PICTURES_PER_PASS):
            scaled = ((pixels.to(device) / 255 - mean) / spread).permute(0, 3, 1, 2)
            output = model(
                scaled.to(model.dtype), output_hidden_states=True, interpolate_pos_encoding=True
            )
            # Inside the network a few tokens are far longer than the rest, and would rule a mean.
            used = {int(view.split(":")[1]) for view in self.views}
            layers = [
                F.layer_norm(tokens, tokens.shape[-1:]) if layer in used else tokens
                for layer, tokens in enumerate(output.hidden_states[:-1])
            ] + [output.last_hidden_state]
            patches = torch.ones(layers[0].shape[:2], device=device)
            patches[:, 0] = 0
            views.append(self.pool(layers, patches / patches.sum(1, keepdim=True)))
        return self.finish(torch.cat(views))
