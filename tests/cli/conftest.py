import pytest
from typer.testing import CliRunner

from kshot.cli import app


@pytest.fixture
def run(embedded, tmp_path, monkeypatch):
    """Run a command in this process and in a scratch folder, against the shared service."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KSHOT_URL", embedded.url)
    monkeypatch.setenv("KSHOT_DATA_DIR", str(tmp_path / "data"))
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)
