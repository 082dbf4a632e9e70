"""Serving and training on a device that follows CUDA's rules for mixing devices.

Registering the device changes PyTorch for the whole process, so `test_fake_gpu.py` runs this
file in a process of its own.
"""

import base64
from dataclasses import replace

import pytest
import torch

import harness.fake_gpu  # noqa: F401
from harness.samples import character, characters, history, shapes, texts, wave
from kshot.models.artifacts.initialization import CPU, Initialization, load_shipped, shipped
from kshot.models.data.reading.dataset import Dataset
from kshot.models.devices import pick_device
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.learners import LEARNERS
from kshot.models.progress import silent
from kshot.models.training.checkpoints import FileCheckpointStore
from kshot.models.training.options import TrainOptions
from kshot.models.training.pipeline import TrainingPipeline
from kshot.models.training.setup import TrainingSetup, prepare_training, run_training

FAKE = pick_device("fake")
BRIEF = TrainOptions(steps=2, tasks=2, ways=[2], shots=[2], queries=2, validations=2)


@pytest.fixture(autouse=True)
def few_validation_tasks(monkeypatch):
    config = TrainingSetup.config.func
    brief = property(lambda setup: replace(config(setup), scored_tasks=2))
    monkeypatch.setattr(TrainingSetup, "config", brief)


def supports_for(card):
    if card.kind == "text":
        labelled = texts()
    elif card.name == "image-large":  # It is slow, and its learner is that of `image`.
        return [[Example(character(number, 0), name) for number, name in enumerate(["cat", "dog"])]]
    elif card.kind == "image":
        labelled = characters([2, 2]) if "omniglot" in card.name else shapes(3)
    elif card.answers == ["target"]:
        return [[Example(e["features"], target=e["target"]) for e in wave(0)[0]]]
    else:
        labelled = [{"features": [n, n % 3, "ab"[n % 2]], "label": n // 5} for n in range(10)]
    inputs = [base64.b64decode(e["image"]) if "image" in e else e[card.kind] for e in labelled]
    supports = [[Example(x, e["label"]) for x, e in zip(inputs, labelled, strict=True)]]
    if "target" in card.answers:
        supports.append([Example(x, target=n // 3) for n, x in enumerate(inputs)])
    return supports


def answers(model, examples):
    predictions = model.predict([example.input for example in examples[::3]])
    return [each.get("value", each.get("confidence")) for each in predictions]


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_initialization_adapts_predicts_and_exports(name):
    initialization = load_shipped(name, FAKE)
    if initialization.learner.slow:  # One step passes through all of the code.
        card = replace(initialization.card, learner=initialization.card.learner | {"steps": 1})
        initialization = replace(initialization, card=card)
    for examples in supports_for(initialization.card):
        tasks = [Task(examples)] if initialization.learner.slow else [Task(examples)] * 2
        model, _ = adapt(initialization, tasks)[0]
        served = answers(AdaptedModel.from_bytes(model.to_bytes(), initialization), examples)
        exported = answers(AdaptedModel.from_export(model.export(), CPU), examples)
        assert served == pytest.approx(exported, abs=0.1)


def data_for(name):
    if LEARNERS[name].general or LEARNERS[name].needs_base:
        if name not in ("kernel-ridge", "deep"):
            return "tables"
        rows = [(f"{word} number {n}", word) for word in "abcdefghijkl" for n in range(4)]
        return Dataset("notes", "text", [r[0] for r in rows], [""] * 48, [r[1] for r in rows])
    rows = [(label, hand) for label in range(12) for hand in range(4)]
    images = [character(*row) for row in rows]
    return Dataset("drawn", "image", images, [""] * 48, [label for label, _ in rows])


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_trains_and_resumes(name, tmp_path):
    base = load_shipped("text", FAKE) if LEARNERS[name].needs_base else None
    options = replace(BRIEF, learner=name, inner_steps=1 if base else None)
    setup = prepare_training("own", [data_for(name)], options, FAKE, base)
    store = FileCheckpointStore(tmp_path / "run")

    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(setup, store, 0, interrupt)
    trained = run_training(setup, store)
    assert trained.card.training["steps_run"] == 2
    assert {weight.device for weight in trained.theta.values()} == {FAKE}
    assert all(
        w.isfinite().all() for w in Initialization.from_bytes(trained.to_bytes()).theta.values()
    )


def test_a_resumed_run_whose_best_weights_are_in_the_checkpoint_is_compared(tmp_path):
    pipeline = TrainingPipeline("own", ["sinusoid"], replace(BRIEF, rate=0.0), FAKE)
    first, again = (pipeline.run(FileCheckpointStore(tmp_path / "run"), silent, {}) for _ in "12")
    assert first.card.scores == again.card.scores


@pytest.mark.parametrize("learner", ["mixture", "dp-mixture", "llama", "meta-sgd"])
def test_training_goes_on_from_another_learners_weights(learner, tmp_path):
    base = load_shipped("sinusoid-maml", FAKE)
    options = replace(BRIEF, learner=learner, inner_steps=1)
    pipeline = TrainingPipeline("own", ["sinusoid"], options, FAKE, base)
    assert "gain" in pipeline.run(FileCheckpointStore(tmp_path / "run"), silent, {}).card.scores


def test_a_history_of_tables_trains(tmp_path):
    rows = history(0, tasks=8, rows=8, noise=1, constant=0)
    tasks, targets = ([row.pop(key) for row in rows] for key in ("task", "target"))
    dataset = Dataset("past", "features", rows, [""] * len(rows), [], targets, tasks)
    pipeline = TrainingPipeline("own", [dataset], BRIEF, FAKE, load_shipped("tabular", FAKE))
    trained = pipeline.run(FileCheckpointStore(tmp_path / "run"), silent, {})
    assert torch.tensor(trained.card.scores["methods"]["after adaptation"]["mean"]).isfinite()


def test_the_device_does_refuse_to_mix():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=FAKE) + torch.ones(2)


def test_an_encoder_update_trains():
    options = replace(BRIEF, encoder_steps=1)
    setup = prepare_training(
        "own", [data_for("kernel-ridge")], options, FAKE, load_shipped("text", FAKE)
    )
    assert setup.initialization.card.training["encoder"]["steps_run"] == 1
