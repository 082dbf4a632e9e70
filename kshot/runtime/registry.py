"""Storing initializations, and loading them from the store into memory."""

import threading

import structlog
from cachetools import LRUCache

from kshot.models.artifacts import allowlist
from kshot.models.artifacts.initialization import Initialization, shipped, version_of
from kshot.models.artifacts.names import check_name
from kshot.models.devices import describe_device, pick_device
from kshot.models.encoders import pretrained
from kshot.runtime.process import keep_freed_memory, limit_threads, release_omp_threads
from kshot.runtime.settings import Settings
from kshot.store import initializations
from kshot.store.database import Database
from kshot.store.initializations import Naming
from kshot.store.tables import DEFAULT_TENANT

MAX_LOADED = 64


def register(
    database: Database, tenant: str | None, content: bytes, naming: Naming = "always"
) -> str:
    """Store an initialization file for a tenant, or for all. Return its `name@version`."""
    card, version = Initialization.from_bytes(content).card, version_of(content)
    check_name(card.name)
    with database.write() as connection:
        initializations.add(connection, tenant, version, card.to_json(), content, naming)
    return f"{card.name}@{version}"


def open_database(settings: Settings) -> Database:
    """Open the database, migrate it, and store the shipped initializations in it."""
    database = Database(settings.data_dir, settings.database_url)
    database.migrate()
    for path in shipped().values():
        register(database, None, path.read_bytes(), "if new")
    return database


class ModelRegistry:
    """The registry holds a process's device and its loaded initializations."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.device = pick_device(settings.device)
        self._loaded: LRUCache[int, Initialization] = LRUCache(MAX_LOADED)
        self._lock = threading.Lock()
        keep_freed_memory()
        pretrained.use_folder(settings.encoder_dir)
        allowlist.use_data_dir(settings.data_dir)
        limit_threads(settings.threads)
        structlog.get_logger().info("computing", **describe_device(self.device))

    def load(self, pk: int) -> Initialization:
        with self._lock:
            loaded = self._loaded.get(pk)
        if loaded is None:
            with self.database.read() as connection:
                content = initializations.content(connection, pk)
            loaded = Initialization.from_bytes(content, self.device)
            with self._lock:
                self._loaded[pk] = loaded
        return loaded

    def find(self, tenant: str, reference: str) -> int:
        with self.database.read() as connection:
            return int(initializations.find(connection, tenant, reference).pk)

    def preload(self) -> None:
        """Load the encoders that `KSHOT_PRELOAD` names."""
        for name in self.settings.preload.replace(",", " ").split():
            self.load(self.find(DEFAULT_TENANT, name)).encoder.load(self.device)
        release_omp_threads()
