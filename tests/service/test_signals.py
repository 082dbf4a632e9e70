"""A wait ends by a signal. The periodic look at the database, which would hide a fault, is off."""

import sys

import pytest

from harness.samples import wave
from harness.servers import Api

LAUNCHER = f"""#!{sys.executable}
from kshot.cli import main
from kshot.service.http import waiting

waiting.REREAD_SECONDS += 3600
main()
"""


@pytest.mark.parametrize("mode", ["embedded", "distributed"])
def test_a_wait_ends_by_a_signal(request, tmp_path, mode):
    settings = request.getfixturevalue(mode).settings if mode == "distributed" else {}
    program = tmp_path / "kshot-without-polling"
    program.write_text(LAUNCHER)
    program.chmod(0o755)
    with Api(tmp_path, program=program, **settings) as api:
        for seed in range(3):
            body = {"initialization": "sinusoid-maml", "support": wave(seed)[0]}
            # Without a signal, the client gives up long before the wait is over.
            assert api.http.post("/v1/tasks?wait=300", json=body, timeout=60).status_code == 201
