import sys
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

from kshot.cli import app
from kshot.runtime.process import limit_threads


def test_threads_follow_the_cpu_quota_unless_they_are_given(monkeypatch):
    """joblib applies this variable in the same place as a container's quota."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    limit_threads(3)
    assert torch.get_num_threads() == 3
    limit_threads(None)
    assert torch.get_num_threads() == 1


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_windows_is_refused_with_what_to_use_instead(monkeypatch, command):
    monkeypatch.setattr(sys.modules["kshot.cli.serve"], "sys", SimpleNamespace(platform="win32"))
    assert "WSL 2" in str(CliRunner().invoke(app, [command]).exception)
