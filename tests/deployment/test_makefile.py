"""Which PyTorch `make` installs. A script stands in for pip, so nothing is downloaded."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = """#!/bin/sh
echo "$*" >> calls
case "$*" in
    *--index-url*) [ "$SOURCE" = index ] ;;
    *torch==*) [ "$SOURCE" = usual ] ;;
esac
"""


@pytest.mark.parametrize(
    ("build", "source", "tries"),
    [("cpu", "usual", 1), ("cpu", "index", 2), ("cpu", "none", 2), ("default", "none", 0)],
)
def test_the_cpu_build_is_tried_first_and_the_install_goes_on_without_it(
    tmp_path, build, source, tries
):
    for name in ("Makefile", "constraints.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (pip := tmp_path / ".venv" / "bin" / "pip").parent.mkdir(parents=True)
    pip.write_text(PIP)
    pip.chmod(0o755)
    command = ["make", ".venv/.serve", f"TORCH={build}", f"SOURCE={source}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    *torch_calls, last = (tmp_path / "calls").read_text().splitlines()
    assert ["+cpu" in call and "--no-deps" in call for call in torch_calls] == [True] * tries
    assert last.endswith("--editable .")
    assert ("4 GB" in done.stdout) == (build == "cpu" and source == "none")
