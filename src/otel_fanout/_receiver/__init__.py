"""`otel-fanout serve`: it commits the spans that it is sent, without their content, and judges them from the ledger.

`service.py` puts these parts together:

1. Taking spans in.
    `http_server.py` and `grpc_server.py` admit a request (`access.py`) and hand it to `intake.py`, as `polling.py`
    does with a backend's traces. `decoding.py` and `reading.py` turn it into batches (`batches.py`), from which
    `redaction.py` and `fingerprints.py` have taken the content. `trace_store.py` keeps the batches.
2. Knowing what may be lacking.
    `losses.py` has the causes, and `refusals.py` and `outages.py` record them. `lost_calls.py` is another matter: it
    keeps the calls that did arrive, but without trace context.
3. Judging.
    `scheduler.py` claims the traces that are due. Traces that share a link or a run id form a *family*, which
    `families.py` loads and `judging.py` judges as one. `review.py` decides which verdicts to store and announce.
4. Sending verdicts on.
    `delivery.py` takes them from the outbox to `exports.py`, `notifying.py` and `writing_back.py`.
5. Showing them.
    `api.py` and `pages.py` read the stored verdicts, and `telemetry.py` has the metrics.

A process keeps nothing that a verdict depends on, so any number of them can share a ledger. A trace belongs to the
process that has locked its row, until that transaction ends.

The event loop only moves bytes. One worker thread takes turns at intake and judging: under Python's global lock more
threads would be slower, and SQLite has one writer anyway. Another thread reads verdicts, and each destination has one.
"""
