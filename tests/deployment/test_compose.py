"""The compose file's own commands and settings, as plain processes on private ports."""

import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml

from harness.faults import body
from harness.servers import KSHOT, Process, environment, eventually, free_port

ROOT = Path(__file__).parents[2]


def test_compose_publishes_only_the_api_and_has_no_default_password():
    text = (ROOT / "docker-compose.yml").read_text()
    assert [
        name for name, service in yaml.safe_load(text)["services"].items() if "ports" in service
    ] == ["api"]
    assert set(re.findall(r"KSHOT_PASSWORD(..)", text)) == {":?"}


def test_the_compose_services_get_from_nothing_to_an_adapted_task(postgresql, tmp_path):
    subprocess.run(["make", "-f", ROOT / "Makefile", ".env"], cwd=tmp_path, check=True)
    password = (tmp_path / ".env").read_text().strip().removeprefix("KSHOT_PASSWORD=")
    text = re.sub(r"\$\{KSHOT_PASSWORD[^}]*}", password, (ROOT / "docker-compose.yml").read_text())
    ports = {usual: str(free_port()) for usual in ("8000", "9100", "6379")}
    local = ports | {
        "postgres:5432/kshot": postgresql.new_database().partition("@")[2],
        "@redis": "@127.0.0.1",
        "0.0.0.0": "127.0.0.1",
    }
    services = yaml.safe_load(
        re.sub("|".join([password, *local]), lambda m: local.get(m[0], m[0]), text)
    )["services"]
    base = environment(data_dir=tmp_path) | {"PATH": f"{Path(KSHOT).parent}:{os.environ['PATH']}"}
    proxy = f"http://127.0.0.1:{free_port()}"

    def run(name, *command):
        """A health check that obeyed the proxy would fail, because nothing listens there."""
        variables = base | services[name]["environment"] | {"http_proxy": proxy, "no_proxy": ""}
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    with ExitStack() as stack:
        for name in ("redis", "worker", "api"):
            service = services[name]
            stack.enter_context(
                Process(
                    service["command"], tmp_path, env=base | service["environment"], cwd=tmp_path
                )
            )
            eventually(
                lambda n=name: run(n, *services[n]["healthcheck"]["test"][1:]).returncode == 0
            )
        key = run("api", "kshot", "keys", "create", "default").stdout.strip()
        url = f"http://127.0.0.1:{ports['8000']}/v1/tasks?wait=60"
        assert httpx.post(url, json=body(0)).status_code == 401
        assert (
            httpx.post(
                url, json=body(0), headers={"Authorization": f"Bearer {key}"}, timeout=90
            ).status_code
            == 201
        )
