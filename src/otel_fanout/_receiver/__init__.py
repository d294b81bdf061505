"""`otel-fanout serve`: spans come in over OTLP, wait until their trace is quiet, and are judged as a file's would be.

http_server, grpc_server -> intake -> keeper (holding, losses) -> judging -> announcer -> listing, outlet

All of it runs on one event loop. Only the exporters have threads.
"""
