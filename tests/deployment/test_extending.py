"""Following the manual to add a learner and a modality, in a copy of the package."""

import json
import re
import shutil
from pathlib import Path

import numpy as np

from harness.servers import Api

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text()
STEP = r"to\s`(\S+\.py)`:\n\n```python\n(.*?)```\n\nThen add `(.*?)` to `(\w+)` in `(\S+)`"


def follow_the_manual(package):
    steps = re.findall(STEP, PAGE, re.DOTALL)
    assert len(steps) == 2
    for path, code, entry, registry, place in steps:
        (package / path).write_text(code)
        module, name = path.removesuffix(".py").replace("/", "."), re.search(r": (\w+)", entry)[1]
        with_import = f"from kshot.{module} import {name}\n\n\\g<0>    {entry}\n"
        source = (package / place).read_text()
        (package / place).write_text(re.sub(rf"(?m)^{registry}\b.*\n", with_import, source))


def series(rng, cycles):
    return np.sin(np.linspace(0, cycles, rng.integers(20, 40)) + rng.normal(0, 0.05)).tolist()


def test_a_new_learner_and_a_new_modality_are_trained_and_served(tmp_path, monkeypatch):
    package, rng = tmp_path / "source" / "kshot", np.random.default_rng(0)
    shutil.copytree(ROOT / "kshot", package)
    follow_the_manual(package)
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    rows = [{"series": series(rng, n), "label": n} for n in range(1, 21) for _ in range(4)]
    (tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = re.search(r"\$ kshot (train .*)", PAGE)[1].split()
    with Api(tmp_path) as api:
        api.run(*command, "--steps", 5, "--tasks", 2, cwd=tmp_path)
        task = api.adapt([{"series": series(rng, n), "label": f"{n} turns"} for n in (3, 9)])
        answers = api.predict(task, [{"series": series(rng, n)} for n in (9, 3)])
        refused = api.http.post("/v1/tasks", json={"support": [{"series": "x", "label": 1}]})
    assert (task["kind"], [each["label"] for each in answers]) == ("series", ["9 turns", "3 turns"])
    assert refused.json()["detail"] == "support[0].series: must be a list of numbers"
