# Sends every span to your backend, and a copy to `otel-fanout serve`. It needs Collector 0.144 or later.
# Not run: the tests have no Collector. It follows the documentation of the Collector's exporters.
# Set BACKEND_OTLP_ENDPOINT and OTEL_FANOUT_TOKEN. Start each receiver with that token, with --listen 0.0.0.0:4318, and
# with OTEL_EXPORTER_OTLP_ENDPOINT set to the backend.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "localhost:4317"}
      http: {endpoint: "localhost:4318"}

processors:
  batch: {send_batch_size: 512, send_batch_max_size: 512}

exporters:
  otlp_http:
    endpoint: ${env:BACKEND_OTLP_ENDPOINT}
  # Receivers on one ledger take any span, so this may be a plain load balancer in front of them.
  # A receiver has no TLS. Keep it on a private network, or behind a proxy that has.
  otlp_http/fanout:
    endpoint: http://fanout:4318
    headers: {authorization: "Bearer ${env:OTEL_FANOUT_TOKEN}"}
  # To shard over several ledgers, use this exporter of the contrib distribution (0.153 or later) in its place.
  # Each host stands for the receivers of one ledger. A change to the list splits the runs that are going on.
  # load_balancing:
  #   routing_key: traceID
  #   resolver: {static: {hostnames: ["shard-1:4317", "shard-2:4317"]}}
  #   protocol:
  #     otlp: {headers: {authorization: "Bearer ${env:OTEL_FANOUT_TOKEN}"}, tls: {insecure: true}}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [batch], exporters: [otlp_http]}
    # This has a pipeline of its own, so that sampling or filters for the backend take no span from a run.
    traces/fanout: {receivers: [otlp], processors: [batch], exporters: [otlp_http/fanout]}
    # Some instrumentations record what a model said as log events.
    logs: {receivers: [otlp], processors: [batch], exporters: [otlp_http, otlp_http/fanout]}
