"""A hand-written agent loop, with the mistakes that such loops make."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

from opentelemetry import trace

from .conversations import APIS, Reply
from .model import Call

PROMPT = "How do retries work?"


class Loop(NamedTuple):
    """One run. `faults` is what goes wrong with the first call of the tool `code`, as words joined by `+`:

    - `dropped`: it is never run.
    - `failed`: it raises, and the model is told so.
    - `swallowed`: it raises, and the model gets an ordinary reply.
    - `retried`: the model asks for it once more.
    - `result_lost`: it runs, but its result never reaches the model.
    - `context_lost`: it runs on a thread without the trace context.
    """

    api: str
    style: str = "plain"
    is_async: bool = False
    tool_spans: bool = False
    faults: str = "healthy"

    manifest = None

    def __str__(self):
        words = self.api, self.style, "async" if self.is_async else "sync", "spans" if self.tool_spans else "bare"
        return "-".join([*words, self.faults])

    async def run(self, model, tracer):
        faults = set(self.faults.split("+"))
        first = [Call(name, {"query": f"retries in the {name}"}) for name in ("docs", "code", "tests")]
        retry = [[first[1]]] if "retried" in faults else []
        model.script = {PROMPT: [first, *retry, [Call("review", {"query": "all"})], "They back off."]}
        conversation = APIS[self.api](model.url, self.style, self.is_async, PROMPT)
        with tracer.start_as_current_span("POST /ask", kind=trace.SpanKind.SERVER):
            while calls := await conversation.ask():
                replies = [self._dispatch(tracer, call, faults if call.name == "code" else ()) for call in calls]
                conversation.tell([reply for reply in replies if reply])
                faults = ()

    def _dispatch(self, tracer, call, faults):
        if "dropped" in faults:
            return None
        try:
            if "context_lost" in faults:
                with ThreadPoolExecutor() as pool:
                    text = pool.submit(self._tool, tracer, call, faults).result()
            else:
                text = self._tool(tracer, call, faults)
        except TimeoutError as error:
            return Reply(call, "Nothing was found.") if "swallowed" in faults else Reply(call, f"Error: {error}", True)
        return None if "result_lost" in faults else Reply(call, text)

    def _tool(self, tracer, call, faults):
        labels = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
        }
        span = tracer.start_as_current_span(f"execute_tool {call.name}", attributes=labels)
        with span if self.tool_spans else nullcontext():
            if "failed" in faults or "swallowed" in faults:
                raise TimeoutError("the index did not answer")
            return f"Three hits in the {call.name}."
