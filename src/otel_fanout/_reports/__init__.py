"""Presents verdicts to people and to CI.

`report.py` holds the result of a check. `summary.py` adds up its runs, and `baseline.py` compares two sets of runs.
`formats.py` picks the writer: `plain.py`, `json_report.py`, `junit.py`, `markdown.py` or `html.py`. The writers share
the phrases in `wording.py` and the rows in `drawing.py`, which `timeline.py` draws in a terminal (`terminal.py`) and
`entries.py` turns into data for the templates in `page/`. `explanation.py` is the output of `otel-fanout explain`.
"""
