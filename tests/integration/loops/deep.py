"""A real deep agent that writes a list of things to do, and hands each to a sub-agent."""

from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

from deepagents import create_deep_agent
from langchain.agents.middleware import AgentMiddleware, TodoListMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from opentelemetry import trace

from .model import Call

PROMPT = "Which kettle should I buy?"
PRICES, REVIEWS = "Compare prices", "Read reviews"
PLAN = {
    "name": "shopper",
    "deadline": "10m",
    "parent": {"span": "POST /ask"},
    "proof": "status",
    "required": [
        {"id": "write_todos", "authority": "each"},
        {
            "id": "task",
            "key": "args.description",
            "items": {"from": "write_todos", "value": "args.todos.map(t, t.content)"},
            "expect": "size(result) > 0",
        },
    ],
}


@tool
def search(query: str) -> str:
    """Search the web."""
    if query == "unanswerable":
        raise TimeoutError("the index did not answer")
    return "Three hits."


class Faults(AgentMiddleware):
    """Tells the model of a tool's error, and makes one mistake with the task of reading reviews."""

    fault = None

    def wrap_model_call(self, request, handler):
        return self._drop(handler(self._lose(request)))

    async def awrap_model_call(self, request, handler):
        return self._drop(await handler(self._lose(request)))

    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except TimeoutError as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except TimeoutError as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")

    def _drop(self, response):
        if self.fault != "dropped":
            return response
        response.result = [_without_reviews(message) for message in response.result]
        return response

    def _lose(self, request):
        if self.fault != "result_lost":
            return request
        kept = [message for message in request.messages if message.text != "They are good."]
        return request.override(messages=[_without_reviews(message) for message in kept])


def _without_reviews(message):
    if not getattr(message, "tool_calls", None):
        return message
    calls = [call for call in message.tool_calls if call["args"].get("description") != REVIEWS]
    return message.model_copy(update={"tool_calls": calls, "content": ""})


@cache
def _agent(url):
    faults = Faults()
    researcher = {"name": "researcher", "description": "Searches.", "system_prompt": "Search.", "tools": [search]}
    agent = create_deep_agent(
        ChatAnthropic(model="claude", base_url=url, api_key="unused", max_retries=0),
        name="shopper",
        middleware=[TodoListMiddleware(), faults],
        subagents=[researcher | {"middleware": [Faults()]}],
    )
    return agent, faults


class Deep(NamedTuple):
    """One run. `fault` is what goes wrong with the task of reading reviews:

    - `dropped`: the model asks for it, and it is never run.
    - `failed`: its search raises.
    - `result_lost`: it runs, but its result never reaches the model.
    - `skipped`: the model plans it, and never asks for it.
    - `empty`: its sub-agent answers with nothing.
    """

    fault: str = "healthy"
    is_async: bool = False
    planned: bool = False

    @property
    def manifest(self):
        return PLAN if self.planned else None

    def __str__(self):
        return "-".join([self.fault, "async" if self.is_async else "sync", "planned" if self.planned else "auto"])

    def _script(self):
        def todos(status):
            return [Call("write_todos", {"todos": [{"content": it, "status": status} for it in (PRICES, REVIEWS)]})]

        delegated = [PRICES] if self.fault == "skipped" else [PRICES, REVIEWS]
        tasks = [Call("task", {"description": it, "subagent_type": "researcher"}) for it in delegated]
        query = "unanswerable" if self.fault == "failed" else "reviews"
        return {
            PROMPT: [todos("pending"), tasks, todos("completed"), "Buy the blue one."],
            PRICES: [[Call("search", {"query": "prices"})], "The blue one is the cheapest."],
            REVIEWS: [[Call("search", {"query": query})], "" if self.fault == "empty" else "They are good."],
        }

    async def run(self, model, tracer):
        model.script = self._script()
        agent, faults = _agent(model.url)
        faults.fault = self.fault
        question = {"messages": [{"role": "user", "content": PROMPT}]}
        request = tracer.start_as_current_span("POST /ask", kind=trace.SpanKind.SERVER)
        with request if self.planned else nullcontext():
            if self.is_async:
                await agent.ainvoke(question)
            else:
                agent.invoke(question)
