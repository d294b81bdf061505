"""One run, its open spans, and the registry of a processor's runs. Nothing here knows of other processes.

`registry.py` holds a processor's runs, and takes each `Run` (`run.py`) through the stages in `lifecycle.py`. A run
follows its spans in `spans.py`, each as an `OpenSpan` (`open_span.py`). `processes.py` is the base class that workers/
overrides when a ledger is shared. Each of the other files is a small helper of one of these.
"""
