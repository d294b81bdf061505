"""Sends verdicts out as attributes, events, metrics and notifications."""
