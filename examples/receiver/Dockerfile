# From the repository's root: docker build --file examples/receiver/Dockerfile --tag otel-fanout .
# Not run: the tests have no Docker daemon. They run the same commands without a container.
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir '/source[cli,grpc,postgres]' && rm -r /source \
    && useradd --uid 10001 --create-home --home-dir /data fanout

# Without OTEL_FANOUT_LEDGER, the ledger is /data/otel-fanout.db. Mount a volume there to keep it.
USER fanout
WORKDIR /data
EXPOSE 4317 4318
HEALTHCHECK --interval=10s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]

# It listens on every interface, so it starts only if OTEL_FANOUT_TOKEN is set.
ENTRYPOINT ["otel-fanout", "serve", "--listen", "0.0.0.0:4318", "--grpc", "0.0.0.0:4317"]
CMD ["--auto"]
