"""Edits of one task that race, against a model of what some order of them must give."""

import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from kshot.models.artifacts.initialization import Initialization, shipped
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt

START = Initialization.from_bytes(shipped()["sinusoid-maml"].read_bytes())
KEPT_VERSIONS = 5
EDITS = ["add", "put", "upsert", "upsert", "remove", "pin", "pin", "unpin"] * 3 + ["delete"]


class State(NamedTuple):
    history: tuple = ()
    """Each version's targets by the example's number. Without any version there is no task."""
    pinned: int | None = None
    answered: frozenset = frozenset()
    released: frozenset = frozenset()
    """These versions have been pinned."""

    @property
    def targets(self):
        return self.history[-1] if self.history else {}


class Edit(NamedTuple):
    name: str
    new: dict
    """The targets of two examples that no version has had."""
    example: int
    """An example that the task had before the race."""
    version: int
    """The oldest version that was kept before the race, and so the next to be pruned."""

    @property
    def corrected(self):
        return {self.example: min(self.new) / 100}


def features(number):
    return [number * 0.37 % 8 - 4]


def examples(targets):
    return [{"id": f"e{n}", "features": features(n), "target": y} for n, y in targets.items()]


def applied(state, edit, acknowledged):
    """Return the state after an edit, or `None` if the edit can't have had this outcome."""
    targets = state.targets
    if edit.name == "pin":  # Only a version that is spared is sure to be there still.
        if not acknowledged:
            return None if edit.version in {state.pinned, *state.answered} else state
        pinned = state._replace(pinned=edit.version, released=state.released | {edit.version})
        return pinned if edit.version <= len(state.history) else None
    possible = {
        "put": True,
        "upsert": edit.example in targets,
        "remove": edit.example in targets and len(targets) > 1,
    }.get(edit.name, bool(targets))
    if not (possible and acknowledged):
        return state if possible == acknowledged else None
    if edit.name in ("unpin", "delete"):
        return state._replace(pinned=None) if edit.name == "unpin" else State()
    targets = {
        "put": edit.new,
        "add": targets | edit.new,
        "upsert": targets | edit.new | edit.corrected,
        "remove": {n: y for n, y in targets.items() if n != edit.example},
    }[edit.name]
    return state._replace(history=(*state.history, targets))


def states_after(state, edits, replies):
    """Yield the result of each order of the edits that would have given these replies."""
    for order in itertools.permutations(zip(edits, replies, strict=True)):
        after = state
        for edit, reply in order:
            after = applied(after, edit, reply.is_success)
            if after is None or (
                reply.status_code in (200, 201, 202)
                and reply.json()["version"] != len(after.history)
            ):
                break
        else:
            yield after


class RacingEdits(RuleBasedStateMachine):
    def __init__(self, replicas):
        super().__init__()
        self.replicas, self.path = itertools.cycle(replicas), f"/v1/tasks/{uuid.uuid4().hex}"
        self.state, self.numbers, self.kept = State(), itertools.count(), {}

    def request(self, method, suffix="", **body):
        return next(self.replicas).http.request(method, self.path + suffix, json=body or None)

    def send(self, edit):
        new = examples(edit.new)
        corrections = [{"id": f"e{n}", "target": y} for n, y in edit.corrected.items()]
        method, suffix, body = {
            "put": ("PUT", "", {"support": new, "initialization": "sinusoid-maml"}),
            "add": ("POST", "/examples", {"support": new}),
            "upsert": ("PATCH", "/examples", {"upsert": new + corrections}),
            "remove": ("DELETE", f"/examples/e{edit.example}", {}),
            "pin": ("PATCH", "", {"live_version": edit.version}),
            "unpin": ("PATCH", "", {"live_version": None}),
            "delete": ("DELETE", "", {}),
        }[edit.name]
        reply = self.request(method, suffix, **body)
        assert reply.is_success or reply.status_code in (404, 409, 410, 422), reply.text
        return reply

    def draw(self, name):
        new = {n: n * 0.61 % 4 - 2 for n in itertools.islice(self.numbers, 2)}
        return Edit(name, new, min(self.state.targets, default=10**6), min(self.kept, default=1))

    @rule(names=st.lists(st.sampled_from(EDITS), min_size=1, max_size=4), asks=st.integers(0, 3))
    def race(self, names, asks):
        edits = [*map(self.draw, names if self.state.history else ["put", *names[1:]])]
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(self.send, edits))
        task = self.request("GET", "?wait=60").json()
        stored = self.request("GET", "/examples").json().get("items", [])
        found = {int(e["id"][1:]): e["target"] for e in stored}, task.get("live_version")
        possible = [
            s for s in states_after(self.state, edits, replies) if (s.targets, s.pinned) == found
        ]
        assert possible
        self.state = possible[0]._replace(
            released=frozenset().union(*(s.released for s in possible))
        )
        items = self.request("GET", "/versions").json().get("items", [])
        self.kept = {item["version"]: item["live"] for item in items}
        if asks == 0:  # A version that has answered is spared, so most are never asked.
            self.check_answer(None)
            self.check_answer(min(self.kept, default=None))

    def check_answer(self, version):
        """The weights must be those of the examples that the version had."""
        state = self.state
        reply = self.request("POST", "/predictions", inputs=[{"features": [1]}], version=version)
        if not state.history:
            assert reply.status_code == 404
            return
        version = version or state.pinned or len(state.history)
        assert reply.json()["version"] == version
        support = [Example(features(n), target=y) for n, y in state.history[version - 1].items()]
        expected = adapt(START, [Task(support)])[0][0].predict([[1.0]])[0]["value"]
        assert reply.json()["predictions"][0]["value"] == pytest.approx(expected, abs=1e-3)
        self.state = state._replace(answered=state.answered | {version})

    @invariant()
    def pruning_takes_exactly_what_it_may(self):
        state = self.state
        live = [state.pinned or len(state.history)] if state.history else []
        assert [number for number, is_live in self.kept.items() if is_live] == live
        assert state.answered <= self.kept.keys()
        assert set(sorted(self.kept)[:-KEPT_VERSIONS]) <= state.answered | state.released

    def teardown(self):
        self.check_answer(None)


def test_racing_edits_lose_nothing_and_never_serve_stale_weights(api):
    replicas = [api, getattr(api, "other", api)]
    run_state_machine_as_test(
        lambda: RacingEdits(replicas), settings=settings(max_examples=6, stateful_step_count=18)
    )
