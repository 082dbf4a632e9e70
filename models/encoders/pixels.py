"""The encoder of images for networks that are trained from scratch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from kshot.models.encoders.base import Encoder
from kshot.models.examples import Input
from kshot.models.modalities import image_files

RESAMPLE = Image.Resampling.LANCZOS


@dataclass(frozen=True)
class PixelEncoder(Encoder):
    side: int
    ink: bool = False
    """If true, the image has one channel in place of RGB, which is 1 for black and 0 for white."""
    auto_contrast: bool = False
    """Whether the range of values and the background suit each image. Older cards lack it."""

    name = "pixels"
    kind = "image"

    def cost(self, size: int) -> float:
        return (self.side / 40) ** 2 + size / image_files.BYTES_PER_COST

    def prepare(self, value: Input) -> NDArray[np.uint8]:
        return image_files.decode(cast(bytes, value), [self.side], RESAMPLE, self.auto_contrast)[0]

    def encode(self, prepared: Sequence[NDArray[np.uint8]], device: torch.device) -> Tensor:
        pixels = torch.from_numpy(np.stack(prepared)).permute(0, 3, 1, 2) / 255
        return 1 - pixels.mean(1, keepdim=True) if self.ink else pixels
