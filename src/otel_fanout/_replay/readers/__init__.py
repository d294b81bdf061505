"""One reader for each format. Each turns bytes into spans, and raises TraceError with the place and the cause."""
