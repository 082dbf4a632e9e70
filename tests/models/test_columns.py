"""Inferring the types of columns, and reading their cells."""

import json
import math
from datetime import datetime, timedelta

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kshot.models.artifacts.initialization import CPU
from kshot.models.columns.dates import read_date, read_timestamp
from kshot.models.columns.inference import fit_column, infer_type
from kshot.models.encoders import build_encoder
from kshot.models.encoders.table import TableEncoder
from kshot.models.errors import InputError

N = range(30)
TYPED = [
    ("income", [f"{n * 1.5}" for n in N], "number"),
    ("price", [f"${n},250.50" for n in N[1:]], "number"),
    ("weight", [*(f"{n},5" for n in N), "n/a", "unknown"], "number"),
    ("rooms", ["1", "2", "3", "4+"] * 8, "category"),
    ("area", ["02134", "10001", "10002"] * 10, "category"),
    ("zip", [10001.0, 94110.0] * 15, "category"),
    ("store_id", [1.0, 2.0, 3.0] * 10, "category"),
    ("hour", ["08", "09", "17"] * 10, "number"),
    ("paid", [True, False] * 15, "category"),
    ("month", ["may", "jun", "mar"] * 10, "category"),
    ("version", [f"1.{n % 3}.{n % 4}" for n in N], "category"),
    ("when", [f"2025-03-{n + 1:02}" for n in N], "date"),
    ("when", [20250301.0 + n for n in N], "date"),
    ("order_date", [45730.0 + 3 * n for n in N], "date"),
    ("created_at", [1.74e9 + 5000 * n for n in N], "date"),
    ("amount", ["1234.5", "about 87.25", "-15.75", "20.1"], "number"),
    ("Unnamed: 0", [0.0, 1.0, 2.0], "ignore"),
    ("instant", [float(n) for n in N], "ignore"),
    ("customerID", [f"{n}-QX" for n in N[:5]], "ignore"),
    ("reference", [f"R{n * 7919}" for n in N], "ignore"),
    ("year", [1990.0 + n for n in N], "number"),
    ("size", [30.0 + 3 * n for n in N], "number"),
    ("note", [f"the parcel {n} came late and was damaged" for n in N], "text"),
    ("note", [f"荷物{n}が遅れて届き、箱が壊れていました" for n in N], "text"),
    ("method", ["Bank transfer (automatic)", "Credit card (automatic)"] * 15, "category"),
]


@pytest.mark.parametrize(("name", "cells", "expected"), TYPED)
def test_a_column_gets_the_type_that_a_person_would_give_it(name, cells, expected):
    assert infer_type(name, cells) == infer_type(name, cells[::-1]) == expected


SPELLINGS = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d/%m/%Y", "%d-%m-%y", "%d %b %Y"]
SPELLINGS += ["%B %d, %Y", "%d-%b-%y", "%A, %d %B %Y", "%Y年%m月%d日", "%Y-%m-%dT%H:%M:%SZ"]
SPELLINGS += ["%Y-%m-%d %H:%M:%S -0800", "%d/%m/%Y %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT"]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.integers(0, 1439))
def test_every_usual_spelling_gives_the_same_date(days, minutes):
    day = datetime(2000, 1, 1) + timedelta(days)
    for spelling in SPELLINGS:
        moment = day + timedelta(minutes=minutes if "%M" in spelling else 0)
        assert read_date(moment.strftime(spelling), day_first=True) == moment, spelling


@pytest.mark.parametrize("number", [45730.5, 1741953600.0, 1741953600000.0])
def test_spreadsheet_and_unix_times_are_dates(number):
    assert read_timestamp(number) == datetime(2025, 3, 14, 12)


def test_day_and_month_that_could_be_either_get_a_warning_until_the_type_says_which():
    cells = ["03/04/2025", "05/06/2025"]
    assert "date-dmy" in fit_column("when", cells, "date", 10)[1][0]
    assert fit_column("when", [*cells, "25/06/2025"], "date", 10)[1] == []
    for chosen, same in [("date-dmy", "2025-04-03"), ("date-mdy", "2025-03-04")]:
        column, warnings = fit_column("when", cells, chosen, 10)
        assert (column.read(cells[0]), warnings) == (column.read(same), [])
    with pytest.raises(InputError, match="MM/DD/YYYY"):
        column.read("25/06/2025")


@pytest.mark.parametrize(
    ("taught", "alike"),
    [
        (["Yes", "No"], ["yes", "YES ", "true", True, 1.0]),
        (["Yes", "No", "Maybe"], ["yes", True]),
        (["New  York", "Boston"], ["new york", "New York\0"]),
        (["02134", "10001"], [2134.0]),
        ([10001.0, 94110.0], ["10001"]),
    ],
)
def test_other_spellings_of_a_category_are_that_category(taught, alike):
    column, _ = fit_column("c", taught, "category", 10)
    assert {column.read(cell) for cell in alike} == {column.read(taught[0])}
    assert column.read(taught[0]) != column.read(taught[1])
    assert math.isnan(column.read("never seen")[0])


def test_codes_that_differ_only_in_leading_zeros_stay_apart():
    column, _ = fit_column("c", ["007", "07", "7"], "category", 10)
    assert len({column.read(cell) for cell in ["007", "07", "7"]}) == 3


def test_words_among_numbers_are_reported_and_a_wrong_choice_of_type_is_refused():
    assert "'unknown'" in fit_column("c", ["1", "2", "unknown"], "number", 10)[1][0]
    with pytest.raises(InputError, match=r"column_types\.c"):
        fit_column("c", ["red", "blue"], "date", 10)


CELLS = st.none() | st.booleans() | st.floats(-1e100, 1e100) | st.text("0123-/.:, aé", max_size=10)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.fixed_dictionaries({"a": CELLS, "id": CELLS}), min_size=1), st.booleans())
def test_any_examples_encode_to_finite_numbers_and_the_same_after_storing(rows, dense):
    encoder = TableEncoder(dense).fit(rows)
    stored = build_encoder(json.loads(json.dumps(encoder.spec)))
    x, again = (each.encode([*map(each.prepare, rows)], CPU) for each in (encoder, stored))
    assert x.isfinite().all()
    assert torch.equal(x, again)
