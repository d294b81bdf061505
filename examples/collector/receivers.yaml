# Sends every span to your backend, and a copy to one of several `otel-fanout serve`, chosen by trace id.
# Not run: the tests have no Collector. It follows the documentation of the contrib distribution's exporters.
# Set BACKEND_OTLP_ENDPOINT and OTEL_FANOUT_TOKEN. Start each receiver with that token, with --grpc 0.0.0.0:4317, and
# with OTEL_EXPORTER_OTLP_ENDPOINT set to the backend.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "localhost:4317"}
      http: {endpoint: "localhost:4318"}

processors:
  batch: {send_batch_size: 512, send_batch_max_size: 512}

exporters:
  otlphttp:
    endpoint: ${env:BACKEND_OTLP_ENDPOINT}
  loadbalancing:
    routing_key: traceID
    resolver:
      # A change to this list moves traces between receivers, and so splits the runs that are going on.
      static: {hostnames: ["fanout-1:4317", "fanout-2:4317"]}
    protocol:
      otlp:
        headers: {authorization: "Bearer ${env:OTEL_FANOUT_TOKEN}"}
        # The receiver has no TLS. Keep it on a private network, or behind a proxy that has.
        tls: {insecure: true}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [batch], exporters: [otlphttp]}
    # A pipeline of its own, so that sampling or filters for the backend take no span from a run.
    traces/fanout: {receivers: [otlp], processors: [batch], exporters: [loadbalancing]}
