"""Column types, blank answers and mixed tables, through HTTP and the command line."""

import csv
import json

import pytest

ZIPS = ["02134", "02135", "10001", "10002"]
ROWS = [
    {
        "Unnamed: 0": n,
        "zip": ZIPS[n % 4],
        "amount": f"{n * 7 % 11}.5",
        "day": f"0{n % 9 + 1}/03/2025",
    }
    for n in range(24)
]
LABELS = ["ab"[n % 2] for n in range(24)]
SUPPORT = [{"features": row, "label": label} for row, label in zip(ROWS, LABELS, strict=True)]
TYPES = {"Unnamed: 0": "ignore", "amount": "number", "day": "date", "zip": "category"}


def write_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


def test_types_are_echoed_with_warnings_and_can_be_chosen(embedded):
    task = embedded.adapt(SUPPORT)
    assert task["column_types"] == TYPES
    assert ["identifiers" in each or "date-dmy" in each for each in task["warnings"]] == [True] * 2
    assert task["quality"]["columns"][0]["name"] == "zip"
    chosen = {"day": "date-dmy", "Unnamed: 0": "ignore"}
    path = f"/v1/tasks/{task['id']}?wait=60"
    task = embedded.http.patch(path, json={"column_types": chosen}).json()
    assert (task["column_types"], task["warnings"]) == (TYPES | chosen, [])


def test_the_command_line_reads_a_table_as_http_does_and_counts_blank_labels(embedded, tmp_path):
    rows = [e["features"] | {"label": e["label"]} for e in SUPPORT] + [ROWS[0] | {"label": ""}]
    done = embedded.run("adapt", write_table(tmp_path / "known.csv", rows), "--id", "zips")
    task = json.loads(done.stdout)
    assert (task["column_types"], task["unlabeled_count"]) == (TYPES, 1)
    assert "1 of 25 rows have a blank label" in done.stderr
    queries = [{"zip": code, "amount": "3", "day": "2025-03-04"} for code in ZIPS[2:]]
    printed = embedded.run("predict", "zips", write_table(tmp_path / "new.csv", queries)).stdout
    served = embedded.predict(task, [{"features": row} for row in queries])
    assert [each["label"] for each in served] == ["a", "b"]
    confidences = [json.loads(line)["confidence"] for line in printed.splitlines()]
    assert confidences == pytest.approx([each["confidence"] for each in served])


def test_a_text_column_counts_beside_the_other_columns(embedded, tmp_path):
    rows = [{"note": f"fine {n}", "size": n % 5, "target": 3 * (n % 5)} for n in range(10)]
    done = embedded.run("adapt", write_table(tmp_path / "t.csv", rows), "--text-column", "note")
    assert json.loads(done.stdout)["column_types"] == {"note": "text", "size": "number"}
    assert "note counts beside size" in done.stderr
