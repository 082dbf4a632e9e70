"""A colour histogram as a view of an image, since pretrained models learn to ignore colour."""

import torch
import torch.nn.functional as F
from torch import Tensor

SAMPLE_SIDE = 32
MAX_LEVELS = 7
"""Each channel has this many bins, or fewer if the view is too narrow for them."""


def histogram(pixels: Tensor, weights: Tensor, width: int) -> Tensor:
    """Return the joint RGB histograms [n, width] of images [n, side, side, 3] in 0..255.

    `weights` [SAMPLE_SIDE²] say how much each place counts. A colour is shared between its nearest
    bins, and the square root keeps a large background from outweighing a small subject.
    """
    levels = max(n for n in range(1, MAX_LEVELS + 1) if n**3 <= width)
    small = F.adaptive_avg_pool2d(pixels.permute(0, 3, 1, 2).float(), SAMPLE_SIDE).flatten(2)
    distances = small[..., None] * ((levels - 1) / 255) - torch.arange(levels, device=pixels.device)
    red, green, blue = (1 - distances.abs()).clamp(min=0).unbind(1)
    counts = (red * weights[:, None]).mT @ (green[..., None] * blue[..., None, :]).flatten(2)
    return F.pad(counts.flatten(1).sqrt(), (0, width - levels**3))
