"""Trace files to spans, and spans to verdicts."""
