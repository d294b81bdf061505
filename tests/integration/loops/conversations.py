"""A conversation with a model on each real client, as an application would hold it.

`style` is `plain`, `stream` for `create(stream=True)`, or `helper` for the client's own `stream()`.
"""

import json
from functools import cache
from typing import NamedTuple

import anthropic
import openai

from .model import Call

TOOLS = ("docs", "code", "tests", "review")
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}


class Reply(NamedTuple):
    call: Call
    text: str
    is_error: bool = False


@cache
def _client(kind, url):
    return kind(base_url=url, api_key="unused", max_retries=0)


class Conversation:
    """`ask` calls the model and returns the calls that it asks for. `tell` adds their replies to the history."""

    def __init__(self, api, style, is_async):
        self._api, self._style, self._is_async = api, style, is_async

    async def _create(self, request):
        answer = self._api.create(**request)
        return await answer if self._is_async else answer

    async def _events(self, request):
        stream = await self._create(request | {"stream": True})
        return [event async for event in stream] if self._is_async else list(stream)

    async def _through_helper(self, request, get_final):
        if self._is_async:
            async with self._api.stream(**request) as stream:
                return await getattr(stream, get_final)()
        with self._api.stream(**request) as stream:
            return getattr(stream, get_final)()


class Chat(Conversation):
    def __init__(self, url, style, is_async, prompt):
        super().__init__(
            _client(openai.AsyncOpenAI if is_async else openai.OpenAI, url).chat.completions, style, is_async
        )
        self._messages = [{"role": "user", "content": prompt}]

    async def ask(self):
        tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]
        request = {"model": "gpt-4o", "messages": self._messages, "tools": tools}
        if self._style == "stream":
            return self._assemble(await self._events(request))
        if self._style == "helper":
            completion = await self._through_helper(request, "get_final_completion")
        else:
            completion = await self._create(request)
        asked = completion.choices[0].message.tool_calls or []
        return [Call(each.function.name, json.loads(each.function.arguments), each.id) for each in asked]

    @staticmethod
    def _assemble(chunks):
        pieces = {}
        for chunk in chunks:
            for piece in chunk.choices[0].delta.tool_calls or []:
                pieces.setdefault(piece.index, []).append(piece)
        return [
            Call(first.function.name, json.loads("".join(piece.function.arguments for piece in rest)), first.id)
            for first, *rest in pieces.values()
        ]

    def tell(self, replies):
        """Every API refuses a call without an answer, so the history holds only the calls that have one."""
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call, _, _ in replies
        ]
        self._messages.append({"role": "assistant", "tool_calls": calls})
        self._messages += [{"role": "tool", "tool_call_id": call.id, "content": text} for call, text, _ in replies]


class Responses(Conversation):
    def __init__(self, url, style, is_async, prompt):
        super().__init__(_client(openai.AsyncOpenAI if is_async else openai.OpenAI, url).responses, style, is_async)
        self._history = {"input": [{"role": "user", "content": prompt}]}

    async def ask(self):
        tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in TOOLS]
        request = {"model": "gpt-4o", "tools": tools, **self._history}
        if self._style == "stream":
            self._response = (await self._events(request))[-1].response
        elif self._style == "helper":
            self._response = await self._through_helper(request, "get_final_response")
        else:
            self._response = await self._create(request)
        asked = [item for item in self._response.output if item.type == "function_call"]
        return [Call(item.name, json.loads(item.arguments), item.call_id) for item in asked]

    def tell(self, replies):
        self._history["input"] += [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": json.dumps(call.arguments)}
            for call, _, _ in replies
        ]
        self._history["input"] += self._outputs(replies)

    @staticmethod
    def _outputs(replies):
        return [{"type": "function_call_output", "call_id": call.id, "output": text} for call, text, _ in replies]


class StoredResponses(Responses):
    """The provider keeps the history, so each input holds only the new replies."""

    def tell(self, replies):
        self._history = {"previous_response_id": self._response.id, "input": self._outputs(replies)}


class Anthropic(Conversation):
    def __init__(self, url, style, is_async, prompt):
        super().__init__(
            _client(anthropic.AsyncAnthropic if is_async else anthropic.Anthropic, url).messages, style, is_async
        )
        self._messages = [{"role": "user", "content": prompt}]

    async def ask(self):
        tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
        request = {"model": "claude", "max_tokens": 100, "messages": self._messages, "tools": tools}
        if self._style == "stream":
            return self._assemble(await self._events(request))
        if self._style == "helper":
            message = await self._through_helper(request, "get_final_message")
        else:
            message = await self._create(request)
        return [Call(block.name, block.input, block.id) for block in message.content if block.type == "tool_use"]

    @staticmethod
    def _assemble(events):
        blocks, arguments = {}, {}
        for event in events:
            if event.type == "content_block_start" and event.content_block.type == "tool_use":
                blocks[event.index], arguments[event.index] = event.content_block, ""
            elif event.type == "content_block_delta" and event.index in blocks:
                arguments[event.index] += event.delta.partial_json
        return [Call(block.name, json.loads(arguments[index]), block.id) for index, block in blocks.items()]

    def tell(self, replies):
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call, _, _ in replies
        ]
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": is_error}
            for call, text, is_error in replies
        ]
        self._messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]


APIS = {"chat": Chat, "responses": Responses, "stored_responses": StoredResponses, "anthropic": Anthropic}
