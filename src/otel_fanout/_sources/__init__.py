"""Reads spans from files and from backends.

`inputs.py` turns a command's arguments into inputs. `files/` and `backends/` read those as *items*: spans, log events,
and marks that a trace is partial (`paging.py` finds some of those). `traces.py` collects the items into traces.
`scratch.py` is the temporary folder for large input.
"""
