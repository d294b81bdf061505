"""Ties span records to runs, for every source. No clock, I/O or SDK."""
