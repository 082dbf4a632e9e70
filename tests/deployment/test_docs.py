"""The manual's `sh` examples, run in order against a real service."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.samples import character
from harness.servers import environment
from kshot.runtime.settings import Settings

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent
STRICT = 'set -e; curl() { command curl --fail-with-body "$@"; echo; }\n'


def run(command, folder, **settings):
    variables = environment(**settings) | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("page", "labels"),
    [
        ("README.md", ["delivery", "b"]),
        ("docs/api.md", ["billing", None, "b"]),
        ("docs/tasks.md", ["L3", "bug"]),
    ],
)
def test_a_pages_examples_answer_correctly(embedded, tmp_path, page, labels):
    for name, folder in enumerate("ab"):
        (tmp_path / folder).mkdir()
        for hand in (1, 2):
            (tmp_path / folder / f"{hand}.png").write_bytes(character(name, hand))
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    script = STRICT + script.replace("localhost:8000", f"localhost:{embedded.port}")
    lines = run(["sh", "-c", script], tmp_path, url=embedded.url).splitlines()
    replies = [json.loads(line) for line in lines if line.startswith('{"task_id"')]
    assert [reply["predictions"][0].get("label") for reply in replies] == labels


def test_the_settings_page_lists_exactly_the_settings():
    listed = re.findall(r"^\| `KSHOT_(\w+)`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert sorted(map(str.lower, listed)) == sorted(Settings.model_fields)


CLIENT = """
import sys
from generated import Client
from generated.api.predictions import predict
from generated.api.tasks import create_task
from generated.models import ExampleBody, InputBody, QueriesBody, TaskBody

client = Client(sys.argv[1], timeout=100)
examples = {"billing": "charged twice", "delivery": "no parcel"}
support = [ExampleBody(text=text, label=label) for label, text in examples.items()]
task = create_task.sync(client=client, body=TaskBody(support), wait=60)
queries = QueriesBody([InputBody(text="where is my package?")])
reply = predict.sync(task.id, client=client, body=queries)
print(reply.predictions[0].label)
"""


def test_a_client_generated_from_the_openapi_document_creates_a_task_and_predicts(
    embedded, tmp_path
):
    options = [
        "--url",
        f"{embedded.url}/openapi.json",
        "--meta",
        "none",
        "--output-path",
        "generated",
    ]
    run(["openapi-python-client", "generate", *options], tmp_path)
    assert run([sys.executable, "-c", CLIENT, embedded.url], tmp_path) == "delivery\n"
