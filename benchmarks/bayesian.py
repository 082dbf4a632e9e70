"""LLAMA's uncertainty, mixtures of initializations, and a stream of changing tasks."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import typer
from matplotlib.figure import Figure
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.accuracy import Results
from benchmarks.report import mean, table
from benchmarks.workspace import WORK, DataFolder, WorkFolder, Workspace
from kshot.models.artifacts.initialization import CPU, Initialization, load_shipped
from kshot.models.data.reading.dataset import read_dataset
from kshot.models.data.sampling.distributions import distribution_of
from kshot.models.data.sampling.samplers import (
    DatasetSampler,
    EncodedDataset,
    EpisodeSampler,
    EpisodeSpec,
    MixedSampler,
    RotatedSampler,
)
from kshot.models.data.synthetic.families import FAMILIES
from kshot.models.encoders.pixels import PixelEncoder
from kshot.models.episodes import Episode
from kshot.models.evaluation import scoring
from kshot.models.progress import silent
from kshot.models.task_types.classification import CLASSIFICATION
from kshot.models.training.checkpoints import Run
from kshot.models.training.config import TrainConfig
from kshot.models.training.loop import meta_train
from kshot.models.training.options import TrainOptions
from kshot.models.training.setup import prepare_training, untrained

KINDS = ("polynomial", "sinusoid", "sawtooth")
CURVE_TASKS = EpisodeSpec(1, 10, 50)
CURVE_CONFIG = TrainConfig(3000, 25, [1], [10], queries=20, rate=0.003, patience=99, validations=4)
SAME_PARAMETERS = (71, 71)
"""5,325 weights, beside three components' 5,283."""


@torch.no_grad()
def uncertainty_rows() -> Iterator[list[object]]:
    """MAML's constant variance is the best one for these very queries."""
    llama, maml = load_shipped("sinusoid-llama"), load_shipped("sinusoid-maml")
    for shots in (5, 10):
        tasks, errors, spreads = (
            scoring.draw(FAMILIES["sinusoid"], EpisodeSpec(1, shots, 50), 600, 1),
            [],
            [],
        )
        for support, query in tasks:
            output = llama.learner.predict(
                llama.theta, llama.learner.adapt(llama.theta, support), query.x
            )
            errors.append((output.values - query.y)[:, 0].abs())
            spreads.append(output.stddev)
        error, spread = torch.cat(errors).numpy(), torch.cat(spreads).numpy()
        variance = scoring.score(scoring.adapted(maml), tasks).mean
        likelihoods = (
            -np.mean((error / spread) ** 2 / 2 + np.log(spread)),
            -(1 + np.log(variance)) / 2,
        )
        quarters = ", ".join(f"{part.mean():.2f}" for part in np.split(spread[error.argsort()], 4))
        constant = np.log(2 * np.pi) / 2
        yield [
            shots,
            f"{np.mean(error < 1.645 * spread):.1%}",
            quarters,
            *(f"{each - constant:.2f}" for each in likelihoods),
        ]


@torch.no_grad()
def calibration_rows(space: Workspace) -> Iterator[list[object]]:
    options = (
        "--inner-steps 1 --step-size 0.4 --steps 1500 --tasks 2 --ways 10 --shots 1 --queries 3"
    )
    distribution = distribution_of(space.dataset("omniglot"), 0, 423)
    for learner in ("maml", "llama"):
        arguments = [*options.split(), "--learner", learner, "--hold-out", 423, "--turn"]
        start, results = (
            space.trained(f"brief-{learner}", space.path("omniglot"), *arguments),
            Results(),
        )
        sampler = RotatedSampler(
            distribution.encoded(start, space.cache, silent).sampler(start, "test")
        )
        for support, query in scoring.draw(sampler, EpisodeSpec(5, 1, 5), 600, 1):
            results.add(scoring.adapted(start)(support, query.x), query.y)
        yield [learner, mean(results.accuracies), f"{results.calibration_error():.3f}"]


def on_curves(
    learner: str, components: int | None = None, hidden: Sequence[int] = (40, 40), steps: int = 3
) -> Initialization:
    options = TrainOptions(
        learner=learner, components=components, inner_steps=steps, step_size=0.01
    )
    card = prepare_training(learner, ["curves"], options, CPU).initialization.card
    return untrained(replace(card, network=card.network | {"hidden": hidden}), 0, CPU, {})


def trained(
    start: Initialization, config: TrainConfig, samplers: tuple[EpisodeSampler, EpisodeSampler]
) -> Initialization:
    return replace(start, theta=meta_train(start.learner, start.theta, config, samplers, CPU).best)


def mixture_rows(steps: int) -> Iterator[list[object]]:
    tasks = [scoring.draw(FAMILIES[kind], CURVE_TASKS, 600, 1) for kind in KINDS]
    for name, start in (
        ("MAML", on_curves("maml", None, SAME_PARAMETERS, steps)),
        ("Mixture of 3", on_curves("mixture", 3, steps=steps)),
    ):
        model = trained(
            start, replace(CURVE_CONFIG, steps=9000 // steps), (FAMILIES["curves"],) * 2
        )
        errors = [scoring.results(scoring.adapted(model), each) for each in tasks]
        yield [name, *(mean(each, 2) for each in errors), mean(np.ravel(errors), 2)]
    shares = [
        torch.stack(
            [model.learner.adapt(model.theta, t.support).responsibilities for t in each]
        ).mean(0)
        for each in tasks
    ]
    yield [
        "Its mean responsibilities",
        *(", ".join(f"{s:.2f}" for s in each) for each in shares),
        "",
    ]


def image_rows(space: Workspace) -> Iterator[list[object]]:
    """Each task's images all go through one of four filters."""
    dataset, encoder = read_dataset(space.path("cifar_fs")), PixelEncoder(32)
    filters = [
        lambda image: image,
        lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
        lambda image: ImageEnhance.Brightness(image).enhance(0.3),
        lambda image: image.convert("L").filter(ImageFilter.CONTOUR).convert("RGB"),
    ]
    images = [Image.open(io.BytesIO(content)).convert("RGB") for content in dataset.inputs]
    y = torch.from_numpy(np.unique(dataset.labels, return_inverse=True)[1])
    data = [
        EncodedDataset(CLASSIFICATION, encoder.encode([np.array(f(p)) for p in images], CPU), y)
        for f in filters
    ]
    split = distribution_of(dataset, 0, None).split
    train, validation, test = (
        MixedSampler([DatasetSampler(d, part) for d in data])
        for part in (split.train, split.validation, split.test)
    )
    tasks = scoring.draw(test, EpisodeSpec(5, 5, 10), 600, 1)
    card = prepare_training(
        "images",
        [dataset],
        TrainOptions(learner="mixture", network="omniglot", inner_steps=1, step_size=0.4),
        CPU,
    ).initialization.card
    card = replace(
        card, encoder=encoder.spec, network={"name": "omniglot", "shape": [3, 32, 32], "width": 32}
    )
    config = TrainConfig(1000, 2, [5], [5], queries=5, rate=0.003, validations=3, scored_tasks=100)
    for count in (1, 2, 4):
        start = untrained(replace(card, learner=card.learner | {"components": count}), 0, CPU, {})
        yield [
            count,
            mean(
                scoring.results(scoring.adapted(trained(start, config, (train, validation))), tasks)
            ),
        ]


@dataclass
class Stream:
    """The families in sequence. The learner is told nothing of a switch."""

    kinds: Sequence[str]
    phase: int
    drawn: int = 0

    def sample(self, rng: np.random.Generator, shape: EpisodeSpec, count: int) -> Episode:
        self.drawn += 1
        return FAMILIES[self.kinds[(self.drawn - 1) // self.phase]].sample(rng, shape, count)


def follow(start: Initialization, stream: Stream) -> tuple[list[int], np.ndarray]:
    """The steps at which components appear, and each family's error every 100 steps."""
    tasks = [FAMILIES[kind].sample(np.random.default_rng(1), CURVE_TASKS, 400) for kind in KINDS]
    births, errors = [], []

    @torch.no_grad()
    def report(run: Run) -> None:
        if run.theta.get("stream.used", 1) > len(births) + 1:
            births.append(run.step)
        if run.step % 100 == 0:
            errors.append([float(start.learner.validation_loss(run.theta, each)) for each in tasks])

    config = replace(CURVE_CONFIG, steps=len(stream.kinds) * stream.phase, rate=0.002)
    meta_train(start.learner, start.theta, config, (stream, FAMILIES["curves"]), CPU, report=report)
    return births, np.array(errors)


def stream_rows(plot: Path, phase: int = 1200) -> Iterator[list[object]]:
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    starts = {
        "MAML": on_curves("maml", None, SAME_PARAMETERS),
        "dp-mixture": on_curves("dp-mixture"),
    }
    for axes, (name, start) in zip(figure.subplots(1, 2, sharey=True), starts.items(), strict=True):
        births, errors = follow(start, Stream(KINDS, phase))
        axes.semilogy(100 * np.arange(1, len(errors) + 1), errors, label=KINDS)
        for step in births:
            axes.axvline(step, color="grey", linestyle=":")
        axes.set(
            title=name, xlabel="step; dotted where a component appears", ylabel="mean squared error"
        )
        ends = errors[phase // 100 - 1 :: phase // 100].diagonal()
        yield [
            name,
            "in sequence",
            births or "-",
            *(f"{then:.2f} → {now:.2f}" for then, now in zip(ends[:2], errors[-1], strict=False)),
        ]
    axes.legend(frameon=False)
    figure.savefig(plot, dpi=100)
    for kind in ("sinusoid", "curves"):
        yield [
            "dp-mixture",
            f"only {kind}",
            follow(starts["dp-mixture"], Stream([kind], 2 * phase))[0] or "-",
            "",
            "",
        ]


def main(data: DataFolder, work: WorkFolder = WORK, part: list[str] | None = None) -> None:
    """The parts are llama, omniglot, mixture-1, mixture-3, images and stream."""
    space = Workspace(data, work)
    work.mkdir(parents=True, exist_ok=True)
    tables = {
        "llama": (
            [
                "Shots",
                "90% interval covers",
                "`stddev` by quarter of error",
                "Log-likelihood",
                "MAML's",
            ],
            uncertainty_rows(),
        ),
        "omniglot": (["Learner", "5-way 1-shot (%)", "ECE"], calibration_rows(space)),
        "mixture-1": (["10-shot MSE, 1 step", *KINDS, "All"], mixture_rows(1)),
        "mixture-3": (["10-shot MSE, 3 steps", *KINDS, "All"], mixture_rows(3)),
        "images": (["Components", "5-way 5-shot (%)"], image_rows(space)),
        "stream": (
            ["Learner", "Stream", "New components at", *(f"{k} MSE" for k in KINDS[:2])],
            stream_rows(work / "stream.png"),
        ),
    }
    for name in part or tables:
        table(name, *tables[name])


if __name__ == "__main__":
    typer.run(main)
