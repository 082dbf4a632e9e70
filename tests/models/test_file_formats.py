"""Folders, workbooks, JSON and TSV as other tools write them."""

import csv
import json
import os
import threading
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kshot.models.data.reading import text_files
from kshot.models.data.reading.dataset import ColumnNames, read_dataset
from kshot.models.data.reading.queries import open_queries
from kshot.models.errors import InputError
from kshot.models.examples import support_warnings

ROWS = [{"text": "late again", "label": "delivery"}, {"text": "billed twice", "label": "billing"}]


def pairs(path, **names):
    dataset = read_dataset(path, ColumnNames(**names))
    return [{"text": t, "label": k} for t, k in zip(dataset.inputs, dataset.labels, strict=True)]


@pytest.mark.parametrize(
    ("files", "labels", "splits"),
    [
        ("test/a/1 train/a/1 valid/b/1", "a a b", "test train val"),
        ("Testing/a/1 Training_set/b/1 dev/b/1", "a b b", "test train val"),
        ("zip/seg_test/seg_test/a/1 zip/seg_train/seg_train/b/1", "a b", "test train"),
        ("test/1 train/a/1 train/b/1", "a b", "train train"),
        ("car/1 train/1", "car train", ""),
        ("a/1 a/monday/1 b/monday/1", "a a b", ""),
        ("a/monday/1 b/monday/1 loose", "a b", ""),
    ],
)
def test_folders_give_the_classes_that_the_user_meant(tmp_path, files, labels, splits):
    for name in files.split():
        (path := tmp_path / f"{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    dataset = read_dataset(tmp_path, ColumnNames(class_depth=1))
    assert (dataset.labels, dataset.splits) == (labels.split(), splits.split())


def test_linked_folders_are_followed_once_and_a_hierarchy_keeps_its_leaves(tmp_path):
    for name in ("data/greek/alpha", "elsewhere/aleph"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "1.txt").write_text(name)
    (tmp_path / "data/hebrew").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/greek/loop").symlink_to(tmp_path / "data")
    assert read_dataset(tmp_path / "data").labels == ["greek/alpha", "hebrew/aleph"]


@pytest.mark.parametrize(
    "texts",
    [
        ["fine", '"Fresh" fish it was not', "good"],
        ['"Best in years, we said', "cold soup", 'barely 6"', "good"],
        ["fine", '"never closed', "good"],
    ],
)
def test_a_quote_in_unquoted_tsv_loses_no_row(tmp_path, texts):
    (path := tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"{t}\tx\n" for t in texts))
    assert read_dataset(path).inputs == texts


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS, indent=2),
        json.dumps({"version": 1, "data": ROWS}),
        "\n".join(json.dumps(row | {"label": [row["label"]]}) for row in ROWS)
        + '\n{"text": "unread", "label": []}',
    ],
)
def test_json_exports_are_read(tmp_path, content):
    (path := tmp_path / "export.json").write_text(content)
    assert pairs(path) == ROWS


def test_several_labels_in_a_row_are_refused_with_their_place(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"text": "a", "label": ["x", "y"]}')
    with pytest.raises(InputError, match="row 1, column label"):
        read_dataset(path)


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this file"])
    sheet, day = workbook.create_sheet(), datetime(2025, 3, 4)
    rows = [[day, "02134", 2, 7], [], [day, "10001", 3.5, "b"], ["Total", None, 5.5]]
    for row in (["Sales"], [], ["day", "zip", "size", "Label"], *rows):
        sheet.append(row)
    workbook.save(path := tmp_path / "a.xlsx")
    dataset = read_dataset(path)
    assert dataset.inputs[0] == {"day": "2025-03-04 00:00:00", "zip": "02134", "size": 2}
    assert dataset.labels == [7, "b"]
    path.write_text("text,label")
    with pytest.raises(InputError, match="workbook can't be read"):
        read_dataset(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_an_encoding_that_shows_only_late_in_a_file_is_found(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text_files, "SAMPLE_BYTES", 64)
    text = "plain line\n" * 40 + "Zürich, Köln and Besançon\n" * 9
    (path := tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert text_files.read_text(path) == text


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=["text\nhello, you\n\nbye\n"]).start()
    queries = open_queries(path, ColumnNames(answers=False), "text")
    assert [query.input for query in queries.read(0)] == ["hello, you", None, "bye"]


CELLS = st.sampled_from(["", "1", "02134", "1,5", "2.25", "1.500", "true", "n/a", "word", "$3"])


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6), st.sampled_from(",;"))
def test_queries_are_read_as_the_same_rows_are_for_learning(tmp_path_factory, rows, delimiter):
    with (path := tmp_path_factory.mktemp("table") / "a.csv").open("w") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("a", "b", "label"), *((*r, "x") for r in rows)]
        )
    queries = list(open_queries(path, ColumnNames(features=["a", "b"], answers=False)).read(0))
    assert len(queries) == len(rows)
    if any(query.error for query in queries):
        with pytest.raises(InputError, match="could be"):
            read_dataset(path)
    else:
        assert [query.input for query in queries] == read_dataset(path).inputs


@pytest.mark.parametrize("other", ["billing ", "Billing.", "\uff22illing"])
def test_labels_that_are_typed_differently_stay_apart_with_a_warning(tmp_path, other):
    (path := tmp_path / "a.csv").write_text(f"text,label\none,Billing\ntwo,{other}\n")
    dataset = read_dataset(path)
    (warning,) = support_warnings(
        [*zip(dataset.places, dataset.inputs, dataset.labels, strict=True)]
    )
    assert ("'Billing'" in warning, repr(other.strip()) in warning) == (True, True)
