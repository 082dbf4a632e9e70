import uuid

import pytest
import sqlalchemy as sa

from harness.samples import wave
from kshot.runtime.registry import ModelRegistry
from kshot.service.schemas.examples import ExamplesBody
from kshot.service.schemas.tasks import PatchBody, TaskBody
from kshot.service.tasks.editing import TaskService
from kshot.service.tasks.transactions import Edit
from kshot.store import fairness, queue, tasks, tenants
from kshot.worker.jobs.adapt import AdaptJob


class LocalService:
    """The task service and the adaptation job, which a test drives by hand."""

    def __init__(self, settings, database):
        self.database, self.registry = database, ModelRegistry(settings, database)
        self.tasks = TaskService(self.registry, lambda: None)
        self.job = AdaptJob(self.registry, lambda topic: None)

    def put(self, id, support=None, initialization="sinusoid-maml", tenant="default", **options):
        self.write(tenants.ensure, tenant)
        body = TaskBody(support=support or wave(0)[0], initialization=initialization)
        return self.tasks.put(Edit(tenant, id, **options), body)

    def add(self, id, support, **options):
        return self.tasks.add(Edit("default", id, **options), ExamplesBody(support=support))

    def remove(self, id, example_id, erase=False):
        return self.tasks.remove(Edit("default", id, erase=erase), example_id)

    def patch(self, id, **fields):
        return self.tasks.patch(Edit("default", id), PatchBody(**fields))

    def delete(self, id):
        self.tasks.delete(Edit("default", id))

    def get(self, id, tenant="default"):
        with self.database.read() as connection:
            return tasks.get(connection, tenant, id)

    def column(self, column):
        with self.database.read() as connection:
            return sorted(connection.scalars(sa.select(column)))

    def run(self):
        return self.job.run(uuid.uuid4().hex)

    def claim(self, lease, seconds=60):
        rows = self.write(fairness.next_batch, fairness.QUANTUM, "any")
        self.write(queue.claim, rows, lease, seconds)
        return rows

    def write(self, function, *arguments, **options):
        with self.database.write() as connection:
            return function(connection, *arguments, **options)


@pytest.fixture
def local(store_settings, database):
    return LocalService(store_settings, database)
