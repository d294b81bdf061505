"""Trace backends as sources of spans, and as the place where verdicts are written back.

    address.py ─► opening.py ─► one of phoenix, langfuse, mlflow, jaeger and tempo ─► client.py ─► HTTP
                                    ▲                      ▲
                 window.py ─► fetching.py            write_back.py

Reading takes two steps, because a window of time would cut runs in half: a backend first searches the window for
traces, and then fetches each of them whole. The readers of trace files turn its answers into spans.
"""
