"""Verdicts for people and for CI."""
