"""Pruning and erasure over time, beside pinned versions and versions in use."""

import time

import pytest

from harness.samples import inputs_of, texts, wave
from kshot.models.encoders.text import TextEncoder
from kshot.store import erasure, pruning, tables
from kshot.store.errors import ConflictError

SUPPORT = [example | {"id": f"e{n}"} for n, example in enumerate(wave(0)[0])]


@pytest.fixture
def versions_after(local, monkeypatch):
    def advance(minutes):
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 60 * minutes)
        if local.write(erasure.is_due):
            local.database.erase(erasure.erase_due)
        assert not local.write(erasure.is_due)
        return local.column(tables.versions.c.number)

    return advance


def test_spared_versions_are_pruned_later_without_another_edit(local, versions_after):
    local.put("a", SUPPORT[:1])
    local.run()
    local.patch("a", live_version=1)
    for example in SUPPORT[1:8]:
        local.add("a", [example])
        local.run()
        if example["id"] == "e1":
            local.write(pruning.record_uses, local.column(tables.versions.c.pk)[-1:])
    assert [versions_after(5)[:3], versions_after(2)[:3]] == [[1, 2, 4], [1, 4, 5]]
    local.patch("a", live_version=None)
    assert [versions_after(5)[:2], versions_after(2)[:2]] == [[1, 4], [4, 5]]


def test_a_pinned_version_that_holds_a_removed_example_is_erased_once_it_is_released(
    local, versions_after
):
    local.put("a", SUPPORT)
    local.run()
    local.patch("a", live_version=1)
    with pytest.raises(ConflictError, match="pinned version 1"):
        local.remove("a", "e0", erase=True)
    assert local.remove("a", "e0").version == 2
    local.run()
    assert versions_after(25 * 60) == [1, 2]
    local.patch("a", live_version=2)
    assert [versions_after(5), versions_after(2)] == [[1, 2], [2]]


@pytest.mark.parametrize("method", ["add", "put"])
def test_an_unlabelled_input_is_encoded_once_and_labelling_it_removes_nothing(
    local, versions_after, monkeypatch, method
):
    prepared, prepare = [], TextEncoder.prepare
    *support, last = texts()
    local.put("a", [*support, inputs_of([last])[0] | {"label": None}], "text")
    local.run()
    local.add("a", [last]) if method == "add" else local.put("a", texts(), "text")
    monkeypatch.setattr(TextEncoder, "prepare", lambda *a: prepared.append(a) or prepare(*a))
    local.run()
    assert (local.get("a").status, prepared) == ("ready", [])
    assert local.column(tables.examples.c.suggested) == [False] * len(support) + [True]
    assert versions_after(25 * 60) == [1, 2]
