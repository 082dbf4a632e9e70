"""The adaptation job, driven by hand on both databases."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from harness.samples import texts, wave
from harness.servers import eventually
from kshot.models.encoders.text import TextEncoder
from kshot.models.errors import KshotError
from kshot.store import database as database_module
from kshot.store import queue, tables, versions
from kshot.worker.jobs import adapt, failures

LARGE = wave(0, shots=2100)[0]


@pytest.fixture
def encoded(monkeypatch):
    """Every text that reaches the real encoder."""
    seen, encode = [], TextEncoder.encode
    monkeypatch.setattr(
        TextEncoder, "encode", lambda self, x, device: seen.extend(x) or encode(self, x, device)
    )
    return seen


def test_waiting_tasks_are_adapted_together_and_a_bad_one_fails_alone(local):
    for id in "abc":
        local.put(id, [{"features": [1e5], "target": 1e5}] if id == "b" else None)
    assert [local.run(), local.run()] == [True, False]
    assert [local.get(id).status for id in "abc"] == ["ready", "failed", "ready"]
    assert local.get("a").outcome["timings"]["batch_size"] == 3
    assert "diverged" in local.get("b").outcome["error"]


def test_a_batch_that_runs_out_of_memory_is_done_in_smaller_ones(local, monkeypatch):
    def in_little_memory(start, batch, progress, real=adapt.adapt):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return real(start, batch)

    monkeypatch.setattr(adapt, "adapt", in_little_memory)
    for id in "abcde":
        local.put(id)
    local.run()
    assert {local.get(id).status for id in "abcde"} == {"ready"}


def test_adding_an_example_encodes_that_one_only(local, encoded):
    local.put("a", texts(), "text")
    local.run()
    encoded.clear()
    local.add("a", [{"text": "a new one", "label": "login"}])
    local.run()
    assert (encoded, local.get("a").ready_version) == (["a new one"], 2)


def test_a_huge_task_takes_turns_with_others_and_encodes_each_text_once(local, encoded):
    local.put("huge", [{"text": str(n), "label": n % 2} for n in range(1100)], "text")
    local.put("small")
    assert local.run()
    assert local.run()
    assert (local.get("huge").status, local.get("small").status) == ("queued", "ready")
    while local.run():
        pass
    assert (local.get("huge").status, len(encoded)) == ("ready", 1100)


def test_a_flood_does_not_hold_up_another_tenant(local):
    for number in range(200):
        local.put(f"n{number}", tenant="flood")
    local.put("quiet")
    local.run()
    assert (local.get("quiet").status, local.get("n199", "flood").status) == ("ready", "queued")


def test_a_late_worker_can_not_overwrite_a_newer_result(local):
    local.put("a")
    (claimed,) = local.claim("late")
    local.put("a", wave(1)[0])
    local.run()
    assert not local.write(versions.add, claimed, b"stale", 5)
    assert not local.write(queue.finish, "late", [(claimed, {"error": "stale"})])
    assert (local.get("a").status, local.get("a").ready_version) == ("ready", 2)


def test_only_crashes_in_isolation_count_and_expired_leases_have_a_larger_budget(local):
    local.put("a")
    local.put("b")
    assert len(local.claim("batch")) == 2
    local.write(queue.requeue, "batch", crashed=True)
    for _ in range(2 * queue.MAX_CRASHES + 2):
        assert len(local.claim("expiring", -1)) == 1
        local.write(queue.requeue_expired)
    for _ in range(2 * queue.MAX_CRASHES):
        assert len(local.claim("alone")) == 1
        local.write(queue.requeue, "alone", crashed=True)
    assert [local.get(id).status for id in "ab"] == ["failed", "failed"]
    local.put("a")
    local.run()
    assert (local.get("a").status, local.get("a").version) == ("ready", 1)


def test_deleting_erases_the_job_examples_embeddings_and_weights(local):
    def counts():
        kept = (tables.jobs, tables.examples, tables.embeddings, tables.versions)
        return [len(local.column(table.c.task_pk)) for table in kept]

    local.put("a", texts(), "text")
    local.run()
    assert counts() == [1, 9, 12, 1]
    local.delete("a")
    assert counts() == [0, 0, 0, 0]


def test_small_tasks_are_adapted_beside_a_large_one_and_another_large_one_waits(local, monkeypatch):
    solved = threading.Event()

    def with_long_solve(initialization, batch, progress, real=adapt.adapt):
        assert len(batch[0].examples) < len(LARGE) or solved.wait(30)
        return real(initialization, batch)

    monkeypatch.setattr(adapt, "adapt", with_long_solve)
    local.put("large", LARGE)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(local.run)
        eventually(lambda: local.get("large").status == "running")
        local.put("second", LARGE, tenant="other")
        local.put("small", tenant="other")
        eventually(lambda: local.get("small", "other").status == "ready", 20)
        large_ones = [local.get("large").status, local.get("second", "other").status]
        solved.set()
    assert turn.result() and large_ones == ["running", "queued"]
    assert local.get("large").status == "ready"


@pytest.mark.parametrize("deleted", [True, False])
def test_work_stops_for_a_deleted_task_and_goes_on_for_an_edited_one(local, monkeypatch, deleted):
    steps = []

    def in_steps(initialization, batch, progress, real=adapt.adapt):
        local.delete("a") if deleted else local.add("a", wave(1)[0])
        for step in range(3):
            time.sleep(0.15)
            progress("tuning", step, 3)
            steps.append(step)
        return real(initialization, batch)

    monkeypatch.setattr(adapt, "adapt", in_steps)
    local.put("a")
    local.run()
    assert (2 in steps, local.column(tables.versions.c.number)) == (
        (False, []) if deleted else (True, [1])
    )


def test_a_model_too_large_to_read_back_fails_with_the_limit(local, monkeypatch):
    monkeypatch.setattr(database_module, "MAX_BLOB_BYTES", 1000)
    local.put("a")
    local.run()
    assert (local.get("a").status, local.get("a").ready_version) == ("failed", None)
    assert "the limit is 1,000" in local.get("a").outcome["error"]


@pytest.mark.parametrize(("fitting", "status"), [(3, "ready"), (0, "failed")])
def test_a_large_task_is_encoded_in_smaller_parts_when_memory_runs_out(
    local, monkeypatch, fitting, status
):
    def in_little_memory(self, inputs, device, real=TextEncoder.encode):
        if len(inputs) > fitting:
            raise torch.OutOfMemoryError
        return real(self, inputs, device)

    monkeypatch.setattr(TextEncoder, "encode", in_little_memory)
    monkeypatch.setattr(adapt, "QUANTUM", 8)
    local.put("a", texts(), "text")
    while local.run():
        pass
    assert local.get("a").status == status
    assert status == "ready" or "out of memory" in local.get("a").outcome["error"]


def test_a_device_that_stops_working_stops_the_process_and_fails_no_task(local, monkeypatch):
    def raise_(error):
        def fail(*_):
            raise error

        return fail

    local.put("a")
    monkeypatch.setattr(adapt, "adapt", raise_(RuntimeError("an illegal memory access")))
    monkeypatch.setattr(failures, "pick_device", raise_(KshotError("the device can't be used")))
    received = []
    before = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        with pytest.raises(failures.DeviceLostError):
            local.run()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (received, local.get("a").status) == ([signal.SIGTERM], "running")
