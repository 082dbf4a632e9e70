"""Basis functions over a table's slots, in groups that each get their own weights in the kernel."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.encoders import slots

FORMS = LINEAR, CLIPPED, STEPS, ONE_HOT, EMBEDDING = range(5)
"""A number is seen as it is, clipped to its central range, and as steps between its quantiles."""
MAX_STEPS = 12
CLIPPED_TAIL = 0.15
UNBOUNDED = 100.0
MAX_FEATURES = 4096
MAX_ENTRIES = 2**24
"""Past either limit, slots get fewer steps and categories. Every slot keeps at least one."""
MEASURED_ROWS = 128
GROUP_STATISTICS = len(FORMS) + 3


@dataclass(frozen=True)
class FeatureMap:
    """Each of the F features clamps one input to `low..high`, or tests it for equality."""

    inputs: Tensor
    """[F] a slot, or the number of slots plus a slot for the flag that its value is missing."""
    low: Tensor
    high: Tensor
    """[F] equal to `low` for a test of equality."""
    mean: Tensor
    scale: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        """Return the features [n, F] of rows [n, 3, slots]. A missing value gives their mean."""
        raw, known = self.raw(x)
        return raw.sub_(self.mean).mul_(self.scale).mul_(known)

    def raw(self, x: Tensor) -> tuple[Tensor, Tensor]:
        inputs = x[:, :2].flatten(1)[:, self.inputs]
        known = F.pad(x[:, 1] == 0, (0, x.shape[2]), value=True)[:, self.inputs]
        clamped = inputs.clamp(self.low, self.high)
        return torch.where(self.low == self.high, inputs == self.low, clamped), known


@dataclass(frozen=True)
class Groups:
    """Which features share their weights in the kernel."""

    of_feature: Tensor
    """[F] each feature's group."""
    column: Tensor
    """[G] each group's column, where each part of a date counts as a column."""
    statistics: Tensor
    """[G, GROUP_STATISTICS] what is known of a group without looking at the answers."""

    def total(self, per_feature: Tensor) -> Tensor:
        """Sum [..., F] to [..., G]."""
        totals = per_feature.new_zeros(*per_feature.shape[:-1], len(self.column))
        return totals.index_add(-1, self.of_feature, per_feature)


def enumerate_counts(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return every pair (i, j) with j < counts[i], as two vectors."""
    owner = torch.arange(len(counts), device=counts.device).repeat_interleave(counts)
    position = torch.arange(len(owner), device=counts.device) - (counts.cumsum(0) - counts)[owner]
    return owner, position


def candidates(x: Tensor) -> tuple[FeatureMap, Tensor]:
    """Return features that are not yet centred, and the form [F] of each."""
    values, missing, kinds = slots.unpack_rows(x)
    rows, width = values.shape
    is_number, is_category = kinds == slots.NUMBER, kinds == slots.CATEGORY
    ordered = values.masked_fill(missing, UNBOUNDED).T.contiguous().sort(1).values
    last = ((~missing).sum(0) - 1).clamp(min=0)[:, None]
    ranks = F.pad(ordered.diff(dim=1) > 0, (1, 0)).cumsum(1)
    gaps = ranks.gather(1, last)[:, 0] * is_number
    wanted = torch.where(is_category, values.amax(0).long() + 1, gaps.clamp(max=MAX_STEPS))
    wanted = wanted.masked_fill(gaps == 1, 0)  # One step is the same as a straight line.
    limits = torch.arange(1, max(int(wanted.max()), 1) + 1, device=x.device)
    room = min(MAX_FEATURES, MAX_ENTRIES // rows) - 2 * int(is_number.sum())
    fitting = (wanted[:, None].minimum(limits).sum(0) <= room).sum()
    counts = wanted.minimum(fitting.clamp(min=1))

    def block(inputs: Tensor, low: Tensor, high: Tensor, form: int) -> list[Tensor]:
        scale = (high - low).clamp(min=1e-6).reciprocal() if form == STEPS else low * 0 + 1
        return [inputs, low, high, scale, torch.full_like(inputs, form)]

    def whole(chosen: Tensor, form: int) -> list[Tensor]:
        bound = x.new_full((len(inputs := chosen.nonzero()[:, 0]),), UNBOUNDED)
        return block(inputs, -bound, bound, form)

    slot, position = enumerate_counts(counts)
    knots = (position + torch.arange(2, device=x.device)[:, None]) * gaps[slot] // counts[slot]
    low, high = distinct_values(ordered, ranks)[slot, knots]
    steps, index = is_number[slot], position.to(x)
    tail = (last * CLIPPED_TAIL).long()
    first, final = ordered.gather(1, torch.cat([tail, last - tail], 1)).T
    clipped = ((gaps > 1) & (first < final)).nonzero()[:, 0]
    flags = missing.any(0).logical_and(kinds < slots.TEXT).nonzero()[:, 0] + width
    blocks = [
        whole(is_number, LINEAR),
        block(clipped, first[clipped], final[clipped], CLIPPED),
        block(slot[steps], low[steps], high[steps], STEPS),
        block(slot[~steps], index[~steps], index[~steps], ONE_HOT),
        block(flags, x.new_ones(len(flags)), x.new_ones(len(flags)), ONE_HOT),
        whole(kinds >= slots.TEXT, EMBEDDING),
    ]
    inputs, low, high, scale, forms = map(torch.cat, zip(*blocks, strict=True))
    return FeatureMap(inputs, low, high, torch.zeros_like(scale), scale), forms


def distinct_values(ordered: Tensor, ranks: Tensor) -> Tensor:
    """Move the distinct values of each sorted row [slots, n] to its front."""
    return torch.zeros_like(ordered).scatter(1, ranks, ordered)


@torch.no_grad()
def fit_features(x: Tensor) -> tuple[FeatureMap, Groups, Tensor]:
    """Return the map, its groups and the features [n, F], with unit variance in each group."""
    features, forms = candidates(x)
    raw, known = features.raw(x)
    mean = (raw * known).sum(0) / known.sum(0).clamp(min=1)
    centred = raw.sub_(mean).mul_(features.scale).mul_(known)
    variance = centred.square().mean(0)
    # If nothing varies, one constant feature stays, so that no tensor is empty.
    kept = variance > 1e-8
    kept[0] |= ~kept.any()
    features = FeatureMap(*(part[kept] for part in vars(replace(features, mean=mean)).values()))
    forms, variance = forms[kept], variance[kept]

    kinds = slots.unpack_rows(x)[2]
    slot = features.inputs % len(kinds)
    column = torch.where(forms == EMBEDDING, len(kinds) + kinds[slot], slot)
    keys, of_feature = torch.unique(column * len(FORMS) + forms, return_inverse=True)
    groups = Groups(of_feature, torch.unique(keys // len(FORMS), return_inverse=True)[1], keys)
    total = groups.total(variance)[of_feature]
    unit = torch.where(total > 1e-8, total.rsqrt(), 0)
    values = centred[:, kept].mul_(unit)
    groups = replace(groups, statistics=statistics(values, groups, keys % len(FORMS)))
    return replace(features, scale=features.scale * unit), groups, values


def statistics(values: Tensor, groups: Groups, forms: Tensor) -> Tensor:
    """Return each group's form, size, kurtosis, and correlation with the other groups."""
    sample = values[:: len(values) // MEASURED_ROWS + 1]
    size = groups.total(torch.ones_like(sample[0])).clamp(max=30)
    kurtosis = groups.total(sample.square()).square().mean(0)
    redundancy = groups.total((sample @ sample.T @ sample * sample).sum(0)) / len(sample) ** 2
    measured = torch.stack([size, kurtosis, redundancy], 1).clamp(0.1, 100).log() / 2
    one_hot = forms[:, None] == torch.arange(len(FORMS), device=forms.device)
    return torch.cat([one_hot.to(values), measured], 1)
