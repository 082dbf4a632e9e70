"""Trainings share the queue's state machine, and tenants take turns at checkpoints."""

import math

from kshot.models.errors import KshotError
from kshot.store import fairness, queue, tables, tenants, trainings
from kshot.worker.jobs import train


def queue_training(local, tenant, steps):
    local.write(tenants.ensure, tenant)
    return local.write(trainings.create, tenant, {"steps": steps})


def claim(local, lease):
    rows = local.write(fairness.next_training)
    local.write(queue.claim, rows, lease, 60)
    return rows[0]


def test_a_long_training_yields_at_a_checkpoint_to_another_tenants(local, monkeypatch):
    steps = []

    def count_steps(job):
        """This stands in for the training loop, with a checkpoint after each step."""
        for step in range(int(job.read(0) or 0), job.row.request["steps"]):
            steps.append((job.row.request["steps"], step))
            job.write(0, b"%d" % (step + 1))
            if len(steps) == 2:
                queue_training(local, "other", 1)
        raise KshotError("it has ended")

    monkeypatch.setattr(train, "MIN_TURN_SECONDS", 0)
    monkeypatch.setattr(train.TrainJob, "train", count_steps)
    for length in (4, 2):
        queue_training(local, "busy", length)
    train.run_trainings(local.registry, "lease")
    assert steps == [(4, 0), (4, 1), (4, 2), (1, 0), (4, 3), (2, 0), (2, 1)]


def test_a_training_that_is_still_encoding_yields_and_later_finishes(local, monkeypatch):
    turns = []

    def encode(job):
        """This stands in for a stage without checkpoints."""
        turns.append(job.row.tenant)
        if len(turns) == 1:
            queue_training(local, "other", 1)
            job.started_at -= train.MAX_UNSAVED_SECONDS
        job.yield_if_overdue()
        raise KshotError("it has ended")

    monkeypatch.setattr(train.TrainJob, "train", encode)
    queue_training(local, "busy", 1)
    train.run_trainings(local.registry, "lease")
    assert turns == ["busy", "other", "busy"]


def test_a_training_fails_after_crashes_with_no_checkpoint_between_them(local):
    training = queue_training(local, "default", 1)
    for attempt in range(2 * queue.MAX_CRASHES - 1):
        row = claim(local, "lease")
        if attempt == queue.MAX_CRASHES - 1:
            assert local.write(trainings.write_checkpoint, row, "lease", 0, b"saved")
        local.write(queue.requeue, "lease", crashed=True)
    assert "died" in local.write(trainings.get, "default", training.id).outcome["error"]
    assert local.column(tables.checkpoints.c.number) == []


def test_numbers_that_json_lacks_are_stored_as_null(local):
    training = queue_training(local, "default", 1)
    scores = {"scores": [math.nan, {"gain": -math.inf}, 1.5, "NaN"]}
    local.write(queue.finish, "lease", [(claim(local, "lease"), scores)])
    stored = local.write(trainings.get, "default", training.id).outcome
    assert stored == {"scores": [None, {"gain": None}, 1.5, "NaN"]}
