"""Ties span records to runs, for every source. The package uses no clock, I/O or SDK.

For the processor, `check` and `serve` alike:
    `catalog.py` finds a parent's manifest, and `membership.py` says which run a span belongs to. `evaluation.py` turns
    a span into a record, running expressions on the content that `places.py` finds. `assembly.py` collects a run's
    records and makes snapshots for the judge. `lost_context.py` handles calls without trace context, and
    `corrections.py` says whether a later verdict must be reported.
For finished traces, starting at `replay.py`:
    `trace_tree.py` and `implied_parents.py` find the parents. `links.py` and `gaps.py` place the spans whose parent is
    a link or is missing. `replayed_run.py` makes each run's snapshot, with the doubts from `cut_short.py`.

`gate.py` answers `allows`, `recorded.py` judges a run from a ledger alone, and `contracts.py` judges overlap contracts.
"""
