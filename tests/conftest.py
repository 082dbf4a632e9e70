import os
import shutil

import pytest
import torch
from hypothesis import HealthCheck, settings

from harness.servers import Api, PostgreSQL, Redis, Worker, postgresql_programs
from kshot.models.artifacts.initialization import CPU
from kshot.models.devices import has_bfloat16, has_int8
from kshot.runtime.registry import open_database
from kshot.runtime.settings import Settings

settings.register_profile(
    "kshot", derandomize=True, deadline=None, max_examples=25, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("kshot")
# Many processes share the cores here, and PyTorch's threads spin while they wait.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def require():
    refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return lambda found, program: found or refuse(f"{program} is not installed")


@pytest.fixture(scope="session")
def servers_installed(require):
    require(shutil.which("redis-server"), "redis-server")
    require(postgresql_programs(), "PostgreSQL")


@pytest.fixture(scope="session")
def postgresql(servers_installed, tmp_path_factory):
    with PostgreSQL(tmp_path_factory.mktemp("postgresql")) as server:
        yield server


@pytest.fixture
def broker(postgresql, tmp_path):
    """A Redis of the test's own, and the settings for it and an empty database."""
    with Redis(tmp_path) as redis:
        yield (
            redis,
            {"redis_url": redis.url, "database_url": postgresql.new_database(), "threads": 1},
        )


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    with Api(tmp_path_factory.mktemp("embedded"), threads=1) as api:
        api.drift = 0.03 if has_bfloat16(CPU) or has_int8(CPU) else 1e-4
        yield api


@pytest.fixture(scope="session")
def distributed(postgresql, tmp_path_factory):
    """One of two replicas; `other` is the second. The folder holds a user's own models.py."""
    folder = tmp_path_factory.mktemp("distributed")
    (folder / "models.py").write_text("raise RuntimeError('this is not kshot')")
    with Redis(folder) as redis:
        shared = {"redis_url": redis.url, "database_url": postgresql.new_database(), "threads": 1}
        with (
            Worker(folder, **shared) as worker,
            Api(folder, **shared) as api,
            Api(folder, **shared) as other,
        ):
            api.worker, api.other = worker, other
            yield api


@pytest.fixture(scope="session", params=["embedded", "distributed"])
def api(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgresql"])
def store_settings(request, tmp_path):
    url = (
        request.getfixturevalue("postgresql").new_database() if request.param != "sqlite" else None
    )
    return Settings(data_dir=tmp_path, database_url=url, redis_url=None, device="cpu")


@pytest.fixture
def database(store_settings):
    database = open_database(store_settings)
    yield database
    database.engine.dispose()
