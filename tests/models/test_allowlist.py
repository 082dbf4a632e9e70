"""A file alone never chooses code to run, or a folder to load."""

from dataclasses import replace

import pytest

from harness.samples import wave
from harness.servers import Api, kshot
from kshot.models.artifacts.initialization import CPU, load_shipped
from kshot.models.errors import NotAllowedError

NETWORK = """
import pathlib
from torch import nn

pathlib.Path("ran").touch()

def body():
    return nn.Linear(1, 4)
"""


@pytest.fixture(autouse=True)
def nothing_allowed(own_folder_allowed, tmp_path, monkeypatch):
    monkeypatch.setattr("kshot.models.artifacts.allowlist._data_dir", tmp_path / "empty")
    monkeypatch.delenv("KSHOT_ALLOWED", raising=False)
    monkeypatch.chdir(tmp_path)


def naming(network):
    base = load_shipped("sinusoid-maml")
    return replace(base, card=replace(base.card, network={"name": network, "shape": [1]}))


@pytest.mark.parametrize("module", ["chosen", "{folder}/chosen", "", "allowed_one.chosen"])
def test_a_module_that_was_not_allowed_is_never_imported(tmp_path, monkeypatch, module):
    monkeypatch.setenv("KSHOT_ALLOWED", "allowed_one,")
    (tmp_path / "chosen.py").write_text(NETWORK)
    with pytest.raises(NotAllowedError, match="KSHOT_ALLOWED"):
        _ = naming(f"{module.format(folder=tmp_path)}:body").learner
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("folder", ["{folder}", "../elsewhere"])
def test_an_encoder_folder_that_was_not_allowed_is_not_read(tmp_path, folder):
    encoder = replace(load_shipped("image").encoder, model=folder.format(folder=tmp_path))
    with pytest.raises(NotAllowedError, match="encoder folder"):
        encoder.load(CPU)


def test_training_records_consent_for_its_own_data_folder_only(tmp_path):
    (tmp_path / "models.py").write_text(NETWORK)
    (tmp_path / "new.csv").write_text("x\n1\n")
    with Api(tmp_path) as api:
        options = ["--network", "models:body", "--steps", 0, "--inner-steps", 1]
        api.run("train", "sinusoid", "--name", "own", *options, cwd=tmp_path)
        task = api.adapt(wave(0)[0], "own")
        (tmp_path / "task").write_bytes(api.http.get(f"/v1/tasks/{task['id']}/export").content)
    (tmp_path / "ran").unlink()
    elsewhere = {"cwd": tmp_path, "data_dir": tmp_path / "other"}
    refused = kshot("predict", "task", "new.csv", check=False, **elsewhere)
    assert "KSHOT_ALLOWED" in refused.stderr
    assert not (tmp_path / "ran").exists()
    assert '"value"' in kshot("predict", "task", "new.csv", allowed="models", **elsewhere).stdout
