"""Where the command line finds and puts initializations: in files, or in the store.

The store is imported only when it is used, so files work on a bare training machine.
"""

from pathlib import Path

import torch

from kshot.models.artifacts.initialization import Initialization
from kshot.models.training.checkpoints import FileCheckpointStore


class FileDestination:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.checkpoints = FileCheckpointStore(path)

    def put(self, content: bytes) -> None:
        self.path.write_bytes(content)

    def __str__(self) -> str:
        return f"written to {self.path}"


class StoreDestination:
    def __init__(self, data_dir: Path | None, tenant: str | None, name: str) -> None:
        from kshot.cli.storage import open_store
        from kshot.store import tenants

        self.settings, self.database = open_store(data_dir)
        self.tenant = tenant
        if tenant is not None:
            with self.database.write() as connection:
                tenants.ensure(connection, tenant)
        self.checkpoints = FileCheckpointStore(self.settings.data_dir / f"{tenant or ''}@{name}")

    def put(self, content: bytes) -> None:
        from kshot.runtime.registry import register

        register(self.database, self.tenant, content)

    def __str__(self) -> str:
        return "registered for " + (f"the tenant {self.tenant}" if self.tenant else "all tenants")


def find_initialization(
    name: str, data_dir: Path | None, tenant: str, device: torch.device
) -> Initialization:
    if Path(name).is_file():
        return Initialization.from_bytes(Path(name).read_bytes(), device)
    from kshot.cli.storage import read_initialization

    return Initialization.from_bytes(read_initialization(name, data_dir, tenant), device)
