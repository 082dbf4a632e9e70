"""Classes that have a name and no example. In the shapes, u counts inputs and N classes."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from kshot.models.episodes import Support
from kshot.models.learners.kernel.base import FeatureMap
from kshot.models.learners.kernel.novelty import FALSE_ALARM_RATE, NoveltyDetector, lead_of

NAMES_IN_CENTRE = 2
"""In the centre of the features, all names together count as this many examples."""
EMPTY_CLASS_BIAS = 0.75
LOGIT_SCALE, LOGIT_SCALE_WITH_POOL = 3.5, 15.0
"""With no example to calibrate on, the logit scale is the first times log(2N), or the second."""
MIN_LEAD = 0.055
"""A query is unknown if its best score leads the mean by less than this times log(N / 2)."""
MIN_QUANTILE_ROWS = 16


def centred_with_names(fitted: FeatureMap, support: Support) -> FeatureMap:
    """Move the centre towards the names' mean, since a few examples may cover few classes."""
    share = NAMES_IN_CENTRE / (NAMES_IN_CENTRE + len(support.y))
    mean = support.names[support.names.flatten(1).any(1)].mean(0)
    return replace(fitted, centre=fitted.centre.lerp(mean, share))


def empty_class_bias(sizes: Tensor) -> Tensor:
    """Return [N] what is added to each class's score, given the classes' `sizes` [N].

    As their examples outnumber the names, the classes that have some come to share a score of
    about 1 for any input. A class that has none gets a part of such a share.
    """
    share = sizes.sum() / (sizes.sum() + len(sizes)) / (sizes.count_nonzero() + 1)
    return EMPTY_CLASS_BIAS * share * (sizes == 0)


def prior_logit_scale(ways: int, pooled: bool) -> float:
    return LOGIT_SCALE_WITH_POOL if pooled else LOGIT_SCALE * math.log(2 * ways)


def judged_by_score(
    detector: NoveltyDetector, empty: Tensor, pool_scores: Tensor | None
) -> NoveltyDetector:
    """Return the detector in which a query of an `empty` [N] class is unknown if no class leads.

    If unlabelled inputs give `pool_scores` [u, N], the threshold is a low quantile of their leads.
    """
    assert detector.thresholds is not None
    threshold = detector.unit.new_tensor(MIN_LEAD * math.log(len(empty) / 2))
    if pool_scores is not None:
        leads = lead_of(pool_scores)
        own = leads[empty[pool_scores.argmax(1)]]
        threshold = (own if len(own) >= MIN_QUANTILE_ROWS else leads).quantile(FALSE_ALARM_RATE)
    thresholds = torch.where(empty, threshold, detector.thresholds)
    return replace(detector, thresholds=thresholds, by_score=empty)
