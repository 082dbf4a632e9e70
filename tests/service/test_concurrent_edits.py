"""Edits of one task that race, against a model of what some order of them must give."""

import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from kshot.models.artifacts.initialization import Initialization, shipped
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt

START = Initialization.from_bytes(shipped()["sinusoid-maml"].read_bytes())
EDITS = st.sampled_from(["add", "add", "put", "put", "remove", "delete"])


def example(number):
    return {
        "id": f"e{number}",
        "features": [number * 0.37 % 8 - 4],
        "target": number * 0.61 % 4 - 2,
    }


def applied(state, edit, numbers):
    """The examples after an edit, where none means no task, and whether it is acknowledged."""
    if edit == "put":
        return frozenset(numbers), True
    if not state or (edit == "remove" and (numbers[0] not in state or len(state) == 1)):
        return state, False
    return {"add": state | {*numbers}, "remove": state - {*numbers}, "delete": frozenset()}[
        edit
    ], True


class RacingEdits(RuleBasedStateMachine):
    def __init__(self, replicas):
        super().__init__()
        self.replicas, self.path = itertools.cycle(replicas), f"/v1/tasks/{uuid.uuid4().hex}"
        self.state, self.numbers = frozenset(), itertools.count()

    def send(self, edit, numbers):
        http, body = next(self.replicas).http, {"support": [*map(example, numbers)]}
        reply = {
            "put": lambda: http.put(self.path, json=body | {"initialization": "sinusoid-maml"}),
            "add": lambda: http.post(f"{self.path}/examples", json=body),
            "remove": lambda: http.delete(f"{self.path}/examples/e{numbers[0]}"),
            "delete": lambda: http.delete(self.path),
        }[edit]()
        assert reply.status_code in (200, 201, 202, 204, 404, 422), reply.text
        return reply.is_success

    @rule(edits=st.lists(EDITS, min_size=1, max_size=4))
    def race(self, edits):
        fresh = [[next(self.numbers), next(self.numbers)] for _ in edits]
        numbers = [
            [min(self.state, default=0)] if e == "remove" else n
            for e, n in zip(edits, fresh, strict=True)
        ]
        with ThreadPoolExecutor(4) as pool:
            acknowledged = list(pool.map(self.send, edits, numbers))
        possible = set()
        for order in itertools.permutations(range(len(edits))):
            state, outcomes = self.state, {}
            for index in order:
                state, outcomes[index] = applied(state, edits[index], numbers[index])
            if outcomes == dict(enumerate(acknowledged)):
                possible.add(state)
        stored = next(self.replicas).http.get(f"{self.path}/examples").json().get("items", [])
        self.state = frozenset(int(each["id"][1:]) for each in stored)
        assert self.state in possible

    @invariant()
    def the_weights_are_those_of_the_stored_examples(self):
        next(self.replicas).http.get(f"{self.path}?wait=60")
        for _ in range(2):
            reply = next(self.replicas).http.post(
                f"{self.path}/predictions", json={"inputs": [{"features": [1]}]}
            )
            if not self.state:
                assert reply.status_code == 404
                continue
            support = [Example(e["features"], target=e["target"]) for e in map(example, self.state)]
            expected = adapt(START, [Task(support)])[0][0].predict([[1.0]])[0]["value"]
            assert reply.json()["predictions"][0]["value"] == pytest.approx(expected, abs=1e-3)


def test_racing_edits_lose_nothing_and_never_serve_stale_weights(api):
    replicas = [api, getattr(api, "other", api)]
    run_state_machine_as_test(
        lambda: RacingEdits(replicas), settings=settings(max_examples=10, stateful_step_count=12)
    )
