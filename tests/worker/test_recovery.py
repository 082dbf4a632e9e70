"""Real processes are killed, starved and cut off, and no task is lost."""

import os
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
from PIL import Image

from harness import faults
from harness.samples import as_input, saved, texts, wave
from harness.servers import Api, PostgreSQL, Worker, eventually, free_port, kshot

CRASHES, HANGS = 4.25, 4.75
FAULTY = f'''
import os, time
from torch import nn

class Network(nn.Linear):
    """This crashes on one input, and hangs on another."""

    def forward(self, x):
        if (x == {CRASHES}).any():
            os._exit(1)
        if (x == {HANGS}).any():
            time.sleep(600)
        return super().forward(x)

def network():
    return Network(1, 4)
'''


@pytest.fixture(scope="module")
def faulty_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    (folder / "faulty.py").write_text(FAULTY)
    options = [
        "--network",
        "faulty:network",
        "--steps",
        0,
        "--inner-steps",
        1,
        "--out",
        "file",
    ]
    kshot("train", "sinusoid", "--name", "faulty", *options, cwd=folder, data_dir=folder)
    return folder / "file"


def with_faulty(api, file, *values):
    """Post one task for each value, in a folder that has a user's own `models` and `service`."""
    (api.options["cwd"] / "service").mkdir()
    for name in ("models.py", "service/__init__.py"):
        (api.options["cwd"] / name).write_text("raise RuntimeError('this is not kshot')")
    (api.options["cwd"] / "faulty.py").write_text(FAULTY)
    for data_dir in (api.options["cwd"], api.settings["data_dir"]):  # A worker's, and the API's.
        data_dir.mkdir(exist_ok=True)
        (data_dir / "allowed.txt").write_text("faulty")
    api.run("initializations", "import", file)
    bodies = [
        {"initialization": "faulty", "support": [{"features": [x], "target": 1}]} for x in values
    ]
    return [api.http.post("/v1/tasks", json=body).json() for body in bodies]


@pytest.mark.parametrize("distributed", [False, True])
def test_no_task_is_lost_or_changed_when_processes_are_killed(request, tmp_path, distributed):
    if distributed:
        request.getfixturevalue("servers_installed")
    outcome = faults.run(tmp_path, 200, 1 if distributed else 2, distributed)
    assert (outcome.accepted, outcome.stored, outcome.ready) == (200, 200, 200)
    assert outcome.drift < 1e-3
    assert outcome.statuses <= {200, 201, 202, 204, 429, 503}


def test_a_task_that_crashes_its_worker_fails_and_its_batch_mates_succeed(
    broker, tmp_path, faulty_file
):
    with Api(tmp_path, **broker[1]) as api:
        tasks = with_faulty(api, faulty_file, 1, CRASHES, 2)
        with Worker(tmp_path, **broker[1]) as worker:
            settled = [api.settled(task, 110) for task in tasks]
            assert [task["status"] for task in settled] == ["ready", "failed", "ready"]
            assert "died" in settled[1]["error"]
            assert "kshot_tasks_taken_back_total 6.0" in worker.metrics()


def test_a_task_that_kills_the_embedded_service_fails_and_kills_it_only_once(tmp_path, faulty_file):
    with Api(tmp_path) as api:
        (innocent,) = with_faulty(api, faulty_file, 1)
        body = {"initialization": "faulty", "support": [{"features": [CRASHES], "target": 1}]}
        with suppress(httpx.TransportError):
            api.http.put("/v1/tasks/killer", json=body)
        api.process.wait(60)
        api.start()
        assert "died" in api.settled({"id": "killer"}, 110)["error"]
        assert api.settled(innocent)["status"] == "ready"
        assert api.process.poll() is None


def test_a_worker_with_an_unusable_device_does_not_start():
    done = kshot(
        "worker", check=False, device="cuda:99", redis_url=f"redis://127.0.0.1:{free_port()}"
    )
    assert done.returncode == 1 and "the device 'cuda:99' can't be used" in done.stderr


def test_an_embedded_job_that_overruns_its_time_fails_and_the_others_go_on(tmp_path, faulty_file):
    with Api(tmp_path, job_seconds=2) as api:
        tasks = with_faulty(api, faulty_file, HANGS, 1)
        assert [api.settled(task)["status"] for task in tasks] == ["failed", "ready"]


def test_a_worker_job_that_overruns_its_time_is_taken_back(broker, tmp_path, faulty_file):
    with Api(tmp_path, **broker[1]) as api, Worker(tmp_path, job_seconds=3, **broker[1]) as worker:
        _, other = with_faulty(api, faulty_file, HANGS, 1)
        assert api.settled(other, 110)["status"] == "ready"
        eventually(lambda: "kshot_tasks_taken_back_total 0.0" not in worker.metrics())


def test_without_redis_predictions_go_on_and_accepted_tasks_run_when_it_is_back(broker, tmp_path):
    redis, settings = broker
    with Worker(tmp_path, **settings) as worker, Api(tmp_path, **settings) as api:
        support, queries, _ = wave(0)
        before = api.adapt(support, "sinusoid-maml")
        redis.kill()
        during = api.http.post("/v1/tasks", json=faults.body(0)).json()
        early = api.http.post(f"/v1/tasks/{during['id']}/predictions", json={"inputs": queries})
        assert (early.status_code, early.headers["Retry-After"]) == (409, "1")
        answers = api.predict(before, queries)
        redis.start()
        assert api.settled(during)["status"] == "ready"
        assert api.predict(during, queries) == answers

        # SIGTERM ends both cleanly, and a request that waits is answered at once.
        assert worker.stop() == 0
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(api.http.put, "/v1/tasks/last?wait=100", json=faults.body(1))
            eventually(lambda: api.http.get("/v1/tasks/last").is_success)
            api.stop()
            assert waiting.result().status_code == 202


def test_with_the_database_down_the_answer_is_503(servers_installed, tmp_path):
    with ExitStack() as stack:
        postgresql = stack.enter_context(PostgreSQL(tmp_path))
        api = stack.enter_context(Api(tmp_path, database_url=postgresql.url()))
        postgresql.kill()
        replies = [api.http.post("/v1/tasks", json=faults.body(0)), api.http.get("/readyz")]
        assert [(r.status_code, r.headers["Retry-After"]) for r in replies] == [(503, "1")] * 2
        assert api.http.get("/healthz").status_code == 200
        postgresql.start()
        assert api.adapt(wave(0)[0], "sinusoid-maml")["status"] == "ready"


def test_a_full_disk_is_reported_loses_nothing_and_is_cured_by_deleting(tmp_path):
    def post():
        noise = [Image.frombytes("L", (600, 600), os.urandom(360_000)) for _ in "ab"]
        support = [as_input(saved(image)) | {"label": n} for n, image in enumerate(noise)]
        return api.http.post(
            "/v1/tasks?wait=60", json={"support": support, "initialization": "omniglot"}
        )

    with Api(tmp_path) as api:
        kept = api.adapt(wave(0)[0], "sinusoid-maml")
        resource.prlimit(api.process.pid, resource.RLIMIT_FSIZE, (12 * 2**20,) * 2)
        accepted = []
        while (reply := post()).is_success:
            accepted.append(reply.json())
        assert (reply.status_code, api.http.get("/readyz").status_code) == (503, 503)
        assert "full" in api.http.get("/readyz").json()["detail"]
        assert api.predict(kept, wave(0)[1])
        assert len(api.http.get("/v1/tasks").json()["items"]) == 1 + len(accepted)
        assert {api.http.delete(f"/v1/tasks/{t['id']}").status_code for t in accepted} == {204}
        assert (api.http.get("/readyz").status_code, post().status_code) == (200, 201)


def test_an_encoder_that_can_not_be_fetched_fails_the_task_until_it_is_put_again(
    tmp_path, monkeypatch
):
    from kshot.models.artifacts.initialization import Initialization, shipped
    from kshot.models.encoders.pretrained import fetch

    encoder = Initialization.from_bytes(shipped()["text"].read_bytes()).encoder
    folder, local = fetch(encoder.model, encoder.revision), tmp_path / "encoders" / encoder.model
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    with Api(tmp_path, encoder_dir=tmp_path / "encoders") as api:
        failed = api.http.put("/v1/tasks/a?wait=60", json={"support": texts()}).json()
        assert failed["status"] == "failed"
        assert "could not be downloaded" in failed["error"]
        local.parent.mkdir(parents=True)
        local.symlink_to(folder)
        assert (
            api.http.put("/v1/tasks/a?wait=60", json={"support": texts()}).json()["status"]
            == "ready"
        )
