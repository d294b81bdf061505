"""One conversation, written down as each model API and each instrumentation would.

A conversation is a list of steps. A step is a user's text, a list of `Call`s or a list of `Reply`s. Each function in
`SPELLINGS` takes the steps so far and the calls that the model now asks for, and returns its span's attributes.
"""

import json
from typing import NamedTuple


class Call(NamedTuple):
    id: str
    name: str
    arguments: dict


class Reply(NamedTuple):
    call: Call
    text: str


CHAT = {"gen_ai.operation.name": "chat"}
OPENINFERENCE = {"openinference.span.kind": "LLM"}


def written(steps, user, calls, replies):
    """The messages of all steps. Each of the three functions returns a list of messages."""
    writers = (user if isinstance(step, str) else calls if isinstance(step[0], Call) else replies for step in steps)
    return [message for write, step in zip(writers, steps, strict=True) for message in write(step)]


def user(text):
    return [{"role": "user", "content": text}]


def chat_calls(calls):
    listed = [
        {"id": it.id, "type": "function", "function": {"name": it.name, "arguments": json.dumps(it.arguments)}}
        for it in calls
    ]
    return [{"role": "assistant", "tool_calls": listed} if calls else {"role": "assistant", "content": "done"}]


def chat_replies(replies):
    return [{"role": "tool", "tool_call_id": it.call.id, "content": it.text} for it in replies]


def raw(request, response):
    return OPENINFERENCE | {"input.value": json.dumps(request), "output.value": json.dumps(response)}


def openai_chat(steps, calls):
    request = {"messages": written(steps, user, chat_calls, chat_replies)}
    return raw(request, {"choices": [{"message": chat_calls(calls)[0]}]})


def openai_responses(steps, calls):
    def items(calls):
        call = {"type": "function_call", "id": "fc"}
        return [call | {"call_id": it.id, "name": it.name, "arguments": json.dumps(it.arguments)} for it in calls]

    def outputs(replies):
        return [{"type": "function_call_output", "call_id": it.call.id, "output": it.text} for it in replies]

    answer = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}]
    return raw({"input": written(steps, user, items, outputs)}, {"output": items(calls) or answer})


def anthropic(steps, calls):
    def uses(calls):
        blocks = [{"type": "tool_use", "id": it.id, "name": it.name, "input": it.arguments} for it in calls]
        return [{"role": "assistant", "content": blocks or [{"type": "text", "text": "done"}]}]

    def results(replies):
        blocks = [{"type": "tool_result", "tool_use_id": it.call.id, "content": it.text} for it in replies]
        return [{"role": "user", "content": blocks}]

    return raw({"messages": written(steps, user, uses, results)}, uses(calls)[0])


def gemini(steps, calls):
    """It has no ids."""

    def asked(calls):
        parts = [{"function_call": {"name": it.name, "args": it.arguments}} for it in calls]
        return [{"role": "model", "parts": parts or [{"text": "done"}]}]

    def answered(replies):
        parts = [{"function_response": {"name": it.call.name, "response": {"output": it.text}}} for it in replies]
        return [{"role": "user", "parts": parts}]

    contents = written(steps, lambda text: [{"role": "user", "parts": [{"text": text}]}], asked, answered)
    return raw({"contents": contents}, {"candidates": [{"content": asked(calls)[0]}]})


def bedrock(steps, calls):
    def uses(calls):
        blocks = [{"toolUse": {"toolUseId": it.id, "name": it.name, "input": it.arguments}} for it in calls]
        return [{"role": "assistant", "content": blocks or [{"text": "done"}]}]

    def results(replies):
        blocks = [{"toolResult": {"toolUseId": it.call.id, "content": [{"text": it.text}]}} for it in replies]
        return [{"role": "user", "content": blocks}]

    return raw(written(steps, lambda text: user([{"text": text}]), uses, results), uses(calls)[0])


def structured(steps, calls, *, repeats_calls=True):
    """The GenAI conventions, as data and not as text."""

    def asked(calls):
        parts = [{"type": "tool_call", "id": it.id, "name": it.name, "arguments": it.arguments} for it in calls]
        return [{"role": "assistant", "parts": parts or [{"type": "text", "content": "done"}]}]

    def answered(replies):
        parts = [{"type": "tool_call_response", "id": it.call.id, "response": it.text} for it in replies]
        return [{"role": "tool", "parts": parts}]

    def said(text):
        return [{"role": "user", "parts": [{"type": "text", "content": text}]}]

    history = written(steps, said, asked if repeats_calls else lambda _: [], answered)
    return CHAT | {"gen_ai.input.messages": history, "gen_ai.output.messages": asked(calls)}


def conventions(steps, calls, **options):
    attributes = structured(steps, calls, **options)
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in attributes.items()}


def without_repeated_calls(steps, calls):
    return conventions(steps, calls, repeats_calls=False)


def ai_sdk(steps, calls):
    def parts(calls):
        return [{"type": "tool-call", "toolCallId": it.id, "toolName": it.name, "input": it.arguments} for it in calls]

    def results(replies):
        marks = [{"type": "tool-result", "toolCallId": it.call.id, "toolName": it.call.name} for it in replies]
        outputs = [{"output": {"type": "text", "value": it.text}} for it in replies]
        return [{"role": "tool", "content": [mark | output for mark, output in zip(marks, outputs, strict=True)]}]

    history = written(steps, user, lambda calls: [{"role": "assistant", "content": parts(calls)}], results)
    output = {"ai.response.toolCalls": json.dumps(parts(calls))} if calls else {"ai.response.text": "done"}
    return {"ai.operationId": "ai.generateText.doGenerate", "ai.prompt.messages": json.dumps(history), **output}


def langchain(steps, calls):
    def message(kind, **fields):
        return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", kind], "kwargs": fields}

    def asked(calls):
        listed = [{"id": it.id, "name": it.name, "args": it.arguments, "type": "tool_call"} for it in calls]
        return [message("AIMessage", content="" if calls else "done", tool_calls=listed)]

    def answered(replies):
        return [message("ToolMessage", content=it.text, tool_call_id=it.call.id) for it in replies]

    history = written(steps, lambda text: [message("HumanMessage", content=text)], asked, answered)
    generation = {"text": "" if calls else "done", "message": asked(calls)[0]}
    return raw({"messages": [history]}, {"generations": [[generation]]})


def flattened(prefix, node):
    if not isinstance(node, list | dict):
        return {prefix: node}
    items = enumerate(node) if isinstance(node, list) else node.items()
    return {name: value for key, inner in items for name, value in flattened(f"{prefix}.{key}", inner).items()}


def flat_openinference(steps, calls):
    def wrapped(messages):
        listed = ([{"tool_call": call} for call in it.get("tool_calls", ())] for it in messages)
        return [{"message": it | {"tool_calls": own}} for it, own in zip(messages, listed, strict=True)]

    history = flattened("llm.input_messages", wrapped(written(steps, user, chat_calls, chat_replies)))
    return OPENINFERENCE | history | flattened("llm.output_messages", wrapped(chat_calls(calls)))


def flat_traceloop(steps, calls):
    history = flattened("gen_ai.prompt", written(steps, user, chat_calls, chat_replies))
    return {"llm.request.type": "chat"} | history | flattened("gen_ai.completion", chat_calls(calls))


SPELLINGS = [
    openai_chat,
    openai_responses,
    anthropic,
    gemini,
    bedrock,
    conventions,
    without_repeated_calls,
    ai_sdk,
    langchain,
    flat_openinference,
    flat_traceloop,
]
