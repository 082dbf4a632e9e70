import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest

from harness.samples import TICKETS, character, history, saved, shape
from harness.servers import kshot


def write_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_tickets_go_from_a_table_to_predictions_and_an_export_gives_the_same(embedded, tmp_path):
    known = write_table(
        tmp_path / "known.csv", [{"text": t, "Label": k} for k in TICKETS for t in TICKETS[k]]
    )
    new = write_table(
        tmp_path / "new.csv", [{"text": "=refund my payment"}, {"text": "my parcel is lost"}]
    )
    assert lines(embedded.run("adapt", known, "--id", "tickets"))[0]["status"] == "ready"
    served = lines(embedded.run("predict", "tickets", new))
    assert [line["label"] for line in served] == ["billing", "delivery"]
    (tmp_path / "task").write_bytes(embedded.http.get("/v1/tasks/tickets/export").content)
    offline = list(
        csv.DictReader(
            io.StringIO(kshot("predict", tmp_path / "task", new, "--format", "csv").stdout)
        )
    )
    assert offline[0]["text"] == "'=refund my payment"
    confidences = [float(row["confidence"]) for row in offline]
    assert confidences == pytest.approx([line["confidence"] for line in served], abs=embedded.drift)


def test_a_folder_of_images_is_adapted_and_a_broken_one_is_named(embedded, tmp_path):
    for kind in ("disc", "box"):
        (tmp_path / kind).mkdir()
        (tmp_path / kind / "1.png").write_bytes(saved(shape(kind, 1)))
    task = lines(embedded.run("adapt", tmp_path))[0]
    assert [line["label"] for line in lines(embedded.run("predict", task["id"], tmp_path))] == [
        "box",
        "disc",
    ]
    (tmp_path / "box" / "2.png").write_bytes(b"nothing")
    refused = embedded.run("adapt", tmp_path, check=False)
    assert (refused.returncode, refused.stderr.startswith("kshot: box/2.png")) == (1, True)


def test_a_history_is_learned_and_served_without_a_restart(embedded, tmp_path):
    rows = history(0)
    past, (*known, new) = rows[:-40], rows[-11:]
    done = embedded.run(
        "train", write_table(tmp_path / "past.csv", past), "--name", "shops", "--steps", 300
    )
    scores = embedded.http.get("/v1/initializations/shops").json()["scores"]["methods"]
    assert all(name in done.stdout for name in scores)
    assert scores["after adaptation"]["mean"] < 0.64 * scores["probe"]["mean"]

    def features(row):
        return {"features": {k: v for k, v in row.items() if k.startswith("x")}}

    task = embedded.adapt([features(row) | {"target": row["target"]} for row in known], "shops")
    (answer,) = embedded.predict(task, [features(new)])
    assert abs(answer["value"] - new["target"]) < 3 * answer["stddev"] < 10


def test_labels_of_a_history_keep_their_meaning_from_task_to_task(embedded, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {
            "task": task,
            "spend": spend,
            "plan": "pro",
            "label": "stays" if spend > border else "leaves",
        }
        for task, border in enumerate(rng.normal(0, 0.3, 20))
        for spend in rng.normal(size=30)
    ]
    embedded.run(
        "train", write_table(tmp_path / "churn.csv", rows), "--name", "churn", "--steps", 200
    )
    support = [
        {"features": {"spend": 0, "plan": "pro"}, "label": label} for label in ("stays", "leaves")
    ]
    queries = [{"features": {"spend": spend, "plan": "pro"}} for spend in (-2, 2)]
    assert [p["label"] for p in embedded.predict(embedded.adapt(support, "churn"), queries)] == [
        "leaves",
        "stays",
    ]


BARE = """
import sys
sys.modules.update(dict.fromkeys("sqlalchemy fastapi celery redis pydantic kshot.worker".split()))
from kshot.cli import main
main()
"""


def test_files_are_trained_and_evaluated_without_web_or_database_packages(tmp_path):
    def bare(*arguments):
        done = subprocess.run(
            [sys.executable, "-c", BARE, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    for name in range(20):
        (tmp_path / "drawn" / str(name)).mkdir(parents=True)
        for hand in range(4):
            (tmp_path / "drawn" / str(name) / f"{hand}.png").write_bytes(character(name, hand))
    small = ["--steps", "3", "--tasks", "1", "--ways", "3", "--shots", "1", "--queries", "1"]
    assert "after adaptation" in bare(
        "train", "drawn", "--name", "a", "--out", "a", "--learner", "anil", *small
    )
    table = bare(
        "evaluate",
        "a",
        "drawn",
        "--shots",
        "1",
        "--episodes",
        "5",
        "--ceiling-episodes",
        "1",
        "--transductive",
        "--plot",
        "a.png",
    )
    assert "3-way accuracy" in table
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_shows_error_falling_with_steps_towards_the_ceiling(tmp_path):
    options = ["--shots", 10, "--episodes", 20, "--plot", tmp_path / "curve.svg"]
    *_, header, row = kshot(
        "evaluate", "sinusoid-maml", "sinusoid", *options, data_dir=tmp_path
    ).stdout.splitlines()
    before, *_, served, ceiling = (float(cell.split()[-1]) for cell in row.split("±")[:-1])
    assert "upper bound" in header
    assert before > 2 > 0.35 > served > ceiling
    assert "before adaptation" in (tmp_path / "curve.svg").read_text()


def test_help_imports_nothing_heavy():
    code = (
        "import sys, kshot.cli; print({'torch', 'numpy', 'sqlalchemy', 'httpx'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
