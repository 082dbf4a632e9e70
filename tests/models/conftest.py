import pytest


@pytest.fixture(autouse=True)
def own_folder_allowed(tmp_path, monkeypatch):
    """Tests save small encoders in their folder, as an operator would."""
    monkeypatch.setenv("KSHOT_ALLOWED", str(tmp_path))
