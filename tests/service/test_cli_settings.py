"""The command line reads the service's settings, and gives up on a service that stays busy."""

import socket

import pytest
import torch

from harness.faults import body
from harness.servers import Api
from kshot.cli import client, with_flags
from kshot.cli.environment import set_up
from kshot.models.encoders import pretrained
from kshot.models.errors import KshotError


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


def test_a_busy_service_is_reported_and_not_retried_for_ever(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(client, "MAX_BUSY_SECONDS", 0.5)
    with socket.socket() as deaf:  # This Redis never answers, so the first task stays queued.
        deaf.bind(("127.0.0.1", 0))
        redis_url = f"redis://127.0.0.1:{deaf.getsockname()[1]}"
        with Api(tmp_path, redis_url=redis_url, max_queued_tasks=1) as api:
            api.http.post("/v1/tasks", json=body(0))
            with pytest.raises(KshotError, match="waiting"):
                client.Client(api.url).call("POST", "/tasks", body(1))
    assert "busy" in capsys.readouterr().err


def test_options_that_the_library_names_become_flags():
    assert with_flags("lower `step_size`, not `theta`") == "lower --step-size, not `theta`"
