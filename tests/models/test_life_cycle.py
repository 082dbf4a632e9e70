"""Classes without examples, unlabelled inputs, suggestions and explanations, through `adapt`."""

import random
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from kshot.models.artifacts.initialization import load_shipped
from kshot.models.errors import InputError
from kshot.models.examples import Example, digest_of
from kshot.models.inference.adaptation import Task, adapt, check_classes, check_options
from kshot.models.inference.adapted_model import AdaptedModel, outputs_of
from kshot.models.task_options import TaskOptions

TEXT = load_shipped("text")
LABELS = ["apple", "bridge", "cloud", "desert", "engine", "forest"]


class Clusters:
    """Gaussian classes on the sphere, whose embeddings a task is given as if already stored."""

    def __init__(self, seed=0, noise=4.0, count=600):
        torch.manual_seed(seed)
        views, width = TEXT.card.network["shape"]
        basis, centres = torch.randn(48, views * width), torch.randn(len(LABELS), 48)

        def around(rows, spread):
            x = (rows + spread * torch.randn_like(rows)) @ basis
            return F.normalize(x.view(-1, views, width), dim=-1).half()

        self.y = torch.arange(count) % len(LABELS)
        self.x, self.queries = (around(centres[self.y], noise / 2) for _ in range(2))
        self.strangers = around(torch.randn(count, 48), noise / 2)
        texts = [f"{seed} {row}" for row in range(count)]
        self.rows = [Example(t, LABELS[n], id=t) for t, n in zip(texts, self.y, strict=True)]
        names = around(centres, 1.5)
        self.embeddings = dict(zip(map(digest_of, texts + LABELS), [*self.x, *names], strict=True))

    def adapt(self, labelled, unlabeled=(), **options):
        examples = [*labelled, *(replace(example, label=None) for example in unlabeled)]
        task = Task(examples, TaskOptions(classes=LABELS, **options), dict(self.embeddings))
        return adapt(TEXT, [task])[0]

    def answers(self, model, x=None):
        x = self.queries if x is None else x
        return model.answer(outputs_of([model], x, [len(x)])[0], 1)

    def accuracy(self, model):
        pairs = zip(self.answers(model), self.rows, strict=True)
        return sum(answer["label"] == row.label for answer, row in pairs) / len(self.rows)


@pytest.fixture(scope="module")
def data():
    return Clusters()


@pytest.mark.parametrize("examples", [[], [Example("my card was charged twice", "billing")]])
def test_names_and_descriptions_make_a_task(examples):
    descriptions = {"c3": "I can't log in to my account"}
    options = TaskOptions(classes=["billing", "parcel_delivery", "c3"], descriptions=descriptions)
    model, report = adapt(TEXT, [Task(examples, options)])[0]
    queries = ["the bill is too high", "when will my package arrive?", "my login is refused"]
    answers = AdaptedModel.from_export(model.export()).predict(queries)
    assert [answer["label"] for answer in answers] == options.classes
    assert not any(answer["unknown"] for answer in answers)
    assert report["quality"]["accuracy"] is None


@pytest.mark.parametrize(
    ("name", "label", "reason"),
    [
        ("image", "cat", "can't learn a class from its name"),
        ("tabular", "churn", "can't learn a class from its name"),
        ("text-deep", "billing", "can't learn a class from its name"),
        ("text", "class_3", "needs a description or an example"),
    ],
)
def test_a_class_that_cannot_be_learned_without_examples_is_refused(name, label, reason):
    options = TaskOptions(classes=[label])
    check_classes(load_shipped(name), options, [label])
    with pytest.raises(InputError, match=reason):
        check_classes(load_shipped(name), options, [])


@pytest.mark.parametrize(("name", "type"), [("tabular", "regression"), ("sinusoid-fomaml", None)])
def test_a_precision_that_cannot_be_measured_is_refused(name, type):
    with pytest.raises(InputError, match="target_precision"):
        check_options(load_shipped(name), TaskOptions(type, target_precision=0.9))


def test_a_class_without_examples_competes_with_large_ones_but_is_not_accepted(data):
    model, _ = data.adapt([e for e in data.rows if e.label != "apple"], target_precision=0.6)
    answers = data.answers(model)
    assert sum(a["label"] == "apple" and not a["unknown"] for a in answers[::6]) > 30
    assert {a["label"] for a in answers if a["accept"]} == set(LABELS[1:])


@pytest.mark.parametrize("count", [0, 6])
def test_unlabelled_inputs_improve_a_task_and_add_nothing_to_its_size(data, count):
    alone, pooled = (data.adapt(data.rows[:count], pool)[0] for pool in ([], data.rows[count:]))
    assert data.accuracy(pooled) > data.accuracy(alone) + 0.05
    assert len(pooled.to_bytes()) < len(alone.to_bytes()) + 1000


@pytest.mark.parametrize("count", [0, 1, 12])
def test_a_pool_of_inputs_that_all_encode_alike_does_not_break_a_task(count):
    data = Clusters(noise=1, count=120)
    data.embeddings |= {example.digest: data.x[0] for example in data.rows[12:]}
    model, report = data.adapt(data.rows[:count], data.rows[12:], target_precision=0.9)
    assert len(report["suggestions"]) == 108
    assert data.accuracy(model) > 0.8


def test_a_model_and_its_suggestions_do_not_depend_on_the_order_of_examples(data):
    pool = data.rows[12:200]
    first, second = data.adapt(data.rows[:12], pool), data.adapt(data.rows[11::-1], pool[::-1])
    assert (first[0].to_bytes(), first[1]) == (second[0].to_bytes(), second[1])


def test_a_label_does_not_reach_its_held_out_answer_through_the_pool():
    """Each example has close copies in the pool and a random label, so only a leak scores."""
    data = Clusters(count=240)
    for row, example in enumerate(data.rows[60:]):
        data.embeddings[example.digest] = data.x[row % 60]
    labels = random.Random(0).sample(LABELS * 10, 60)
    labelled = [replace(e, label=label) for e, label in zip(data.rows, labels, strict=False)]
    assert data.adapt(labelled, data.rows[60:])[1]["quality"]["interval"][0] < 1 / 6


def test_suggestions_start_with_every_class_and_later_turn_to_hard_inputs(data):
    rows = {example.id: example for example in data.rows}
    first = Clusters(noise=1).adapt([], data.rows)[1]["suggestions"]
    assert sorted(first) == sorted(rows)
    assert {rows[id].label for id in first[:12] if not rows[id].in_random_sample} == set(LABELS)

    model, report = data.adapt(data.rows[:120], data.rows[120:])
    confidence = {
        id: a["confidence"] for id, a in zip(rows, data.answers(model, data.x), strict=True)
    }
    chosen = [confidence[id] for id in report["suggestions"][:40] if not rows[id].in_random_sample]
    assert sum(chosen) / len(chosen) < sum(confidence.values()) / len(rows) - 0.1


def test_only_the_random_suggestions_count_towards_quality(data):
    rows = {example.id: example for example in data.rows}
    ids = data.adapt([], data.rows)[1]["suggestions"][:80]
    picked = [replace(rows[id], suggested=True) for id in ids]
    assert data.adapt(picked)[1]["quality"]["held_out"] == 20
    sample = sorted((e for e in data.rows if e.in_random_sample), key=lambda e: e.digest)
    assert ids[3::4] == [example.id for example in sample[:20]]


@pytest.mark.parametrize("name", ["tabular", "sinusoid-fomaml"])
def test_rows_are_suggested_from_where_no_example_is_and_bad_ones_are_passed_over(name):
    labelled = [Example([x / 10], target=x / 5) for x in range(10)]
    pool = [Example([x / 10 + 0.01], id=str(x)) for x in range(40)]
    bad = Example([1.0, 2.0], id="bad")
    ids = adapt(load_shipped(name), [Task([*labelled, *pool, bad])])[0][1]["suggestions"]
    assert sorted(ids) == sorted(example.id for example in pool)
    assert name != "tabular" or int(ids[0]) > 15


def test_an_export_names_the_nearest_labelled_examples(data):
    model = AdaptedModel.from_export(data.adapt(data.rows[:12], data.rows[12:60])[0].export())
    for example, neighbors in zip(data.rows, model.neighbors(data.x[:12], 50), strict=False):
        own = {"example_id": example.id, "label": example.label, "similarity": 1}
        assert neighbors[0] == pytest.approx(own, abs=1e-3)
        similarities = [neighbor["similarity"] for neighbor in neighbors]
        assert len(similarities) == 12 and similarities == sorted(similarities, reverse=True)
    assert data.adapt([])[0].neighbors(data.x[:1], 3) == [[]]
    with pytest.raises(InputError, match=r"0\.1\.0"):
        replace(model, examples=None).check_explains()


def test_rows_are_explained_with_their_targets_and_a_network_says_that_it_cannot():
    task = Task([Example([float(x)], target=2.0 * x, id=f"row-{x}") for x in range(10)])
    (answer,) = adapt(load_shipped("tabular"), [task])[0][0].predict([[3.2]], explain=2)
    found = [(each["example_id"], each["target"]) for each in answer["neighbors"]]
    assert found == [("row-3", 6), ("row-4", 8)]
    with pytest.raises(InputError, match="keeps no examples"):
        adapt(load_shipped("sinusoid-fomaml"), [Task(task.examples[:2])])[0][0].check_explains()


def test_a_deep_task_suggests_and_explains():
    texts = {"a": "refund my money", "b": "where is my parcel"}
    examples = [Example(text, text, id=id) for id, text in texts.items()]
    pool = [Example("I want a refund", id="c"), Example("it has not arrived at my house", id="d")]
    model, report = adapt(load_shipped("text-deep"), [Task(examples + pool)])[0]
    assert sorted(report["suggestions"]) == ["c", "d"]
    assert model.predict(["refund please"], explain=1)[0]["neighbors"][0]["example_id"] == "a"
