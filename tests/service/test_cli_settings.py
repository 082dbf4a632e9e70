"""The command line reads the service's settings."""

import torch

from kshot.cli import with_flags
from kshot.cli.environment import set_up
from kshot.models.encoders import pretrained


def test_commands_read_the_threads_and_the_encoder_folder(tmp_path, monkeypatch):
    (tmp_path / "own" / "model").mkdir(parents=True)
    monkeypatch.setenv("KSHOT_THREADS", "3")
    monkeypatch.setenv("KSHOT_ENCODER_DIR", str(tmp_path))
    monkeypatch.setattr(pretrained, "_folder", None)
    try:
        set_up("cpu", None)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)
    assert pretrained.fetch("own/model", None) == tmp_path / "own" / "model"


def test_options_that_the_library_names_become_flags():
    assert with_flags("lower `step_size`, not `theta`") == "lower --step-size, not `theta`"
