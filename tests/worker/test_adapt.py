"""The job, run by hand on both databases."""

import uuid

import pytest
import sqlalchemy as sa
import torch

from harness.samples import texts, wave
from kshot.models.encoders.text import TextEncoder
from kshot.runtime.registry import ModelRegistry
from kshot.service.schemas.examples import ExamplesBody
from kshot.service.schemas.tasks import TaskBody
from kshot.service.tasks.editing import TaskService
from kshot.store import queue, tables, tasks, tenants
from kshot.worker.jobs import adapt


class Shop:
    def __init__(self, settings, database):
        self.database, registry = database, ModelRegistry(settings, database)
        self.task_service, self.adapter = (
            TaskService(registry, lambda: None),
            adapt.AdaptJob(registry, lambda topic: None),
        )

    def put(self, id, support=None, initialization="sinusoid-maml", tenant="default"):
        with self.database.write() as connection:
            tenants.ensure(connection, tenant)
        self.task_service.put(
            tenant, id, TaskBody(support=support or wave(0)[0], initialization=initialization)
        )

    def get(self, id, tenant="default"):
        with self.database.read() as connection:
            return tasks.get(connection, tenant, id)

    def run(self):
        return self.adapter.run(uuid.uuid4().hex)

    def do(self, function, *arguments, **options):
        with self.database.write() as connection:
            return function(connection, *arguments, **options)


@pytest.fixture
def shop(store_settings, database):
    return Shop(store_settings, database)


@pytest.fixture
def encoded(monkeypatch):
    """Every text that reaches the real encoder."""
    seen, encode = [], TextEncoder.encode
    monkeypatch.setattr(
        TextEncoder, "encode", lambda self, x, device: seen.extend(x) or encode(self, x, device)
    )
    return seen


def test_waiting_tasks_are_adapted_together_and_a_bad_one_fails_alone(shop):
    for id in "abc":
        shop.put(id, [{"features": [1e5], "target": 1e5}] if id == "b" else None)
    assert [shop.run(), shop.run()] == [True, False]
    assert [shop.get(id).status for id in "abc"] == ["ready", "failed", "ready"]
    assert shop.get("a").outcome["timings"]["batch_size"] == 3
    assert "diverged" in shop.get("b").outcome["error"]


def test_a_batch_that_runs_out_of_memory_is_done_in_smaller_ones(shop, monkeypatch):
    def in_little_memory(start, batch, progress, real=adapt.adapt):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return real(start, batch)

    monkeypatch.setattr(adapt, "adapt", in_little_memory)
    for id in "abcde":
        shop.put(id)
    shop.run()
    assert {shop.get(id).status for id in "abcde"} == {"ready"}


def test_adding_an_example_encodes_that_one_only(shop, encoded):
    shop.put("a", texts(), "text")
    shop.run()
    encoded.clear()
    shop.task_service.add(
        "default", "a", ExamplesBody(support=[{"text": "a new one", "label": "login"}])
    )
    shop.run()
    assert (encoded, shop.get("a").ready_version) == (["a new one"], 2)


def test_a_huge_task_takes_turns_with_others_and_encodes_each_text_once(shop, encoded):
    shop.put("huge", [{"text": str(n), "label": n % 2} for n in range(1100)], "text")
    shop.put("small")
    assert shop.run()
    assert shop.run()
    assert (shop.get("huge").status, shop.get("small").status) == ("queued", "ready")
    while shop.run():
        pass
    assert (shop.get("huge").status, len(encoded)) == ("ready", 1100)


def test_a_flood_does_not_hold_up_another_tenant(shop):
    for number in range(200):
        shop.put(f"n{number}", tenant="flood")
    shop.put("quiet")
    shop.run()
    assert (shop.get("quiet").status, shop.get("n199", "flood").status) == ("ready", "queued")


def test_a_late_worker_can_not_overwrite_a_newer_result(shop):
    shop.put("a")
    (claimed,) = shop.do(queue.claim, "late", 60, 512)
    shop.put("a", wave(1)[0])
    shop.run()
    assert not shop.do(queue.succeed, claimed, "late", b"stale", {}, 5)
    assert (shop.get("a").status, shop.get("a").ready_version) == ("ready", 2)


def test_only_crashes_while_alone_count_and_lapsed_leases_have_a_larger_budget(shop):
    shop.put("a")
    shop.put("b")
    assert len(shop.do(queue.claim, "batch", 60, 512)) == 2
    shop.do(queue.release, "batch", crashed=True)
    for _ in range(2 * queue.MAX_CRASHES + 2):
        assert len(shop.do(queue.claim, "lapsing", -1, 512)) == 1
        shop.do(queue.release_lapsed)
    for _ in range(2 * queue.MAX_CRASHES):
        assert len(shop.do(queue.claim, "alone", 60, 512)) == 1
        shop.do(queue.release, "alone", crashed=True)
    assert [shop.get(id).status for id in "ab"] == ["failed", "failed"]
    shop.put("a")
    shop.run()
    assert (shop.get("a").status, shop.get("a").version) == ("ready", 1)


def test_deleting_erases_examples_embeddings_and_weights(shop):
    def counts():
        with shop.database.read() as connection:
            kept = (tables.examples, tables.embeddings, tables.versions)
            return [
                connection.scalar(sa.select(sa.func.count()).select_from(table)) for table in kept
            ]

    shop.put("a", texts(), "text")
    shop.run()
    assert counts() == [9, 12, 1]
    shop.task_service.delete("default", "a")
    assert counts() == [0, 0, 0]
