"""What each term of `kernel-ridge` is worth: the same episodes are scored without it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import typer
from torch import Tensor

from benchmarks.report import table
from benchmarks.workspace import WORK, DataFolder, WorkFolder, Workspace
from kshot.models.artifacts.initialization import load_shipped
from kshot.models.data.sampling.augmentation import with_targets
from kshot.models.data.sampling.encoding import encode_dataset
from kshot.models.data.sampling.samplers import DatasetSampler, EncodedDataset, EpisodeSpec
from kshot.models.episodes import Episode
from kshot.models.learners.kernel import calibration, views
from kshot.models.learners.kernel.kernel_ridge import KernelRidge

TEXTS = ["banking77", "hwu64", "huffpost", "sst5", "sms_spam", "dialogue_acts", "github_issues"]
IMAGES = ["eurosat", "trashnet", "dtd10", "solar_cells", "blood_cells", "mnist"]
OOD_SETS = {"text": "clinc150", "image": "caltech101"}
SHOTS, UNEQUAL_SHOTS, WAYS, QUERIES, REPEATS = (1, 2, 8, 30), (1, 2, 4, 8, 20), 10, 12, 4
OFF = -30.0
"""As a logarithm or a logit, this switches a term off."""
ABLATIONS: dict[str, dict[str, Any]] = {
    "Nothing": {},
    "Centring": {"CENTRING": 0.0},
    "All views but the first": {"views.prior": {0: -OFF}},
    "The views' alignment": {"views.log_alignment_weight": OFF},
    "The kernel's curvature": {"ridge.log_gamma": -4.1, "ridge.log_noise": -4.6},
    "The class-size correction": {"ridge.class_size_exponent": 0.0},
    "The targets' noise estimate": {"ridge.target_noise": {0: -1.0, 1: 0.0}},
    "Names as examples": {"names.log_noise": -OFF / 3},
    "Names as a linear term": {"names.log_weight": OFF},
    "The test of names' agreement": {"names.trust": {0: 1.0, 1: 0.0}},
    "The logit scale's likelihood": {"PRIOR_SHAPE": 1e4},
    "The nearest example": {"novelty.weights": {0: OFF}},
    "The nearest centre": {"novelty.weights": {1: OFF}},
    "The best score": {"novelty.weights": {2: OFF}},
    "The thresholds' size penalties": {"novelty.size_penalties": 0.0},
}
"""Each changes constants, weights, or single entries of weights."""
MEASURES = ["Accuracy", "With names", "Wrong names", "Unequal", "R²", "Gap", "Alarms", "AUROC"]


class Case(NamedTuple):
    group: tuple[str, int]
    """The data set and the shots. Confidence and accuracy are averaged over a group."""
    measures: Sequence[str]
    episode: Episode


def cases_of(name: str, data: EncodedDataset) -> Iterator[Case]:
    rng, sampler = np.random.default_rng(0), DatasetSampler(data, [np.arange(len(data.y))])
    for shots in (*SHOTS, 0):
        for repeat in range(REPEATS):
            spec = EpisodeSpec(WAYS, shots or max(UNEQUAL_SHOTS), QUERIES)
            ((support, query),) = sampler.sample(rng, spec, 1).tasks()
            y, group, measures = support.y, (name, shots), ["Accuracy"]
            if not shots:
                sizes = torch.tensor(rng.choice(UNEQUAL_SHOTS, y.shape[1])).float()
                support = support.rows((y.cumsum(0) * y).sum(1) <= y @ sizes)
                measures += ["Unequal", "Alarms"]
            elif not repeat:
                yield Case(group, ["R²"], with_targets(rng, Episode(support, query)))
            if data.names is not None and repeat % 2:
                wrong = replace(support, names=support.names.roll(1, 0))
                yield Case(group, ["Wrong names"], Episode(wrong, query))
                yield Case(group, [*measures, "With names"], Episode(support, query))
            else:
                yield Case(
                    group, measures, Episode(replace(support, names=0 * support.names), query)
                )


@torch.no_grad()
def measure(cases: Sequence[Case], ood: Tensor, changes: dict[str, Any]) -> Tensor:
    """Return the `MEASURES` in percent. `ood` holds embeddings that belong to no class."""
    learner = KernelRidge(kernel=views.ViewKernel(ood.shape[1:]))
    theta, found, gaps = learner.initial(), defaultdict(list), defaultdict(list)
    for name in changes.keys() & theta.keys():
        entries = changes[name] if isinstance(changes[name], dict) else {...: changes[name]}
        for index, value in entries.items():
            theta[name][index] = value
    with (
        patch.object(views, "CENTRING", changes.get("CENTRING", views.CENTRING)),
        patch.object(
            calibration, "PRIOR_SHAPE", changes.get("PRIOR_SHAPE", calibration.PRIOR_SHAPE)
        ),
    ):
        for group, measures, (support, query) in cases:
            output = learner.predict(
                theta, learner.adapt(theta, support), torch.cat([query.x, ood])
            )
            assert output.novelty is not None
            values, (own, others) = (
                output.values[: -len(ood)],
                output.novelty.tensor_split([-len(ood)]),
            )
            if support.regression:
                found["R²"].append(1 - (values - query.y).square().mean() / query.y.var())
                continue
            accuracy = (values.argmax(1) == query.y.argmax(1)).float().mean()
            for name in measures:
                found[name].append((own > 0.5).float().mean() if name == "Alarms" else accuracy)
            if "Accuracy" in measures:
                gaps[group].append(values.softmax(1).amax(1).mean() - accuracy)
                found["AUROC"].append(((others[:, None] - own).sign().mean() + 1) / 2)
    found["Gap"] = [torch.stack(each).mean().abs() for each in gaps.values()]
    return 100 * torch.stack([torch.tensor(found[name]).mean() for name in MEASURES])


def rows(cases: Sequence[Case], ood: Tensor) -> Iterator[list[object]]:
    whole = measure(cases, ood, {})
    for term, changes in ABLATIONS.items():
        if "names" not in term.lower() or any(case.episode.support.names.any() for case in cases):
            values, sign = (measure(cases, ood, changes) - whole, "+") if changes else (whole, "")
            yield [term, *("" if v.isnan() else f"{v:{sign}.1f}" for v in values)]


def main(
    data: DataFolder, work: WorkFolder = WORK, text: str = "text", image: str = "image"
) -> None:
    space = Workspace(data, work)
    for shipped, names in ((text, TEXTS), (image, IMAGES)):
        initialization = load_shipped(shipped)
        ood, *sets = (
            encode_dataset(initialization, space.dataset(name), space.cache)
            for name in (OOD_SETS[initialization.card.kind], *names)
        )
        cases = [case for pair in zip(names, sets, strict=True) for case in cases_of(*pair)]
        table(shipped, ["Left out", *MEASURES], rows(cases, ood.x[:: len(ood.x) // 40].float()))


if __name__ == "__main__":
    typer.run(main)
