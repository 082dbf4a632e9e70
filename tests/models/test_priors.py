import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.samples import texts
from kshot.models.artifacts.initialization import Initialization, shipped
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.task_options import TaskOptions, class_shares
from kshot.models.task_types.base import Output
from kshot.models.task_types.classification import Classification


def fitted(counts, priors="observed"):
    examples = [Example(f"{a} {n}", a) for a, count in counts.items() for n in range(count)]
    return Classification.fit(examples, None, TaskOptions(priors=priors)), examples


@pytest.mark.parametrize(
    ("priors", "expected"),
    [
        ("observed", [0.1, 0.2, 0.7]),
        ("equal", [1 / 3] * 3),
        ({"a": 2, "b": 1, "7": 1}, [0.5, 0.25, 0.25]),
        ({"a": 0.55}, [0.55, 0.1, 0.35]),
    ],
)
def test_logits_that_say_nothing_give_the_priors(priors, expected):
    task_type, _ = fitted({"a": 1, "b": 4, 7: 19}, priors)
    (reply,) = task_type.reply(Output(torch.zeros(1, 5)))
    shares = {score["label"]: score["probability"] for score in reply["scores"]}
    assert [shares[label] for label in ("a", "b", 7)] == pytest.approx(expected)


@given(st.lists(st.integers(0, 500), min_size=2, max_size=8), st.floats(0.001, 0.999))
def test_shares_are_positive_and_add_up_to_one(counts, share):
    for priors in ("observed", "equal", {"0": share}):
        shares = class_shares(priors, dict(enumerate(counts))).values()
        assert min(shares) > 0
        assert sum(shares) == pytest.approx(1)


def test_a_balanced_task_answers_exactly_as_without_priors():
    output = Output(torch.randn(4, 3, generator=torch.Generator().manual_seed(0)))
    task_type, _ = fitted({"a": 7, "b": 7, "c": 7})
    assert task_type.reply(output) == Classification(["a", "b", "c"]).reply(output)


@pytest.mark.parametrize(("priors", "accuracy"), [("observed", 0.9), ("equal", 0.1)])
def test_quality_scores_the_answers_that_replies_would_give(priors, accuracy):
    task_type, examples = fitted({"rare": 2, "usual": 18}, priors)
    assert task_type.quality(torch.tensor([[0.5, 0]] * 20), examples)["accuracy"] == accuracy


def test_a_clear_query_of_a_class_with_2_examples_beside_60_gets_that_class():
    things = ["parcel", "order", "package", "box", "shipment", "letter"]
    fates = ["is late", "never came", "was lost", "is delayed", "went astray"]
    late = [f"{who} {a} {b}" for who in ("my", "our") for a in things for b in fates]
    billing = [e["text"] for e in texts() if e["label"] == "billing"][:2]
    examples = [Example(t, "delivery") for t in late] + [Example(t, "billing") for t in billing]
    start = Initialization.from_bytes(shipped()["text"].read_bytes())
    model = AdaptedModel.from_export(adapt(start, [Task(examples)])[0][0].export())
    assert len(model.task_type.log_priors) == 2
    answers = model.predict(["you billed me two times", "where is my package?"])
    assert [answer["label"] for answer in answers] == ["billing", "delivery"]
