"""The incremental parser, against the standard library's."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kshot.models.errors import InputError
from kshot.runtime.settings import Settings
from kshot.service.http import json_body

TEXT = st.text('ab\\"[]{},: é\n😀', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)
BODIES = st.builds(
    lambda document, indent, ascii: json.dumps(
        document, indent=indent, ensure_ascii=ascii
    ).encode(),
    st.dictionaries(TEXT, VALUES, max_size=4),
    st.sampled_from([None, 1]),
    st.booleans(),
)
LIMITS = Settings(max_cells=50, max_features=20, max_examples=5)


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(json_body, "SCAN_BYTES", 3)
    monkeypatch.setattr(json_body, "PARSE_BYTES", 5)


def parse(content):
    content = bytearray(content)
    return json_body.parse(content, json_body.scan(content, LIMITS), LIMITS)


@settings(max_examples=100)
@given(BODIES)
def test_a_body_is_parsed_alike_wherever_the_blocks_end(tiny_blocks, content):
    assert parse(content) == json.loads(content)


@settings(max_examples=200)
@given(BODIES, st.integers(0, 1000), st.sampled_from([b"", *map(str.encode, '[]{},"\\1')]))
def test_a_damaged_body_is_refused_exactly_if_it_is_not_json(tiny_blocks, content, place, byte):
    place %= len(content)
    content = content[:place] + byte + content[place + 1 :]
    try:
        expected = json.loads(content)
    except ValueError:
        with pytest.raises(InputError):
            parse(content)
    else:
        assert parse(content) == expected


@pytest.mark.parametrize(
    "content",
    [
        b'{"a": [11111,]}',
        b'{"a": [11111,     ,2]}',
        b'{"a": [11111, 2}}',
        b'{"a": [1]',
        b"]]][[[,",
        b"]],[[",
        b'{"a": "[1]}',
    ],
)
def test_broken_punctuation_between_runs_is_refused(tiny_blocks, content):
    with pytest.raises(InputError, match="not JSON"):
        parse(content)


@pytest.mark.parametrize(
    ("support", "words"),
    [
        ([{"features": [0] * 17}] * 3, "limit of 50 cells"),
        (
            [{"features": [0]}, {"features": dict.fromkeys("abcdefghijklmnopqrstu")}],
            r"support\[1\]",
        ),
        ([{}] * 6, "6 examples"),
        ([{}] * 200_000, "values"),
    ],
)
def test_a_body_past_a_limit_is_refused_before_its_items_are_built(monkeypatch, support, words):
    monkeypatch.setattr(json_body, "parse_container", None)
    with pytest.raises(InputError, match=words):
        parse(json.dumps({"support": support}).encode())


def test_commas_and_brackets_in_texts_do_not_count():
    document = {"support": [{"features": ["[{,}]" * 100] * 10}] * 5}
    assert parse(json.dumps(document).encode()) == document
