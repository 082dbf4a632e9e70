import subprocess
import sys
from pathlib import Path

from harness.samples import texts, wave
from harness.servers import Api

CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)


def test_generated_requests_get_no_5xx_and_no_reply_off_its_schema(tmp_path):
    with Api(tmp_path, max_wait_seconds=0.05) as api:
        api.http.put("/v1/tasks/0", json={"support": texts()})
        api.http.put("/v1/tasks/1", json={"support": wave(0)[0]})
        options = [
            "--checks",
            CHECKS,
            "--max-examples",
            "15",
            "--seed",
            "1",
            "--request-timeout",
            "60",
        ]
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{api.url}/openapi.json",
            *options,
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
