# Two receivers on one PostgreSQL. Send spans to port 4318 or 4319, in any mix, and see all runs at either.
#
#   export OTEL_FANOUT_TOKEN=$(openssl rand -hex 16) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose --file examples/receiver/compose.yaml up --build
#
# Keep the password, since the database's volume remembers it.
# Not run: the tests have no Docker daemon. They run the same arrangement as plain processes.
x-receiver: &receiver
  build: {context: ../.., dockerfile: examples/receiver/Dockerfile}
  command: ["--auto", "--keep", "30d"]
  environment:
    OTEL_FANOUT_TOKEN: ${OTEL_FANOUT_TOKEN:?set it to the secret that senders give}
    OTEL_FANOUT_LEDGER: postgresql://fanout@postgres/fanout
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the database}
    # Set this to have the verdicts sent to your backend.
    OTEL_EXPORTER_OTLP_ENDPOINT: ${BACKEND_OTLP_ENDPOINT:-}
  depends_on:
    postgres: {condition: service_healthy}
  restart: unless-stopped

services:
  receiver-1:
    <<: *receiver
    ports: ["127.0.0.1:4318:4318"]
  receiver-2:
    <<: *receiver
    ports: ["127.0.0.1:4319:4318"]
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: fanout
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the database}
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "fanout"]
      interval: 2s
      retries: 30
    volumes: ["ledger:/var/lib/postgresql/data"]
    restart: unless-stopped

volumes:
  ledger:
