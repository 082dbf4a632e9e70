"""Data that earlier releases stored gives the same answers, and takes edits.

`tests/fixtures/record.py` says how the data was made. The tests with `offline` in their names
need no server, and take a few seconds.
"""

import base64
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from harness.servers import Api
from kshot.models.artifacts.initialization import Initialization
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.store.database import Database

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIRST, LEARNERS = FIXTURES / "0.1.0", FIXTURES / "0.1.0-learners"
EXPECTED = {path: json.loads((path / "expected.json").read_text()) for path in (FIRST, LEARNERS)}
TASKS = [
    pytest.param(folder, then, id=then["task"]["id" if folder == LEARNERS else "initialization"])
    for folder, expected in EXPECTED.items()
    for then in expected["tasks"]
]
EXPORTS = [
    pytest.param(FIRST / "export.safetensors", EXPECTED[FIRST]["tasks"][0], id="tabular")
] + [
    pytest.param(path, then, id=path.stem)
    for then in EXPECTED[LEARNERS]["tasks"]
    for path in LEARNERS.glob(f"exports/{then['task']['id']}.safetensors")
]
STORED_VERSIONS = """
    SELECT number, versions.content, initializations.content FROM versions
    JOIN initializations ON initializations.pk = versions.initialization_pk
    JOIN tasks ON tasks.pk = versions.task_pk WHERE tasks.id = ?
"""


def answers_by_version(then):
    older = {int(n): answers for n, answers in then.get("older_predictions", {}).items()}
    return older | {then["task"]["version"]: then["predictions"]}


def assert_same_answers(now, before, inputs):
    """Pretrained encoders run at the processor's own precision, so their answers may drift."""
    tolerance = 1e-3 if "features" in inputs[0] else 0.03

    def numbers(answer):
        scores = {("score", s["label"]): s["probability"] for s in answer.get("scores", [])}
        return scores | {name: answer.get(name) for name in ("novelty", "value", "stddev")}

    for ours, theirs in zip(now, before, strict=True):
        assert numbers(ours) == pytest.approx(numbers(theirs), abs=tolerance)


def predict(model, inputs):
    values = [(kind, value) for each in inputs for kind, value in each.items()]
    return model.predict([base64.b64decode(v) if kind == "image" else v for kind, v in values])


@pytest.mark.parametrize(("path", "then"), EXPORTS)
def test_an_export_answers_offline_as_it_did(path, then):
    model = AdaptedModel.from_export(path.read_bytes())
    assert_same_answers(predict(model, then["inputs"]), then["predictions"], then["inputs"])


@pytest.mark.parametrize(("folder", "then"), TASKS)
def test_each_stored_version_answers_offline_as_it_did(folder, then):
    with closing(sqlite3.connect(f"{folder.as_uri()}/kshot.db?immutable=1", uri=True)) as database:
        rows = database.execute(STORED_VERSIONS, [then["task"]["id"]]).fetchall()
    expected = answers_by_version(then)
    assert {row[0] for row in rows} == expected.keys()
    for number, weights, initialization in rows:
        model = AdaptedModel.from_bytes(weights, Initialization.from_bytes(initialization))
        assert_same_answers(predict(model, then["inputs"]), expected[number], then["inputs"])


def copy_to_postgresql(path, url):
    """Create the tables of the first revision, and fill them with the SQLite file's rows."""
    source, target = sa.create_engine(f"sqlite:///{path}"), Database(path.parent, url)
    target.migrate("0001")
    tables = sa.MetaData()
    tables.reflect(target.engine, only=lambda name, _: name != "alembic_version")
    with source.connect() as reading, target.write() as writing:
        writing.execute(tables.tables["tenants"].delete())
        for table in tables.sorted_tables:
            if rows := reading.execute(table.select()).mappings().all():
                writing.execute(table.insert(), rows)
            if "pk" in table.c:
                sequence = sa.func.pg_get_serial_sequence(table.name, "pk")
                writing.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.pk))))
    source.dispose()
    target.engine.dispose()


@pytest.mark.parametrize(
    ("folder", "store"),
    [(FIRST, "sqlite"), (LEARNERS, "sqlite"), (LEARNERS, "postgresql")],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_stored_database_serves_its_tasks_and_takes_edits(folder, store, tmp_path, request):
    (tmp_path / "data").mkdir()
    copy, expected = Path(shutil.copy(folder / "kshot.db", tmp_path / "data")), EXPECTED[folder]
    settings = {"threads": 1}
    if store == "postgresql":
        settings["database_url"] = request.getfixturevalue("postgresql").new_database()
        copy_to_postgresql(copy, settings["database_url"])
    with Api(tmp_path, **settings) as api:
        api.http.headers["Authorization"] = f"Bearer {expected['key']}"
        for then in expected["tasks"]:
            task, path = then["task"], f"/v1/tasks/{then['task']['id']}/examples"
            assert task.items() <= api.settled(task).items()
            assert api.http.get(path).json()["items"] == then["examples"]
            for number, answers in answers_by_version(then).items():
                now = api.predict(task, then["inputs"], version=number)
                assert_same_answers(now, answers, then["inputs"])
            assert_priors_are_equal_until_an_edit(api, then)
            again = [then["examples"][0] | {"id": "again"}]
            reply = api.http.post(f"{path}?wait=100", json={"support": again})
            assert reply.status_code == 201, reply.text
            assert reply.json()["priors"] == (task["labels"] and "observed")
        if folder == LEARNERS:
            assert_unfinished_work_finishes(api, expected)


def assert_priors_are_equal_until_an_edit(api, then):
    task, path = then["task"], f"/v1/tasks/{then['task']['id']}"
    same = {name: task[name] for name in ("initialization", "descriptions")}
    now = api.http.put(path, json={"support": then["examples"], **same}).json()
    assert (now["version"], now["priors"]) == (task["version"], task["labels"] and "equal")
    newest = api.http.get(f"{path}/versions").json()["items"][0]
    assert (newest["live"], newest["quality"]) == (True, task["quality"])


def assert_unfinished_work_finishes(api, expected):
    twin = next(then for then in expected["tasks"] if then["task"]["id"] == "maml")
    assert api.settled(expected["queued_task"])["status"] == "ready"
    now = api.predict(expected["queued_task"], twin["inputs"])
    assert_same_answers(now, twin["predictions"], twin["inputs"])
    for training in expected["finished_trainings"]:
        assert training.items() <= api.http.get(f"/v1/trainings/{training['id']}").json().items()
    resumed = api.http.get(f"/v1/trainings/{expected['unfinished_training']['id']}?wait=100").json()
    assert resumed["status"] == "ready", resumed
