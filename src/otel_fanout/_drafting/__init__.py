"""Drafts a manifest from the traces of good runs, for `otel-fanout init`.

`samples.py` picks the runs to learn from. `learning.py` guesses the manifest's keys, and keeps a guess only if the
judge passes every run with it. `plans.py` finds lists in one call's content that explain later calls. `draft.py`, the
entry point, writes the result as commented YAML.
"""
