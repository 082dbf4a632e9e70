"""What earlier releases stored opens whole. `tests/fixtures/` says how each was made."""

import json
import shutil
from pathlib import Path

import pytest

from harness.servers import Api
from kshot.models.inference.adapted_model import AdaptedModel

RELEASES = sorted(
    path.parent for path in (Path(__file__).parents[1] / "fixtures").glob("*/kshot.db")
)


def numbers(predictions):
    return [p.get("value", p.get("confidence")) for p in predictions]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stored_database_serves_its_tasks_and_takes_edits(release, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(release / "kshot.db", tmp_path / "data")
    expected = json.loads((release / "expected.json").read_text())
    with Api(tmp_path) as api:
        api.http.headers["Authorization"] = f"Bearer {expected['key']}"
        for then in expected["tasks"]:
            task, path = then["task"], f"/v1/tasks/{then['task']['id']}/examples"
            assert task.items() <= api.settled(task).items()
            assert api.http.get(path).json()["items"] == then["examples"]
            now = api.predict(task, then["inputs"])
            assert [p.get("label") for p in now] == [p.get("label") for p in then["predictions"]]
            assert numbers(now) == pytest.approx(numbers(then["predictions"]), abs=0.03)
            again = [then["examples"][0] | {"id": "again"}]
            assert api.http.post(f"{path}?wait=100", json={"support": again}).status_code == 201


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_an_export_predicts_as_it_did(release):
    then = json.loads((release / "expected.json").read_text())["tasks"][0]
    model = AdaptedModel.from_export((release / "export.safetensors").read_bytes())
    now = model.predict([each["features"] for each in then["inputs"]])
    assert numbers(now) == pytest.approx(numbers(then["predictions"]), abs=1e-3)
