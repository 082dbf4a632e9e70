# `make up` writes a password to .env, starts these, and prints a first key.
name: kshot

x-kshot: &kshot
  build: .
  restart: unless-stopped
  init: true
  stop_grace_period: 1m
  env_file:
    - path: kshot.env
      required: false
  environment:
    KSHOT_DATABASE_URL: postgresql://kshot:${KSHOT_PASSWORD:?run make up, or set it in .env}@postgres:5432/kshot
    KSHOT_REDIS_URL: redis://:${KSHOT_PASSWORD:?run make up, or set it in .env}@redis:6379/0
  volumes:
    - encoders:/encoders
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  api:
    <<: *kshot
    command: [kshot, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${KSHOT_PORT:-8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/readyz')"]
      interval: 5s
      start_period: 60s

  worker:
    <<: *kshot
    command: [kshot, worker, --metrics-host, 0.0.0.0, --metrics-port, "9100"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9100/metrics')"]
      interval: 5s
      start_period: 60s

  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: kshot
      POSTGRES_PASSWORD: ${KSHOT_PASSWORD:?run make up, or set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kshot]
      interval: 5s

  # It only carries messages, so it keeps nothing.
  redis:
    image: redis:7-bookworm
    restart: unless-stopped
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${KSHOT_PASSWORD:?run make up, or set it in .env}"]
    environment:
      REDISCLI_AUTH: ${KSHOT_PASSWORD:?run make up, or set it in .env}
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s

volumes:
  encoders:
  postgres:
