"""Follows each span from its start to its end.

`hooks.py` gets the SDK's calls. `span_start.py` puts a new span in the tree (`tree.py`), and makes it a part of a run
(`joining.py`), the parent of one (`freezing.py`, `auto_runs.py`), or both. `span_end.py` reads it as it ends.
`lost_context.py` deals with calls that have no trace context.
"""
