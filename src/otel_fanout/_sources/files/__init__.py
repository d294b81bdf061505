"""One reader for each format of trace file."""
