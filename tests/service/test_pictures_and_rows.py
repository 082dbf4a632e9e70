import base64

import numpy as np
import pytest
from PIL import Image

from harness.samples import as_input, saved, shape, shapes


@pytest.fixture(scope="module")
def task(embedded):
    return embedded.adapt(shapes())


def test_images_are_sorted_by_the_default_initialization(api):
    task = api.adapt(shapes())
    queries = [as_input(saved(shape(kind, 9), "JPEG")) for kind in ("box", "cross", "disc")]
    assert task["initialization"].startswith("image@")
    assert [p["label"] for p in api.predict(task, queries)] == ["box", "cross", "disc"]


def test_base64_is_read_as_clients_write_it(embedded, task):
    content = saved(shape("box", 9), "JPEG")
    plain = base64.b64encode(content).decode()
    spellings = [
        f"data:image/png;base64,{plain}",
        base64.encodebytes(content).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(content).decode().rstrip("="),
    ]
    answers = [embedded.predict(task, [{"image": text}]) for text in (plain, *spellings)]
    assert answers[1:] == answers[:1] * 3


def test_the_end_of_a_long_thin_image_is_seen(embedded):
    def thin(kind, seed):
        return as_input(saved(shape(kind, seed, (700, 96))))

    task = embedded.adapt([thin(k, n) | {"label": k} for k in ("disc", "box") for n in range(2)])
    assert [p["label"] for p in embedded.predict(task, [thin("box", 7), thin("disc", 7)])] == [
        "box",
        "disc",
    ]


def test_images_can_be_posted_as_files(embedded):
    files = [
        (kind, (f"{n}.png", saved(shape(kind, n)))) for kind in ("disc", "box") for n in range(2)
    ]
    task = embedded.http.post("/v1/tasks?wait=60", files=files).json()
    query = [("image", ("q.png", saved(shape("box", 5))))]
    reply = embedded.http.post(
        f"/v1/tasks/{task['id']}/predictions", files=query, data={"top_k": 1}
    )
    assert [score["label"] for score in reply.json()["predictions"][0]["scores"]] == ["box"]


def test_images_can_have_targets(embedded):
    def grey(level):
        return as_input(saved(Image.new("L", (32, 32), level)))

    task = embedded.adapt([grey(level) | {"target": level} for level in range(10, 250, 30)])
    dark, light = embedded.predict(task, [grey(25), grey(205)])
    assert dark["value"] < 115 < light["value"]


def customers(count):
    rng = np.random.default_rng(0)
    rows = [
        {"age": float(rng.uniform(20, 70)), "plan": str(rng.choice(["free", "pro"]))}
        for _ in range(count)
    ]
    return [{"features": row, "target": row["age"] + 50 * (row["plan"] == "pro")} for row in rows]


def test_numbers_and_categories_are_learned_with_honest_error_bars(api):
    task = api.adapt(customers(30))
    (answer,) = api.predict(task, [{"features": {"plan": "pro", "age": 40}}])
    assert answer["value"] == pytest.approx(90, abs=3)
    assert 0 < answer["stddev"] < 10
    assert task["quality"]["rmse"] < 5


def test_nulls_new_categories_and_key_order_are_alike_in_support_and_query(embedded):
    gaps = [{"features": {"plan": "free", "age": None}, "target": 500}]
    gaps += [{"features": {"plan": "pro", "age": None}, "target": 550}]
    task = embedded.adapt(customers(30) + gaps)
    rows = [
        {"age": None, "plan": "free"},
        {"plan": "free", "age": None},
        {"age": 45, "plan": "new"},
    ]
    gap, reordered, new = embedded.predict(task, [{"features": row} for row in rows])
    assert gap == pytest.approx(reordered)
    assert gap["value"] > 300
    assert 30 < new["value"] < 150


@pytest.mark.parametrize(
    ("level", "slope"), [(1e9, 1), (0, 1e9), (0, 1e-9), (1e-9, 1e-12), (7, 0), (0, 0)]
)
def test_targets_of_any_size_and_a_constant_column_give_right_values(embedded, level, slope):
    task = embedded.adapt([{"features": [x, 3], "target": level + slope * x} for x in range(12)])
    (answer,) = embedded.predict(task, [{"features": [4.5, 3]}])
    assert answer["value"] == pytest.approx(level + slope * 4.5, rel=0, abs=0.3 * slope + 1e-15)
    assert np.isfinite(answer["stddev"])


def test_rows_can_have_labels(embedded):
    support = [
        {"features": e["features"], "label": "old" if e["features"]["age"] > 45 else "young"}
        for e in customers(30)
    ]
    answers = embedded.predict(
        embedded.adapt(support), [{"features": {"age": n, "plan": "pro"}} for n in (25, 65)]
    )
    assert [p["label"] for p in answers] == ["young", "old"]


def test_one_row_with_a_target_is_enough(embedded):
    task = embedded.adapt([{"features": [1], "target": 4}])
    assert embedded.predict(task, [{"features": [1]}])[0]["value"] == pytest.approx(4)
