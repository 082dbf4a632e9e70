"""What is left of a removed example is erased after a day, or at once on request."""

import time

import pytest

from harness.samples import inputs_of, texts, wave
from kshot.store import erasure, tables, versions

SUPPORT = [example | {"id": f"e{n}"} for n, example in enumerate(wave(0)[0])]
NUMBERS = tables.versions.c.number


@pytest.fixture
def sweep_after(local, monkeypatch):
    def sweep(hours, now=time.time):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now() + 3600 * hours)
            if local.write(erasure.is_due):
                local.database.erase(erasure.erase_due)
            assert not local.write(erasure.is_due)
        return local.column(NUMBERS)

    return sweep


def test_only_the_versions_that_hold_a_removed_example_expire(local, sweep_after):
    for edit in (
        lambda: local.put("a", SUPPORT[1:]),
        lambda: local.add("a", SUPPORT[:1]),
        lambda: local.put("a", [*SUPPORT, *wave(1)[0]]),
        lambda: local.remove("a", "e0"),
    ):
        assert sweep_after(25) == local.column(NUMBERS)
        edit()
        local.run()
    assert [sweep_after(23), sweep_after(25)] == [[1, 2, 3, 4], [1, 4]]
    assert local.get("a").ready_version == 4


def test_a_replaced_support_set_expires_even_if_its_successor_fails(local, sweep_after):
    local.put("a")
    local.run()
    local.put("a", [{"features": [1e5], "target": 1e5}])
    local.run()
    assert (local.get("a").status, local.get("a").ready_version) == ("failed", 1)
    assert (sweep_after(25), local.get("a").ready_version) == ([], None)


@pytest.mark.parametrize("erase", [False, True])
def test_a_version_under_way_at_the_removal_expires_or_is_refused(local, sweep_after, erase):
    local.put("a", SUPPORT)
    (claimed,) = local.claim("slow")
    local.remove("a", "e0", erase)
    assert local.write(versions.add, claimed, b"holds e0", 5) is not erase
    assert sweep_after(25) == []


def test_erasing_takes_the_embedding_and_the_request_hash_and_a_repeat_adds_nothing(local):
    secret = [{"id": "secret", "text": "my card number is 4929", "label": "card"}]
    local.put("a", texts(), "text")
    local.add("a", secret, key="once")
    local.run()
    assert len(local.column(tables.embeddings.c.digest)) == 9 + 1 + 4
    local.remove("a", "secret", erase=True)
    assert local.column(tables.embeddings.c.digest) == local.column(tables.examples.c.digest)
    assert (local.column(NUMBERS), local.column(tables.requests.c.digest)) == ([], [""])
    assert local.add("a", secret, key="once").example_count == 9


def test_the_api_erases_at_once_on_request(api):
    task, inputs = api.adapt(SUPPORT, "sinusoid-maml"), inputs_of(SUPPORT)
    path = f"/v1/tasks/{task['id']}"

    def answers(*numbers):
        bodies = [{"inputs": inputs, "version": number} for number in numbers]
        return [api.http.post(f"{path}/predictions", json=body).status_code for body in bodies]

    api.http.delete(f"{path}/examples/e0?wait=60")
    assert answers(1, 2) == [200, 200]
    api.http.delete(f"{path}/examples/e1?wait=60&erase=true")
    assert answers(1, 2, 3) == [410, 410, 200]
    other = {"support": wave(1)[0], "initialization": "sinusoid-maml"}
    api.http.put(f"{path}?wait=60", json=other)
    assert answers(3, 4) == [200, 200]
    assert api.http.put(f"{path}?erase=true", json=other).json()["version"] == 4
    assert answers(3, 4) == [410, 200]


def test_a_deleted_initialization_and_its_training_leave_nothing_in_the_files(embedded):
    name = "zq-private-name"

    def is_on_disk():
        files = embedded.settings["data_dir"].glob("kshot.db*")
        return any(name.encode() in path.read_bytes() for path in files)

    ids = [embedded.adapt(wave(seed)[0], "sinusoid-maml")["id"] for seed in range(6)]
    body = {"name": name, "base": "sinusoid-maml", "tasks": ids, "steps": 0}
    training = embedded.http.post("/v1/initializations?wait=100", json=body).json()
    assert is_on_disk()
    for path in (f"trainings/{training['id']}", f"initializations/{training['initialization']}"):
        assert embedded.http.delete(f"/v1/{path}").status_code == 204
    assert not is_on_disk()
