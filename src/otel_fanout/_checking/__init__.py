"""What `check` does between its arguments and its report: it judges input of any size, on all the machine's cores.

A small input is read into memory and judged there. A large one takes four steps, each of which worker processes share:

1. Each piece of the input is read, and its spans are appended to partitions on disk, by their trace id.
2. Each partition is searched for calls that lost their trace context, since those can concern a run of any trace.
3. Each partition is loaded and judged. A trace that is tied to another, by a link or a run id, is set aside.
4. The traces that were set aside are judged, each together with those that it is tied to.

`judging.py` is the entry point, and `results.py` judges traces that are in memory. For a large input, `large.py`
directs the steps in `steps.py`, which run in `workers.py`. They use `partitions.py`, `lost.py` and `ties.py`, and
`stored.py` keeps the verdicts on disk.
"""
