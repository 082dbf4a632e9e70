from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from kshot.store.database import Database
from kshot.store.errors import StoreError
from kshot.store.tables import metadata


def test_migrations_started_together_give_the_declared_tables(store_settings):
    databases = [Database(store_settings.data_dir, store_settings.database_url) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(Database.migrate, databases))
    with databases[0].read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_from_a_newer_release_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer kshot"):
        database.migrate()
