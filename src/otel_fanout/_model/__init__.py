"""The values that the layers pass to one another: spans, records, manifests and verdicts."""
