"""A scripted model on loopback. It speaks OpenAI's chat and Responses APIs and Anthropic's, plain and streamed."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Call(NamedTuple):
    name: str
    arguments: dict
    id: str = ""


class Model:
    """`script` maps the first prompt of a conversation to its turns. A turn is a text or a list of calls."""

    def __init__(self):
        self.script, self._prompts, self._numbers = {}, {}, itertools.count(1)
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.model = self
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def answer(self, path, request):
        """Return the next turn both as one body and as the events of a stream."""
        prompt = self._prompts.get(request.get("previous_response_id")) or _first_prompt(request)
        turn, answer_id = self.script[prompt].pop(0), f"answer_{next(self._numbers)}"
        self._prompts[answer_id] = prompt
        text, calls = (turn, []) if isinstance(turn, str) else (None, turn)
        calls = [call._replace(id=f"call_{next(self._numbers)}") for call in calls]
        write = {"completions": _chat, "responses": _responses, "messages": _anthropic}[path.rpartition("/")[2]]
        return write({"id": answer_id, "model": request["model"]}, text, calls)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        whole, events = self.server.model.answer(self.path.partition("?")[0], request)
        body = "".join(map(_server_sent, events)) if request.get("stream") else json.dumps(whole)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


def _server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _first_prompt(request):
    messages = request.get("messages") or request["input"]
    content = next(message["content"] for message in messages if message.get("role") == "user")
    return content if isinstance(content, str) else content[0]["text"]


def _halves(arguments):
    """A stream splits a call's arguments at any place."""
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(head, text, calls):
    def tool_call(call, arguments):
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

    def body(kind, **choice):
        return head | {"object": kind, "created": 1, "choices": [{"index": 0, "finish_reason": None} | choice]}

    message = {"role": "assistant", "content": text}
    deltas = [dict(message)]
    for index, call in enumerate(calls):
        message.setdefault("tool_calls", []).append(tool_call(call, json.dumps(call.arguments)))
        pieces = [tool_call(call, ""), *({"function": {"arguments": half}} for half in _halves(call.arguments))]
        deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
    reason = "tool_calls" if calls else "stop"
    chunks = [body("chat.completion.chunk", delta=delta) for delta in deltas]
    chunks.append(body("chat.completion.chunk", delta={}, finish_reason=reason))
    return body("chat.completion", message=message, finish_reason=reason), chunks


def _responses(head, text, calls):
    items = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": json.dumps(call.arguments)}
        for call in calls
    ] or [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text, "annotations": []}]}
    ]
    items = [item | {"id": f"{head['id']}_{index}", "status": "completed"} for index, item in enumerate(items)]
    whole = head | {"object": "response", "created_at": 1, "status": "completed", "output": items}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        for step in ("added", "done"):
            events.append({"type": f"response.output_item.{step}", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _anthropic(head, text, calls):
    blocks = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]
    blocks = blocks or [{"type": "text", "text": text}]
    ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 1, "output_tokens": 1}
    empty = head | {"type": "message", "role": "assistant", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": empty}]
    for index, block in enumerate(blocks):
        if calls:
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(block["input"])]
        else:
            start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": text}]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
    return empty | ending | {"content": blocks}, events
