import csv
import io
import json
import unicodedata

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from harness.samples import saved, shape
from kshot.models.data.reading.dataset import ColumnNames, read_dataset
from kshot.models.errors import InputError

CLEAN = "price,town,label\n1234.5,Zürich,NA\n,Köln,007\n-2.25,Besançon,NA\n"
ROWS = [
    {"price": 1234.5, "town": "Zürich"},
    {"price": None, "town": "Köln"},
    {"price": -2.25, "town": "Besançon"},
]
LABELS = ["NA", "007", "NA"]
SAVED = {
    "clean": CLEAN.encode(),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows code page": CLEAN.encode("cp1252"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "a capital in the header": CLEAN.replace("label", " Label ").encode(),
    "a title and empty rows": ("Sales, 2026,\n\n" + CLEAN + ",,\n\n").encode(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN).encode(),
    "a trailing minus": CLEAN.replace("-2.25", "2.25-").encode(),
    "a Markdown fence": f"```csv\n{CLEAN}```\n".encode(),
    "a total row": (CLEAN + "1232.25,Total,\n").encode(),
    "a failed formula": CLEAN.replace(",Köln", "#DIV/0!,Köln").encode(),
    "thousands and currency": CLEAN.replace("1234.5", '"$1,234.50"').encode(),
}


def read(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content)
    return read_dataset(tmp_path / name)


@pytest.mark.parametrize("case", SAVED)
def test_a_table_as_spreadsheets_save_it_reads_as_the_clean_one(tmp_path, case):
    dataset = read(tmp_path, SAVED[case])
    assert (dataset.inputs, dataset.labels) == (ROWS, LABELS)


def test_sentences_under_another_heading_are_not_taken_for_categories(tmp_path):
    rows = "".join(f"order {n} has not come yet,{n % 2}\n" for n in range(6))
    with pytest.raises(InputError, match=r"message holds free text.*`text_column`"):
        read(tmp_path, f"message,label\n{rows}".encode())


@pytest.mark.parametrize(("first", "kept"), [("T-1", "T-1"), ("#1", None), ("T-2", None)])
def test_ids_are_kept_only_if_the_service_would_take_them_all(tmp_path, first, kept):
    dataset = read(tmp_path, f"id,text,label\n{first},hello,a\nT-2,bye,b\n".encode())
    assert dataset.examples()[0].id == kept


def test_json_lines_and_parquet_read_as_the_csv(tmp_path):
    rows = [row | {"label": label} for row, label in zip(ROWS, LABELS, strict=True)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "table.parquet")
    lines = read(tmp_path, "\n".join(map(json.dumps, rows)).encode(), "table.jsonl")
    assert (
        lines.digest
        == read_dataset(tmp_path / "table.parquet").digest
        == read(tmp_path, SAVED["clean"]).digest
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("x;target\n1.234;1\n", "could be 1.234 or 1234"),
        ("text,label\nhello, you,a\n", "line 2"),
        ("text,label\nhello,\n", "column label: every cell is blank"),
        ("x,target\n1,high\n", "row 1, column target"),
        ("x,x,label\n1,2,a\n", "two columns are named x"),
        ("", "no header row"),
        ("x,label\n1,a\n-inf,b\n", "row 2, column x"),
    ],
)
def test_an_ambiguous_or_broken_table_gets_a_message_naming_the_cause(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, content.encode())


WORDS = st.text(st.sampled_from('abé ,;"\n\t=|'), min_size=1).filter(
    lambda text: text == text.strip()
)


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_file(tmp_path_factory, rows, delimiter):
    # In TSV, a quoted cell whose lines each look like a whole row is read as those rows.
    assume(delimiter != "\t" or not any("\t" in a + b and "\n" in a + b for a, b in rows))
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter).writerows([("text", "label"), *rows])
    dataset = read(tmp_path_factory.mktemp("table"), content.getvalue().encode())
    assert list(zip(dataset.inputs, dataset.labels, strict=True)) == rows


def test_litter_in_class_folders_is_skipped(tmp_path):
    image = saved(shape("disc", 0), "JPEG")
    litter = [".DS_Store", "cats/Thumbs.db", "cats/._IMG.JPG", "__MACOSX/cats/IMG.JPG"]
    for name in ["cats/IMG.JPG", "dogs/1.jpeg", *litter]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"litter" if name in litter else image)
    dataset = read_dataset(tmp_path)
    assert (dataset.inputs, dataset.labels) == ([image] * 2, ["cats", "dogs"])


def test_the_usual_miniimagenet_layout_is_read_with_its_splits(tmp_path):
    (tmp_path / "images").mkdir()
    for split in ("train", "val", "test"):
        (tmp_path / "images" / f"{split}.jpg").write_bytes(saved(shape("box", 0), "JPEG"))
        (tmp_path / f"{split}.csv").write_text(f"filename,label\n{split}.jpg,n{split}\n")
    dataset = read_dataset(tmp_path)
    assert (dataset.labels, dataset.splits) == (
        ["ntrain", "nval", "ntest"],
        ["train", "val", "test"],
    )


def test_codes_keep_their_leading_zeros_and_all_their_digits(tmp_path):
    content = "zip,card,size,label\n02134,12345678901234567891,3,a\n10001,7,4+,b\n"
    assert read(tmp_path, content.encode()).inputs == [
        {"zip": "02134", "card": "12345678901234567891", "size": "3"},
        {"zip": "10001", "card": "7", "size": "4+"},
    ]


@pytest.mark.parametrize(("answer", "blank"), [("label", " "), ("target", ""), ("target", "NA")])
def test_rows_with_a_blank_answer_are_unlabelled_and_counted(tmp_path, answer, blank):
    dataset = read(tmp_path, f"x,{answer}\n1,5\n2,{blank}\n3,7\n".encode())
    assert [example.input["x"] for example in dataset.examples()] == [1, 3]
    assert (dataset.unlabelled.inputs, dataset.places) == ([{"x": 2}], ["row 1", "row 3"])
    assert dataset.notes == (f"1 of 3 rows have a blank {answer}, first row 2",)


@pytest.mark.parametrize(
    ("other", "mixed", "kind"),
    [("price", True, "features"), ("price", False, "text"), ("ticket_id", True, "text")],
)
def test_columns_beside_a_text_either_count_or_are_named(tmp_path, other, mixed, kind):
    (tmp_path / "table.csv").write_text(f"text,{other},label\ntoo late,17,a\nthanks,25,b\n")
    dataset = read_dataset(tmp_path / "table.csv", ColumnNames(mixed=mixed))
    assert dataset.kind == kind
    assert other in dataset.notes[0]
