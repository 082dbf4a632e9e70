"""Classes that have a name and no example. In the shapes, N counts classes and d features."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from kshot.models.episodes import Support
from kshot.models.learners.kernel.base import FeatureMap
from kshot.models.learners.kernel.novelty import FALSE_ALARM_RATE, NoveltyDetector, lead_of
from kshot.models.learners.kernel.self_training import MIN_UNLABELED, Pool
from kshot.models.learners.kernel.state import KernelState, Regressor

NAMES_IN_CENTRE = 2
"""In the centre of the features, all names together count as this many examples."""
EMPTY_CLASS_BIAS = 0.75
LOGIT_SCALE, LOGIT_SCALE_WITH_POOL = 3.5, 15.0
"""With no example to calibrate on, the logit scale is the first times log(2N), or the second."""
MIN_LEAD = 0.04
"""A query is unknown if its best score leads the mean by less than this times log(N / 2)."""


def centred_with_names(fitted: FeatureMap, support: Support) -> FeatureMap:
    """Move the centre towards the names' mean, since a few examples may cover few classes.

    Names that lack some views come from another encoder and lie far from all inputs, so they are
    used only if the examples give no centre.
    """
    mean = support.names[support.names.flatten(1).any(1)].mean(0)
    if len(support.y) > 1 and not mean.any(-1).all():
        return fitted
    share = NAMES_IN_CENTRE / (NAMES_IN_CENTRE + len(support.y))
    return replace(fitted, centre=fitted.centre.lerp(mean, share))


def empty_class_bias(sizes: Tensor) -> Tensor:
    """Return [N] what is added to each class's score, given the classes' `sizes` [N].

    As their examples outnumber the names, the classes that have some come to share a score of
    about 1 for any input. A class that has none gets a part of such a share.
    """
    share = sizes.sum() / (sizes.sum() + len(sizes)) / (sizes.count_nonzero() + 1)
    return EMPTY_CLASS_BIAS * share * (sizes == 0)


def judged_by_score(phi: KernelState, classes: Tensor, pool: Pool | None) -> KernelState:
    """Return the state in which a query of these `classes` [N] is unknown if no class leads.

    If there are unlabelled inputs, the threshold is a low quantile of their leads.
    """
    threshold = phi.regressor.gamma.new_tensor(MIN_LEAD * math.log(len(classes) / 2))
    if pool:
        leads = lead_of(scores := phi.regressor(pool.x))
        own = leads[classes[scores.argmax(1)]]
        threshold = (own if len(own) >= MIN_UNLABELED else leads).quantile(FALSE_ALARM_RATE)
    others = threshold if phi.detector.thresholds is None else phi.detector.thresholds
    thresholds = torch.where(classes, threshold, others)
    return replace(phi, detector=replace(phi.detector, thresholds=thresholds, by_score=classes))


def state(
    fitted: FeatureMap, regressor: Regressor, features: Support, origin: Tensor, pool: Pool | None
) -> KernelState:
    """Return the state of a task that has only names, given their `features`.

    No distance counts for `unknown`, so the detector holds just the `origin` [1, d'] of its space.
    """
    names, one = features.names, features.y.new_ones(())
    scale = one * (LOGIT_SCALE_WITH_POOL if pool else LOGIT_SCALE * math.log(2 * len(names)))
    detector = NoveltyDetector(origin, origin, one, one.new_zeros(3))
    phi = KernelState(fitted, regressor, detector, scale, loo_scores=features.y)
    return judged_by_score(phi, one.new_ones(len(names), dtype=torch.bool), pool)
