"""`kshot adapt`, `kshot evaluate` and `kshot tasks`."""

import json
from pathlib import Path

import pytest

from harness.samples import character, texts
from kshot.cli import summaries, task_scores
from kshot.client import Client, Evaluation
from kshot.models.errors import KshotError

TICKETS = "".join(f"{example['text']},{example['label']},train\n" for example in texts())
TEST = "you billed me twice,billing,Test\nno parcel came,delivery,test\nis it lost?,login,test\n"


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_test_rows_are_scored_and_not_learned_from(run):
    Path("all.csv").write_text(f"text,label,split\n{TICKETS}{TEST}no label,,train\n")
    done = run("adapt all.csv")
    (task,) = lines(done)
    assert (task["example_count"], task["unlabeled_count"]) == (9, 1)
    assert task["test"]["accuracy"] == pytest.approx(2 / 3, abs=1e-3)
    assert "3 test examples" in done.stderr
    Path("hidden.csv").write_text(f"text,label,split\n{TICKETS}anything,-1,test\n")
    (task,) = lines(run("adapt hidden.csv"))
    assert (task["labels"], "test" in task) == (["billing", "delivery", "login"], False)


def test_a_task_starts_from_names_and_takes_the_options(run):
    Path("pool.csv").write_text("id,text\nu1,I was charged twice\nu2,where is my parcel\n")
    options = '--target-precision 0.9 --metadata {"a":1} --priors equal --ttl-seconds 600'
    classes = "--class B1 --description B1=billing --class delivery"
    (task,) = lines(run(f"adapt {classes} --unlabeled pool.csv {options}"))
    assert (task["unlabeled_count"], task["metadata"], task["priors"]) == (2, {"a": 1}, "equal")
    answers = lines(run(f"predict {task['id']} pool.csv"))
    assert [(a["id"], a["label"], a["accept"]) for a in answers] == [
        ("u1", "B1", False),
        ("u2", "delivery", False),
    ]


def test_file_names_become_ids_and_a_broken_file_is_named(run, embedded):
    for name in ("train/a/1.png", "valid/a/day 1/1.png", "train/b/1.png", "test/b/1.png"):
        (path := Path("set", name)).parent.mkdir(parents=True)
        path.write_bytes(character(int("/a/" in name), len(name)))
    (task,) = lines(run("adapt set --initialization omniglot"))
    assert (task["labels"], task["test"]["accuracy"]) == (["a", "b"], 1)
    ids = sorted(example.id for example in Client(embedded.url).task(task["id"]).examples())
    assert [id.partition("~")[0] for id in ids] == [
        "train:a:1.png",
        "train:b:1.png",
        "valid:a:day_1:1.png",
    ]
    Path("set/train/b/2.png").write_bytes(b"junk")
    with pytest.raises(KshotError, match=r"^train/b/2\.png"):
        run("adapt set --initialization omniglot")


def test_versions_are_compared_pinned_exported_and_deleted(run, embedded, monkeypatch, capsys):
    Path("old.csv").write_text("text,label,split\n" + TICKETS.replace("delivery", "shipping"))
    Path("new.csv").write_text(f"text,label,split\n{TICKETS}")
    Path("test.csv").write_text(f"text,label,split\n{TEST}")
    for line in ("adapt old.csv --id cli-life", "tasks pin cli-life 1"):
        run(line)
    assert "unpin" in run("adapt new.csv --id cli-life").stderr
    old, new = lines(run("evaluate cli-life test.csv"))
    assert (old["version"], new["version"], new["fixed"], new["broken"]) == (1, 2, 1, 0)
    monkeypatch.setattr(task_scores, "PART_BYTES", 0)
    large = lines(run("evaluate cli-life test.csv --version 1 --version 2"))
    assert large[1] == {name: value for name, value in new.items() if name != "unseen"}

    summaries.show_scores([Evaluation(old), Evaluation(new)], 3)
    summaries.show_task(Client(embedded.url).task("cli-life"))
    shown = capsys.readouterr().out
    assert ("+33.3% (" in shown, "Held-out accuracy" in shown) == (True, True)

    run("tasks unpin cli-life")
    (task,) = lines(run("tasks show cli-life"))
    assert [version["live"] for version in task["versions"]] == [True, False]
    assert [each["id"] for each in lines(run("tasks list --prefix cli-life"))] == ["cli-life"]
    assert Path(run("tasks export cli-life --version 1").stdout.strip()).stat().st_size
    with pytest.raises(KshotError, match="no such task"):
        run("tasks delete cli-life absent")
    run("tasks delete cli-life")
    assert "cli-life" not in run("tasks").stdout
