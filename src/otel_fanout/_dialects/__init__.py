"""Reads spans, however their instrumentation spells things. A *dialect* is one instrumentation's way of writing spans.

The spellings are data, in `table.py` (roles and quirks), `shapes.py` (a tool's content), `message_shapes.py` (a model's
messages) and `chains.py`. The other files apply them.

What a span is:
    `reading.py` makes its record. `identity.py` finds its dialect and role, and `span_endings.py` how it ended, with
    `endings.py` for exceptions and `errors.py` for error texts.
What a call took and gave:
    `payloads.py` decodes recorded content, and `envelopes.py` unwraps it. `content.py` replaces content by digests.
What a model asked for and was given:
    `conversation.py` reads a model's span with `inputs.py` and `outputs.py`. `messages.py` parses the messages.
What lies outside a span's attributes:
    `events.py`, `logs.py` and `resources.py` read its events, its log records and its resource.
"""
