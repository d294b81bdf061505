# Keeps every trace with a run that is not complete or an overlap that did not pass, and 5% of the others.
# For the Collector's contrib distribution, 0.144 or later. Set BACKEND_OTLP_ENDPOINT to your backend's OTLP/HTTP address.
# All spans of a trace must reach the same Collector, and the application must not sample.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "localhost:4317"}
      http: {endpoint: "localhost:4318"}

processors:
  tail_sampling:
    # Counted from a trace's first span, while the verdict is on the parent, which ends last. A parent that outlasts
    # this wait is sampled without its verdict. Exceed your longest parent: at the least, your longest deadline.
    decision_wait: 5m
    # Above new traces a second times decision_wait, or traces are dropped undecided. This is for 300 a second.
    num_traces: 100000
    # So that late spans of a kept trace are kept too, as when a run is resumed in the same trace.
    decision_cache: {sampled_cache_size: 500000}
    policies:
      # Listed, not inverted: one trace can hold a complete run beside a bad one.
      - name: not-complete
        type: string_attribute
        string_attribute:
          key: fanout.state
          values: [false_complete, incomplete, unverified, uncertain, waiting, ready_to_finalize]
      - name: overlap-not-passed
        type: string_attribute
        string_attribute:
          key: fanout.overlap.status
          values: [fail, inconclusive]
      - name: some-of-the-rest
        type: probabilistic
        probabilistic: {sampling_percentage: 5}

exporters:
  otlp_http:
    endpoint: ${env:BACKEND_OTLP_ENDPOINT}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [tail_sampling], exporters: [otlp_http]}
    metrics: {receivers: [otlp], exporters: [otlp_http]}
    logs: {receivers: [otlp], exporters: [otlp_http]}
