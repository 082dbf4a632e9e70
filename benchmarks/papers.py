"""The gradient learners under their papers' protocols, and shipped initializations through HTTP."""

import base64
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import numpy as np
import typer

from benchmarks.report import mean, table
from benchmarks.workspace import WORK, DataFolder, WorkFolder, Workspace
from harness.samples import wave
from harness.servers import Api
from kshot.models.artifacts.initialization import Initialization, load_shipped
from kshot.models.data.sampling.distributions import distribution_of
from kshot.models.data.sampling.samplers import EpisodeSpec, RotatedSampler
from kshot.models.data.synthetic.families import FAMILIES
from kshot.models.evaluation import scoring
from kshot.models.progress import silent

TEST_CHARACTERS = 423
SINUSOIDS = {
    "maml": "--inner-steps 1 --step-size 0.01 --steps 15000",
    "meta-sgd": "--inner-steps 1 --step-size 0.01 --steps 15000 --rate 0.002",
    "pooled": "--inner-steps 1 --step-size 0.01 --steps 1000",
}
OMNIGLOT = {
    "fomaml": "--inner-steps 3 --step-size 0.1 --steps 9000 --tasks 2 --ways 10 --ways 20 "
    "--shots 1 --queries 3 --rate 0.003",
    "reptile": "--inner-steps 5 --step-size 0.2 --minibatch 20 --steps 14000 --tasks 1 "
    "--ways 10 --shots 10 --queries 2",
    "meta-sgd": "--base omniglot-maml --steps 6000 --tasks 2 --ways 10 --ways 20 --shots 1 "
    "--queries 3 --rate 0.001",
}
SHAPES = [(5, 1), (5, 5), (20, 1), (20, 5)]


def sinusoid_errors(start: Initialization, family: str, steps: int | None = None) -> list[str]:
    method = scoring.adapted(start, steps)
    tasks = [scoring.draw(FAMILIES[family], EpisodeSpec(1, k, 100), 1000, 1) for k in (5, 10, 20)]
    return [mean(scoring.results(method, each), 2) for each in tasks]


def sinusoid_rows(space: Workspace) -> Iterator[list[object]]:
    """Meta-SGD's protocol is one step, trained at 5 or 10 shots. MAML's takes up to 10 steps."""
    for shots in (5, 10):
        for learner, options in SINUSOIDS.items():
            arguments = [*options.split(), "--learner", learner, "--shots", shots, "--queries", 10]
            start = space.trained(
                f"{learner}-{shots}", "sinusoid-meta-sgd", *arguments, "--patience", 20
            )
            yield [
                "Meta-SGD's",
                f"{learner}, trained at {shots}",
                1,
                *sinusoid_errors(start, "sinusoid-meta-sgd"),
            ]
    options = [*SINUSOIDS["maml"].split(), "--shots", 5, "--queries", 10, "--patience", 20]
    start = space.trained("maml-own", "sinusoid", *options)
    for steps in (1, 5, 10):
        yield ["MAML's", "maml, trained at 5", steps, *sinusoid_errors(start, "sinusoid", steps)]
    for learner in ("maml", "fomaml", "meta-sgd", "reptile"):
        start = load_shipped(f"sinusoid-{learner}")
        yield [
            "MAML's",
            f"`{start.card.name}`",
            start.card.learner["steps"],
            *sinusoid_errors(start, "sinusoid"),
        ]
    start = space.trained(
        "anil", "sinusoid", "--learner", "anil", "--steps", 3000, "--patience", 20
    )
    yield ["MAML's", "anil", 5, *sinusoid_errors(start, "sinusoid")]
    start = space.trained("pooled", "sinusoid", "--learner", "pooled", *SINUSOIDS["pooled"].split())
    yield ["MAML's", "pooled", 10, *sinusoid_errors(start, "sinusoid", 10)]


def omniglot_rows(space: Workspace, episodes: int) -> Iterator[list[object]]:
    """As in the papers, with as many queries as shots and each class turned at random."""
    common = ["--patience", 20, "--hold-out", TEST_CHARACTERS, "--turn"]
    starts = [load_shipped("omniglot-maml")] + [
        space.trained(
            f"omniglot-{name}", space.path("omniglot"), "--learner", name, *options.split(), *common
        )
        for name, options in OMNIGLOT.items()
    ]
    distribution = distribution_of(space.dataset("omniglot"), 0, TEST_CHARACTERS)
    for start in starts:
        source, cells = (
            RotatedSampler(distribution.encoded(start, space.cache, silent).sampler(start, "test")),
            [],
        )
        for ways, shots in SHAPES:
            tasks = scoring.draw(
                source, EpisodeSpec(ways, shots, shots), episodes * 5 // (ways * shots), 1
            )
            both = [scoring.results(scoring.adapted(start, None, t), tasks) for t in (True, False)]
            cells.append(" / ".join(map(mean, both)))
        curve = start.card.training["validation_loss"]
        yield [
            start.card.learner["name"],
            *cells,
            ", ".join(f"{loss:.1f}" for _, loss in curve[::4]),
        ]


def served_rows(space: Workspace, api: Api, episodes: int) -> Iterator[list[object]]:
    """On the original images of the test characters, with 5 queries for each."""
    dataset, rng = space.dataset("omniglot"), np.random.default_rng(1)
    (rows,) = distribution_of(dataset, 0, TEST_CHARACTERS).split.test
    labels = np.array(dataset.labels)[rows]
    classes = [rows[labels == label] for label in np.unique(labels)]

    def accuracy(name: str, ways: int, shots: int) -> float:
        drawn = np.array(
            [rng.permutation(classes[c]) for c in rng.permutation(len(classes))[:ways]]
        )
        support, queries = (
            [{"image": base64.b64encode(dataset.inputs[row]).decode()} for row in part.flat]
            for part in (drawn[:, :shots], drawn[:, -5:])
        )
        task = api.adapt([e | {"label": n // shots} for n, e in enumerate(support)], name)
        return 100 * np.mean(
            [p["label"] == n // 5 for n, p in enumerate(api.predict(task, queries, top_k=1))]
        )

    for name in ("omniglot", "omniglot-maml"):
        yield [
            f"`{name}`",
            *(mean((accuracy(name, w, k) for _ in range(episodes * 5 // w)), 2) for w, k in SHAPES),
        ]


def served_sinusoid(api: Api, seed: int) -> float:
    support, queries, truth = wave(seed, queries=100)
    values = [p["value"] for p in api.predict(api.adapt(support, "sinusoid-maml"), queries)]
    return float(np.mean((values - truth) ** 2))


def main(
    data: DataFolder, work: WorkFolder = WORK, part: list[str] | None = None, episodes: int = 600
) -> None:
    """The parts are sinusoid, omniglot and served."""
    space, parts = Workspace(data, work), part or ["sinusoid", "omniglot", "served"]
    shapes = [f"{ways}-way {shots}-shot" for ways, shots in SHAPES]
    if "sinusoid" in parts:
        header = ["Family", "Learner", "Steps", "5 shots", "10 shots", "20 shots"]
        table("Sinusoid: mean squared error", header, sinusoid_rows(space))
    if "omniglot" in parts:
        header = ["Learner", *shapes, "Validation loss by fifths of the run"]
        table("Omniglot: transductive / not (%)", header, omniglot_rows(space, 4 * episodes))
    if "served" in parts:
        with TemporaryDirectory() as folder, Api(folder) as api:
            table("Omniglot through HTTP (%)", ["", *shapes], served_rows(space, api, episodes))
            errors = [served_sinusoid(api, seed) for seed in range(episodes)]
            table("Through HTTP", ["", "10-shot MSE"], [["`sinusoid-maml`", mean(errors, 3)]])


if __name__ == "__main__":
    typer.run(main)
