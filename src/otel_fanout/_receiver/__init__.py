"""`otel-fanout serve`: it commits the spans that it is sent, without their content, and judges them from the ledger.

    http_server, grpc_server -> decoding -> intake (redaction) -> trace_store
    trace_store -> scheduler (judging, review) -> verdicts and outbox
    polling (a backend) -> intake
    outbox -> delivery (exports, notifying, writing_back)          verdicts -> api, pages

A process keeps nothing that a verdict depends on, so any number of them can share a ledger. A trace belongs to the
process that has locked its row, until that transaction ends.

The event loop only moves bytes. One worker thread takes turns at intake and judging: under Python's global lock more
threads would be slower, and SQLite has one writer anyway. Another thread reads verdicts, and each destination has one.
"""
