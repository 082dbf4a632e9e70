"""Splitting, retrying and keeping one version, against a service with small limits."""

import threading

import httpx
import pytest

from harness.samples import character, wave
from harness.servers import Api, free_port
from kshot.client import (
    BusyError,
    Client,
    InvalidRequestError,
    NotFoundError,
    UnreachableError,
    connection,
)

WAVE = {"initialization": "sinusoid-maml"}
CHARACTERS = [
    {"image": character(n, hand), "label": f"c{n}"} for n in range(3) for hand in range(9)
]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    limits = {"max_queries": 20, "max_body_bytes": 4000, "kept_versions": 1, "threads": 1}
    with Api(tmp_path_factory.mktemp("small"), **limits) as api:
        yield api


class Unreliable(httpx.HTTPTransport):
    """It sends every request to the service, and loses the first reply to each edit."""

    def __init__(self):
        super().__init__()
        self.lost = []

    def handle_request(self, request):
        reply = super().handle_request(request)
        if request.method != "GET" and request not in self.lost:
            self.lost.append(request)
            reply.close()
            raise httpx.ReadError("the connection was reset")
        return reply


def test_a_run_keeps_its_version_through_edits_and_a_restart(small):
    client = Client(small.url, retries=200)
    task = client.adapt(wave(0)[0], **WAVE)
    inputs = [{"id": number, "features": [number / 100]} for number in range(400)]
    expected, run = task.predict(inputs), task.predict_iter(inputs)
    answers = [next(run)]
    for seed in range(1, 4):
        task.add(wave(seed)[0])
    small.kill()
    (restart := threading.Thread(target=small.start)).start()
    answers += run
    restart.join()
    assert [(each.id, each.version) for each in answers] == [(number, 1) for number in range(400)]
    assert [a.value for a in answers] == pytest.approx([e.value for e in expected], abs=1e-4)
    assert task.predict([0.5])[0].version == 4


def test_a_task_larger_than_a_request_replaces_the_old_one_only_when_it_is_whole(small):
    client, seen = Client(small.url), set()
    old = client.adapt(CHARACTERS[::9], "big", initialization="omniglot")

    def watch(*_):
        seen.add(old.predict(character(0, 20))[0].version)

    priors = {"c0": 0.2, "c1": 0.3, "c2": 0.5}
    task = client.adapt(CHARACTERS, "big", initialization="omniglot", priors=priors, progress=watch)
    assert (task.example_count, task.priors, task.live_version) == (27, priors, None)
    assert seen == {1}
    assert task.predict(character(2, 20))[0].version == task.version > 2


def test_a_bad_example_in_a_later_part_is_named_and_leaves_no_half_task(small):
    client, examples = Client(small.url), [*CHARACTERS, {"image": b"junk", "label": "c2"}]
    with pytest.raises(InvalidRequestError, match=r"^support\[27\]"):
        client.adapt(examples, "half", initialization="omniglot")
    with pytest.raises(NotFoundError):
        client.task("half")


def test_an_edit_whose_reply_is_lost_happens_once(small):
    client = Client(small.url, transport=Unreliable())
    before = len(list(client.tasks()))
    task = client.adapt(wave(0)[0], **WAVE).add(wave(1)[0])
    assert (len(list(client.tasks())), task.version, task.example_count) == (before + 1, 2, 20)
    task = client.adapt(CHARACTERS[::9], initialization="omniglot")
    with pytest.raises(UnreachableError):  # A second swap would undo the first.
        task.configure(labels={"c0": "c1", "c1": "c0"})
    assert task.refresh().version == 2


def test_retries_are_bounded_and_reported(monkeypatch, caplog):
    monkeypatch.setattr(connection, "MAX_DELAY_SECONDS", 0)
    requests, url = [], f"http://127.0.0.1:{free_port()}"

    def refuse(request):
        requests.append(request)
        return httpx.Response([503, 429][len(requests) > 2], headers={"Retry-After": "0"})

    with pytest.raises(BusyError):
        Client(url, retries=5, transport=httpx.MockTransport(refuse)).adapt(wave(0)[0])
    assert (len(requests), len({r.headers["Idempotency-Key"] for r in requests})) == (6, 1)
    assert "trying again" in caplog.text
    requests.clear()
    with pytest.raises(UnreachableError, match="no service answers"):
        Client(url, event_hooks={"request": [requests.append]}).task("any")
    assert len(requests) == 1 + connection.RETRIES_BEFORE_CONTACT
