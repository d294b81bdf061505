"""Everything that changes when several processes share a ledger.

The process that has a run's parent span writes the run's key into the `tracestate` of its spans (propagation.py). The
ordinary trace context then carries it to a *worker*, which is any other process that starts spans below them. The
worker fetches the manifest from the ledger, and stores its spans' records there. The parent reads them before each
verdict, and waits a moment for those that have begun.

parent.py is the parent's side and worker.py the worker's. Both store records through spans.py. workers.py keeps a
process's list of the runs that it serves, and watchdog.py speaks for parents that have ended or died.
"""
