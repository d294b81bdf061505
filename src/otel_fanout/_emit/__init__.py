"""Sends verdicts out as attributes, events, metrics and notifications.

`annotate.py` makes a verdict's attributes and writes them on the parent. `reporter.py` sends the verdict to metrics
(`metrics.py`), logs and callbacks. `conventions.py` and `vendors.py` have the names that others expect.

The rest serves the commands. `verdict_spans.py` makes spans for a verdict whose parent was exported already, and
`exporters.py` loads the exporters for them. `write_back.py` is `--write-back`, and `notifications.py` is `--notify`.
"""
