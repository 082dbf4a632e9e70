"""Redis, PostgreSQL and kshot as processes on private loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
import redis

KSHOT = str(Path(sys.executable).with_name("kshot"))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def eventually(condition, seconds=60, ignoring=()):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(*ignoring):
            if result := condition():
                return result
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.05)


def postgresql_programs():
    found = [
        shutil.which("initdb"),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))[::-1],
    ]
    return next((Path(path).parent for path in found if path), None)


def environment(**settings):
    """This process's, with only the given `KSHOT_*` settings."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("KSHOT_")}
    return inherited | {f"KSHOT_{name.upper()}": str(value) for name, value in settings.items()}


def kshot(*arguments, cwd=None, check=True, **settings):
    command = [KSHOT, *map(str, arguments)]
    done = subprocess.run(
        command, env=environment(**settings), cwd=cwd, capture_output=True, text=True
    )
    assert not check or done.returncode == 0, done.stderr
    return done


class Process:
    """Can be killed, and started again as it was."""

    stop_signal = signal.SIGTERM

    def __init__(self, command, folder, **options):
        self.command, self.options = [str(part) for part in command], options
        self.log = Path(folder) / f"{type(self).__name__}-{uuid.uuid4().hex[:6]}.log"

    def launch(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, process_group=0, **self.options
            )
        return self

    def is_up(self):
        return True

    def ready(self):
        def is_up():
            assert self.process.poll() is None, self.log.read_text()
            return self.is_up()

        eventually(is_up, 120, (httpx.HTTPError, redis.RedisError, psycopg.OperationalError))
        return self

    def start(self):
        return self.launch().ready()

    def children(self):
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(pid) for path in lists for pid in path.read_text().split()]

    def kill(self):
        """With all of its children, as when a machine loses power."""
        children = self.children()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for pid in children:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        try:
            return self.process.wait(40)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.kill()


class Redis(Process):
    """Keeps nothing, so it comes back empty."""

    def __init__(self, folder, password=None):
        self.port = free_port()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        super().__init__(command + ["--requirepass", password] * bool(password), folder, cwd=folder)

    def is_up(self):
        with redis.Redis.from_url(self.url, retry=None) as client:
            return client.ping()


class PostgreSQL(Process):
    stop_signal = signal.SIGQUIT  # The data is thrown away, so it needs no last checkpoint.

    def __init__(self, folder):
        self.port, self.home, programs = free_port(), tempfile.mkdtemp(), postgresql_programs()
        options = {"cwd": self.home}
        if os.geteuid() == 0:  # It refuses to run as root.
            options["user"] = "nobody"
            shutil.chown(self.home, "nobody")
        initdb = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "kshot",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run([*initdb, "--locale=C"], check=True, capture_output=True, **options)
        listening = ["-p", self.port, "-h", "127.0.0.1", "-k", ""]
        super().__init__([programs / "postgres", "-D", "data", *listening], folder, **options)

    def url(self, database="postgres"):
        return f"postgresql://kshot@127.0.0.1:{self.port}/{database}"

    def is_up(self):
        psycopg.connect(self.url(), connect_timeout=2).close()
        return True

    def kill(self):
        children = self.children()
        super().kill()
        # A new server won't start while a process of the old one holds its shared memory.
        eventually(lambda: not any(map(is_running, children)))

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop()
        shutil.rmtree(self.home)


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Api(Process):
    def __init__(self, folder, host="127.0.0.1", program=KSHOT, **settings):
        self.port, self.settings = free_port(), {"data_dir": Path(folder) / "data", **settings}
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        command = [program, "serve", "--host", host, "--port", self.port]
        super().__init__(command, folder, env=environment(**self.settings), cwd=folder)

    def is_up(self):
        return self.http.get("/readyz").is_success

    def run(self, *arguments, **options):
        """A command with this service's store and address."""
        return kshot(*arguments, url=self.url, **self.settings, **options)

    def adapt(self, support, initialization=None, **fields):
        """The ready task."""
        body = {"support": support, "initialization": initialization, **fields}
        reply = self.http.post("/v1/tasks?wait=100", json=body)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def predict(self, task, inputs, **fields):
        reply = self.http.post(
            f"/v1/tasks/{task['id']}/predictions", json={"inputs": inputs, **fields}
        )
        assert reply.status_code == 200, reply.text
        return reply.json()["predictions"]

    def settled(self, task, seconds=60):
        return self.http.get(f"/v1/tasks/{task['id']}?wait={seconds}").json()


class Worker(Process):
    def __init__(self, folder, program=KSHOT, **settings):
        self.port = free_port()
        command = [program, "worker", "--metrics-port", self.port]
        super().__init__(command, folder, env=environment(data_dir=folder, **settings), cwd=folder)

    def metrics(self):
        return httpx.get(f"http://127.0.0.1:{self.port}/metrics", trust_env=False).text

    def pool(self):
        """The children that run jobs."""
        commands = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in self.children()}
        return [pid for pid, command in commands.items() if "spawn_main" in command]
