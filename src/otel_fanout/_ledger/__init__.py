"""Stores what outlives a parent span: in memory, in SQLite or in PostgreSQL.

For the processor:
    `journal.py` reads and writes one run's facts through the `Ledger` protocol in `base.py`. `opening.py` picks
    `memory.py` or `writer.py`, whose one thread runs the queries in `store.py`.
For the receiver and the commands:
    `verdicts.py` stores and lists verdicts, and `processor_runs.py` copies those of processors there. `outbox.py`
    queues outgoing messages, and `state.py` holds small shared values.
Under both:
    `connection.py` connects and migrates to the tables in `schema.py`. `databases.py` has what differs between SQLite
    and PostgreSQL.
"""
