"""Trace files to spans. Each reader raises TraceError with the place and the cause."""
