"""The tensor form of table rows, which tells a learner the type of every value.

A number or a category fills one slot, and a date or a text fills several. A batch of rows is
[n, 3, slots]: each slot's value, whether the value is missing, and the slot's kind.
"""

import torch
from torch import Tensor

NUMBER = 0
"""The value is a standardized number."""
CATEGORY = 1
"""The value is a category's index. A category that no example has is missing."""
TEXT = 2
"""The value is a component of an embedding. The k-th embedding has the kind `TEXT + k`."""
LINEAR_RANGE = 5.0
"""Numbers beyond this many standard deviations are compressed, so that outliers do no harm."""


def pack_rows(values: Tensor, kinds: Tensor) -> Tensor:
    """Return rows [n, 3, slots] from values [n, slots], NaN where missing, and kinds [slots]."""
    inner = values.clamp(-LINEAR_RANGE, LINEAR_RANGE)
    compressed = inner + (values - inner).abs().log1p().log1p() * values.sign()
    values = torch.where(kinds == NUMBER, compressed, values)
    return torch.stack([values.nan_to_num(), values.isnan(), kinds.expand_as(values)], 1).float()


def unpack_rows(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the values [n, slots], where they are missing [n, slots], and the kinds [slots]."""
    return x[:, 0], x[:, 1] > 0, x[0, 2].long()
