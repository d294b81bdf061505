"""What `otel_fanout.testing` offers."""
