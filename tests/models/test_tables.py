"""`tabular` on tables as they really come, through the code that the service runs."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from kshot.models.artifacts.initialization import load_shipped
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.learners.gaussian_process import ensemble

TABULAR = load_shipped("tabular")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def learn(rows, answers):
    """Return the model as it is read back from the store, and the report."""
    field = "label" if isinstance(answers[0], str) else "target"
    examples = [Example(row, **{field: a}) for row, a in zip(rows, answers, strict=True)]
    ((model, report),) = adapt(TABULAR, [Task(examples)])
    return AdaptedModel.from_bytes(model.to_bytes(), TABULAR), report


def column(model, rows, field):
    return np.array([prediction[field] for prediction in model.predict(rows)])


def r_squared(model, rows, targets):
    return 1 - np.mean((column(model, rows, "value") - targets) ** 2) / np.var(targets)


def test_every_repeated_row_counts():
    rows = [{"plan": "monthly"}] * 50 + [{"plan": "yearly"}] * 50
    labels = ["churn"] * 45 + ["stay"] * 50 + ["churn"] * 5
    model, report = learn(rows, labels)
    assert list(column(model, rows[49:51], "label")) == ["churn", "stay"]
    assert column(model, rows[49:51], "confidence") == pytest.approx(0.9, abs=0.04)
    assert (report["quality"]["accuracy"], report["quality"]["baseline"]) == (0.9, 0.5)
    model, _ = learn(rows, [100.0 * (label == "stay") for label in labels])
    assert column(model, rows[49:51], "value") == pytest.approx([10, 90], abs=4)


EFFECTS = {
    "trend": lambda moment: (moment - datetime(2023, 1, 1)).days,
    "season": lambda moment: np.cos(moment.timetuple().tm_yday / 58),
    "weekday": lambda moment: moment.weekday() > 4,
    "hour": lambda moment: abs(moment.hour - 14),
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_a_date_is_read_as_time_and_predicts_later_dates(rng, effect):
    hours = [*rng.uniform(0, 730 * 24, 100), *rng.uniform(730 * 24, 1095 * 24, 50)]
    moments = [datetime(2023, 1, 1) + timedelta(hours=hour) for hour in hours]
    rows = [{"when": moment.strftime("%d %b %Y %H:%M")} for moment in moments]
    targets = [float(EFFECTS[effect](moment)) for moment in moments]
    model, report = learn(rows[:100], targets[:100])
    assert report["column_types"] == {"when": "date"}
    assert r_squared(model, rows[100:], targets[100:]) > 0.9


@pytest.mark.parametrize("where", ["column", "target"])
def test_one_value_of_99999_does_not_wipe_out_what_the_others_teach(rng, where):
    rows = [{"amount": a, "age": b} for a, b in rng.uniform(20, 90, (100, 2)).tolist()]
    targets = [2 * row["amount"] for row in rows]
    if where == "column":
        rows[0]["amount"] = 99999.0
    else:
        targets[0] = 99999.0
    assert r_squared(learn(rows[:50], targets[:50])[0], rows[50:], targets[50:]) > 0.9


def test_prices_are_learned_on_their_own_scale_and_never_predicted_below_zero(rng):
    sizes = rng.normal(size=(160, 2))
    prices = (100 * np.exp(sizes @ [0.8, 0.4])).tolist()
    model, _ = learn(sizes[:60].tolist(), prices[:60])
    assert r_squared(model, sizes[60:].tolist(), prices[60:]) > 0.85
    assert learn([[1.0], [2.0], [3.0]], [1.0, 5.0, 9.0])[0].predict([[-3.0]])[0]["value"] >= 0


def test_a_row_counter_is_left_out_and_named_and_queries_need_not_have_it(rng):
    rows = [{"n": float(n), "length": rng.normal(3 * (n >= 20))} for n in range(40)]
    model, report = learn(rows, ["a"] * 20 + ["b"] * 20)
    assert report["column_types"] == {"length": "number", "n": "ignore"}
    assert "left out: n." in report["input_warnings"][0]
    assert list(column(model, [{"n": 41.0, "length": 0.0}, {"length": 3.0}], "label")) == ["a", "b"]


def test_a_gap_widens_stddev_as_far_as_its_column_matters_and_a_strange_row_is_unknown(rng):
    rows = [
        {"size": rng.uniform(30, 130), "town": "abc"[n % 3], "floor": float(rng.integers(6))}
        for n in range(60)
    ]
    targets = [10 * r["size"] + 500 * (r["town"] == "a") + rng.normal(0, 10) for r in rows]
    model, report = learn(rows, targets)
    assert [each["name"] for each in report["quality"]["columns"]] == ["size", "town", "floor"]
    assert report["quality"]["rmse"] < report["quality"]["baseline"] / 10
    changes = [{}, {"floor": None}, {"size": None}, {"town": "new"}, {"size": 5000.0}]
    queries = [{"size": 80.0, "town": "b", "floor": 2.0} | change for change in changes]
    whole, no_floor, no_size, new_town, _ = column(model, queries, "stddev")
    assert max(whole, no_floor) < 30
    assert (no_size, new_town) == (pytest.approx(290, rel=0.3), pytest.approx(235, rel=0.3))
    assert list(column(model, queries, "unknown")[[0, 1, 4]]) == [False, False, True]


def test_all_of_a_hundred_categories_count(rng):
    effects = rng.normal(size=100).tolist()
    rows = [{"shop": f"shop{n}"} for n in range(100)]
    assert r_squared(learn(rows * 3, effects * 3)[0], rows, effects) > 0.95


def test_free_text_and_the_other_columns_both_count(rng):
    moods = ["it broke at once and I hate it", "it works very well and I love it"]
    rows = [{"review": f"order {n}: {moods[n % 2]}", "price": rng.normal()} for n in range(60)]
    targets = [2 * (n % 2) + row["price"] for n, row in enumerate(rows)]
    model, report = learn(rows[:40], targets[:40])
    assert report["column_types"] == {"price": "number", "review": "text"}
    assert r_squared(model, rows[40:], targets[40:]) > 0.9
    assert model.encoder.cost(model.encoder.size(rows[0] | {"review": "word " * 200})) > 10


def test_quality_is_not_inflated_by_choosing_among_many_useless_columns(rng):
    tasks = [learn(rng.normal(size=(40, 40)).tolist(), ["a", "b"] * 20) for _ in range(8)]
    assert np.mean([report["quality"]["accuracy"] for _, report in tasks]) < 0.58


def test_probabilities_follow_the_base_rate_and_few_ordinary_rows_are_unknown(rng):
    x = rng.normal(size=(700, 4))
    labels = np.where(x[:, 0] + rng.normal(size=700) > 1.8, "fraud", "ok").tolist()
    model, _ = learn(x[:200].tolist(), labels[:200])
    predictions = model.predict(x[200:].tolist())
    fraud = [s["probability"] for p in predictions for s in p["scores"] if s["label"] == "fraud"]
    assert np.mean(fraud) == pytest.approx(labels[:200].count("fraud") / 200, abs=0.03)
    assert np.mean([prediction["unknown"] for prediction in predictions]) < 0.08


def test_an_answer_depends_on_neither_the_order_of_examples_or_keys_nor_other_queries(rng):
    rows = [{"a": rng.normal(), "b": "xyz"[n % 3]} for n in range(30)]
    targets = [row["a"] ** 2 for row in rows]
    model, _ = learn(rows, targets)
    turned, _ = learn([dict(reversed(row.items())) for row in rows[::-1]], targets[::-1])
    assert model.to_bytes() == turned.to_bytes()
    assert model.predict(rows[:1])[0] == pytest.approx(model.predict(rows)[0], abs=1e-6)


def test_a_table_too_long_for_one_solve_is_shared_among_the_members(rng, monkeypatch):
    monkeypatch.setattr(ensemble, "MAX_MEMBER_ROWS", 40)
    x = rng.normal(size=(300, 2))
    targets = (np.sin(x[:, 0]) + x[:, 1]).tolist()
    model, _ = learn(x[:200].tolist(), targets[:200])
    assert model.phi.ensemble.rows.unique().tolist() == list(range(200))
    assert r_squared(model, x[200:].tolist(), targets[200:]) > 0.95


@pytest.mark.parametrize(
    ("rows", "targets"),
    [([[1.0]], [7.0]), ([[None, "a"]] * 3, [6.0, 7.0, 8.0]), ([[1.0], [2.0]], [7.0, 7.0])],
)
def test_a_table_that_teaches_nothing_answers_the_mean(rows, targets):
    assert learn(rows, targets)[0].predict(rows)[0]["value"] == pytest.approx(7, abs=0.3)
