"""What a training's final comparison, an evaluation and the options of a step may claim."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from harness.samples import character, wave
from kshot.models.artifacts.initialization import CPU, load_shipped
from kshot.models.data.reading.dataset import Dataset
from kshot.models.data.sampling.distributions import distribution_of
from kshot.models.data.sampling.samplers import EpisodeSpec
from kshot.models.data.sampling.splits import independent_parts, split_dataset
from kshot.models.data.synthetic.families import FAMILIES
from kshot.models.errors import KshotError
from kshot.models.evaluation import scoring
from kshot.models.evaluation.sweep import sweep
from kshot.models.progress import silent
from kshot.models.training.comparison import gain_over_base
from kshot.models.training.loop import meta_train
from kshot.models.training.options import TrainOptions
from kshot.models.training.pipeline import beats_its_base
from kshot.models.training.setup import prepare_training

MAML = load_shipped("sinusoid-maml")
UNADAPTED = replace(MAML, card=replace(MAML.card, learner=MAML.card.learner | {"steps": 0}))


def waves(count):
    rows = [(f"t{seed}", e) for seed in range(count) for e in wave(seed, shots=20)[0]]
    inputs, targets = ([e[key] for _, e in rows] for key in ("features", "target"))
    return Dataset("waves", "features", inputs, [""] * len(rows), [], targets, [t for t, _ in rows])


def gain_of_adapting(tasks):
    distribution = distribution_of(waves(tasks), 0, None).encoded(MAML, None, silent)
    pairs = [(distribution, MAML), (distribution, UNADAPTED)]
    return gain_over_base(pairs, EpisodeSpec(1, 10, 5), 24, 0)


def test_one_held_out_task_promotes_nothing_however_many_episodes_it_gives():
    one, six = gain_of_adapting(5), gain_of_adapting(40)
    assert one["mean"] > 50 and one["interval"] is None
    assert [beats_its_base({"gain": gain}) for gain in (one, six)] == [False, True]


def test_the_interval_is_students():
    values = [1.0, 4.0, 2.5]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert scoring.student_interval(values) == pytest.approx((high - low) / 2)


@pytest.mark.parametrize(("classes", "unit"), [(3, "rows"), (40, "classes")])
def test_independent_parts_share_no_held_out_unit(classes, unit):
    labels = [row % classes for row in range(400)]
    dataset = Dataset("notes", "text", list(map(str, range(400))), [""] * 400, labels)
    split = split_dataset(dataset, 0)
    parts = [np.concatenate(part) for part in independent_parts(dataset, split)]
    units = [{labels[row] if unit == "classes" else row for row in part} for part in parts]
    assert split.unit == unit and len(parts) > 2
    assert sum(map(len, units)) == len(set().union(*units))


def test_an_evaluation_keeps_accuracy_and_squared_error_apart():
    tabular = load_shipped("tabular")
    methods = {"after": scoring.adapted(tabular)}
    sweeps = sweep(
        tabular, FAMILIES["tables"], [EpisodeSpec(2, 10, 10)], methods, (16, 0), 0, silent
    )
    means = {each.sample.support.task_type.name: each.scores[10]["after"].mean for each in sweeps}
    assert means["regression"] < 10 < 50 < means["classification"]


@pytest.mark.parametrize("learner", ["maml", "kernel-ridge"])
@pytest.mark.parametrize("tasks", [1, 3])
def test_the_tasks_option_sets_the_batch_and_leaves_validation_alone(learner, tasks):
    options = TrainOptions(learner, steps=2, tasks=tasks)
    setup = prepare_training("own", ["sinusoid"], options, CPU)
    drawn = {"train": 0, "validation": 0}

    class Counting(str):
        def sample(self, rng, spec, count):
            batch = setup.sampler(self).sample(rng, spec, count)
            drawn[self] += len(batch.support.y)
            return batch

    start, config = setup.initialization, replace(setup.config, scored_tasks=6)
    meta_train(start.learner, start.theta, config, tuple(map(Counting, drawn)), CPU)
    assert drawn == {"train": 2 * tasks, "validation": 6}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (TrainOptions(turn=True), "`turn`"),
        (TrainOptions("maml", encoder="facebook/dinov2-small", turn=True), "`turn`"),
        (TrainOptions("protonet", distort=0.1), "`distort`"),
    ],
)
def test_a_rotation_that_would_do_nothing_is_refused(options, named):
    rows = [(label, hand) for label in range(12) for hand in range(3)]
    images = [character(*row) for row in rows]
    dataset = Dataset("drawn", "image", images, [""] * 36, [label for label, _ in rows])
    with pytest.raises(KshotError, match=named):
        prepare_training("own", [dataset], options, CPU)
