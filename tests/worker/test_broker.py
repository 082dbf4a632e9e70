"""`rediss://` verifies the broker's certificate, for Celery and for events."""

import subprocess

import pytest
import redis
from kombu.exceptions import OperationalError

from harness.servers import Redis, free_port
from kshot.runtime.events import RedisSignals
from kshot.runtime.settings import Settings
from kshot.worker.dispatch import broker


@pytest.fixture(scope="module")
def tls_redis(servers_installed, tmp_path_factory):
    """Yield the port of a Redis with a self-signed certificate for 127.0.0.1, and that file."""
    folder, port = tmp_path_factory.mktemp("tls"), str(free_port())
    create = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*create.split(), *names], cwd=folder, check=True, capture_output=True)
    server = Redis(folder)
    server.command += ["--tls-port", port, "--tls-auth-clients", "no"]
    server.command += ["--tls-cert-file", "cert", "--tls-key-file", "key"]
    with server:
        yield port, folder / "cert"


def through_celery(url):
    celery = broker.create_app(Settings(redis_url=url))
    with celery.connection_for_write() as connection:  # Celery's pools outlive an app.
        celery.send_task(broker.ADAPT, connection=connection)


def through_events(url):
    RedisSignals(url).redis.ping()


@pytest.mark.parametrize("connect", [through_celery, through_events])
def test_only_a_trusted_certificate_for_the_right_host_is_accepted(tls_redis, connect):
    port, certificate = tls_redis
    connect(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}")
    for url in (f"127.0.0.1:{port}/0", f"localhost:{port}/0?ssl_ca_certs={certificate}"):
        with pytest.raises((OperationalError, redis.ConnectionError), match="CERTIFICATE_VERIFY"):
            connect(f"rediss://{url}")
