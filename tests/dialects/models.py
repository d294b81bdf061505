"""What the tests read from a model's span."""

from otel_fanout._dialects.conversation import read_model_call


def requests_of(span):
    """The id and the tool of each request that the application must answer, or None if the output was not read."""
    requests = read_model_call(span).requests
    return requests and tuple((it.call_id, it.tool) for it in requests if it.kind == "tool")
