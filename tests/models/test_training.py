import string

import numpy as np
import pytest

from harness.samples import character
from kshot.models.artifacts.initialization import CPU, Initialization
from kshot.models.data.reading.dataset import Dataset, read_dataset
from kshot.models.data.sampling.distributions import distribution_of
from kshot.models.data.sampling.samplers import EpisodeSpec
from kshot.models.errors import FormatError
from kshot.models.progress import silent
from kshot.models.training.checkpoints import FileCheckpointStore
from kshot.models.training.options import TrainOptions
from kshot.models.training.pipeline import TrainingPipeline
from kshot.models.training.setup import prepare_training, run_training


def setup(**choices):
    return prepare_training(
        "waves", ["sinusoid"], TrainOptions(**{"steps": 20, "tasks": 10} | choices), CPU
    )


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    steps = []

    def interrupt(stage, done, total):
        if done == 12:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(setup(), FileCheckpointStore(tmp_path / "run"), 0, interrupt)
    resumed = run_training(
        setup(),
        FileCheckpointStore(tmp_path / "run"),
        0,
        lambda stage, done, total: steps.append(done),
    )
    assert steps[0] == 13
    assert resumed.to_bytes() == run_training(setup()).to_bytes()
    assert (
        resumed.to_bytes()
        != run_training(setup(seed=1), FileCheckpointStore(tmp_path / "run"), 0).to_bytes()
    )


def test_training_stops_when_validation_does_not_improve():
    assert run_training(setup(rate=0.0, steps=40, patience=2)).card.training["steps_run"] == 4


def drawings(classes=20, each=4):
    rows = [(name, hand) for name in range(classes) for hand in range(each)]
    return Dataset(
        "drawn", "image", [character(*row) for row in rows], [""] * len(rows), [n for n, _ in rows]
    )


def test_whole_classes_are_held_out():
    dataset = drawings()
    split = distribution_of(dataset, 0, None).split
    parts = [
        {dataset.labels[row] for row in np.concatenate(p)}
        for p in (split.train, split.validation, split.test)
    ]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 20


@pytest.mark.parametrize("network", ["omniglot", "miniimagenet", "wide"])
def test_episodes_share_no_image_between_support_and_queries(network):
    choices = TrainOptions(learner="protonet", network=network)
    images = prepare_training("drawn", [drawings()], choices, CPU)
    ((support, query),) = (
        images.sampler("train").sample(np.random.default_rng(0), EpisodeSpec(5, 2, 2), 1).tasks()
    )
    start = images.initialization
    assert len({x.numpy().tobytes() for part in (support, query) for x in part.x}) == 20
    assert start.learner.predict(
        start.theta, start.learner.adapt(start.theta, support), query.x
    ).values.shape == (10, 5)


def test_a_damaged_or_newer_file_is_refused_with_the_reason():
    content = setup().initialization.to_bytes()
    assert Initialization.from_bytes(content).to_bytes() == content
    with pytest.raises(FormatError, match="damaged"):
        Initialization.from_bytes(content[:-9])
    with pytest.raises(FormatError, match="newer"):
        Initialization.from_bytes(content.replace(b'format\\": 2', b'format\\": 9'))


def test_a_deep_training_learns_adapters_and_leaves_its_head_alone(tmp_path):
    rows = [
        f"{thing} number {n} is {thing},{thing}"
        for thing in string.ascii_lowercase[:12]
        for n in range(6)
    ]
    (tmp_path / "notes.csv").write_text("\n".join(["text,label", *rows]))
    choices = TrainOptions("deep", inner_steps=2, steps=2, ways=[2], shots=[2], queries=2)
    pipeline = TrainingPipeline("notes", [read_dataset(tmp_path / "notes.csv")], choices, CPU)
    pipeline = pipeline.with_default_base()
    setup = prepare_training("notes", pipeline.data, choices, CPU, pipeline.base)
    theta = {name: w.clone().requires_grad_() for name, w in setup.initialization.theta.items()}
    batch = setup.sampler("train").sample(np.random.default_rng(0), EpisodeSpec(4, 2, 2), 1)
    setup.initialization.learner.batch_loss(theta, batch).backward()
    learned = {name for name, w in theta.items() if w.grad is not None and w.grad.any()}
    assert learned == {name for name in theta if "adapters" in name} and len(learned) == 4
    trained = pipeline.run(FileCheckpointStore(tmp_path / "run"), silent, {})
    assert all(trained.theta[name].equal(w) for name, w in pipeline.base.theta.items())
    assert {"after adaptation", "base"} <= trained.card.scores["methods"].keys()
