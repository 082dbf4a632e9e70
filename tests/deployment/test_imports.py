import subprocess
import sys

import pytest

OPTIONAL = {"matplotlib", "openpyxl", "pandas", "psycopg", "pyarrow", "sklearn"}
SERVICE = "kshot.service.server, kshot.worker.dispatch.dispatchers, kshot.worker.jobs.adapt"


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import kshot; kshot.Client", {"numpy", "PIL", "torch", "kshot.models"}),
        ("import kshot.cli.prediction_run, kshot.cli.task_scores", {"torch", "sqlalchemy"}),
        (f"import {SERVICE}", {"celery", "kshot.models.training.pipeline"}),
    ],
)
def test_a_dependency_is_imported_only_by_what_needs_it(statement, unwanted):
    code = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not (OPTIONAL | unwanted).intersection(loaded)
