"""Servers on loopback that answer as Langfuse, Tempo and Jaeger 2 do, going by their API definitions and source.

Langfuse: fern/apis/server/definition/{observations,trace,scores}.yml at 4.16.
Tempo: docs/sources/tempo/api_docs/_index.md, pkg/tempopb/tempo.proto and pkg/api at ad33aa8faf.
Jaeger: cmd/jaeger/internal/extension/jaegerquery/internal/apiv3 after 2.20.
"""

import json
import random
import re
import threading
import time
from base64 import b64decode, b64encode
from collections import namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_fanout._model.text import SECOND, parse_time
from tests.replay.exports import langfuse_observations
from tests.support import document, with_base64_ids

SERVICE = "shop"
Request = namedtuple("Request", "method path query headers body")
Reply = namedtuple("Reply", "status body headers", defaults=[{}, {}])


def as_document(spans):
    return document(*spans, resource={"service.name": SERVICE})


class StandIn:
    """`interfere` sees each request first. It can answer with a `Reply`, or write to the connection and return True."""

    def __init__(self):
        self.traces, self.requests = {}, []
        self.interfere = lambda request, handler: None
        self.most_at_once = self._under_way = 0
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def add(self, *spans):
        """Takes OTLP/JSON spans."""
        with self._lock:
            for span in spans:
                self.traces.setdefault(span["traceId"], []).append(span)

    def respond(self, request, handler):
        with self._lock:
            self.requests.append(request)
            self._under_way += 1
            self.most_at_once = max(self.most_at_once, self._under_way)
        try:
            if reply := self.interfere(request, handler):
                return reply
            if request.path == "/v1/traces":
                return self._take_otlp(request.body)
            with self._lock:
                return self.answer(request) or Reply(404, b"404 page not found")
        finally:
            with self._lock:
                self._under_way -= 1

    def answer(self, request):
        return Reply(200)

    def _take_otlp(self, body):
        sent = json_format.MessageToDict(ExportTraceServiceRequest.FromString(body))
        for span in (span for part in sent["resourceSpans"] for scope in part["scopeSpans"] for span in scope["spans"]):
            self.add(span | {key: b64decode(span[key]).hex() for key in ("traceId", "spanId", "parentSpanId")})
        return Reply(200, b"")


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        reply = self.server.stand_in.respond(request, self)
        if reply is True:
            self.close_connection = True
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


def _start(span):
    return int(span["startTimeUnixNano"])


class Langfuse(StandIn):
    KEYS = (("LANGFUSE_PUBLIC_KEY", "pk-lf-public"), ("LANGFUSE_SECRET_KEY", "sk-lf-secret"))

    def __init__(self):
        super().__init__()
        self.address, self.scores, self.largest_page = f"langfuse+{self.url}", {}, 1000

    def answer(self, request):
        if request.headers["Authorization"] != f"Basic {b64encode(b'pk-lf-public:sk-lf-secret').decode()}":
            return Reply(401, {"message": f"Invalid credentials: {request.headers['Authorization']}"})
        if (request.method, request.path) == ("POST", "/api/public/scores"):
            score = json.loads(request.body)
            if isinstance(score["value"], str) != (score["dataType"] == "CATEGORICAL"):
                return Reply(400)
            self.scores[score["id"]] = score
            return Reply(200, {"id": score["id"]})
        return self.read(request.path, request.query)

    def observations(self, trace_ids):
        traces = (as_document(self.traces[id]) for id in trace_ids if id in self.traces)
        return [each | {"environment": "production"} for trace in traces for each in langfuse_observations(trace)]

    def read(self, path, query):
        if path != "/api/public/v2/observations":
            return None
        if int(query["limit"]) > 1000:
            return Reply(400)
        if "filter" in query:
            (condition,) = json.loads(query["filter"])
            if [condition[key] for key in ("type", "column", "operator")] != ["stringOptions", "traceId", "any of"]:
                return Reply(400)
            found = self.observations(condition["value"])
        else:
            since, until = parse_time(query["fromStartTime"]), parse_time(query["toStartTime"])
            found = [it for it in self.observations(self.traces) if since <= parse_time(it["startTime"]) < until]
        by_key = {json.dumps([it["startTime"], it["traceId"], it["id"]]): it for it in found}
        before = b64decode(query["cursor"]).decode() if "cursor" in query else "~"
        keys, limit = sorted(filter(before.__gt__, by_key), reverse=True), min(int(query["limit"]), self.largest_page)
        meta = {"cursor": b64encode(keys[limit - 1].encode()).decode()} if len(keys) > limit else {}
        fields = query.get("fields", "core,basic").split(",")
        return Reply(200, {"data": [self._with_fields(by_key[key], fields) for key in keys[:limit]], "meta": meta})

    def _with_fields(self, observation, fields):
        output, groups = observation.pop("output"), observation.pop("metadata")
        if "basic" not in fields:
            observation = {key: it for key, it in observation.items() if key not in ("name", "level", "environment")}
        if "io" in fields:
            observation["output"] = output if output is None or isinstance(output, str) else json.dumps(output)
        if "metadata" in fields:
            flat = {f"{name}.{key}": value for name, group in groups.items() for key, value in group.items()}
            observation["metadata"] = flat if "io" in fields else {key: str(it)[:200] for key, it in flat.items()}
        return observation


class Langfuse3(Langfuse):
    def read(self, path, query):
        if path == "/api/public/traces":
            since, until = parse_time(query["fromTimestamp"]), parse_time(query["toTimestamp"])
            starts = sorted((min(map(_start, spans)), id) for id, spans in self.traces.items())
            found = [{"id": id, "environment": "production"} for start, id in starts if since <= start < until]
            page, limit = int(query["page"]), min(int(query["limit"]), self.largest_page, 100)
            meta = {"page": page, "limit": limit, "totalItems": len(found), "totalPages": -(-len(found) // limit)}
            return Reply(200, {"data": found[(page - 1) * limit : page * limit], "meta": meta})
        if (id := path.removeprefix("/api/public/traces/")) in self.traces:
            return Reply(200, {"id": id, "timestamp": "", "observations": self.observations([id])})
        return None


class Tempo(StandIn):
    def __init__(self):
        super().__init__()
        self.address, self.partial, self.cutoff = f"tempo+{self.url}/{SERVICE}", set(), 0
        self._chance = random.Random(0)

    def answer(self, request):
        if request.path == "/api/search":
            return self._search(request.query)
        if (id := request.path.removeprefix("/api/v2/traces/")) not in self.traces:
            return None
        trace = {"trace": with_base64_ids(as_document(self.traces[id])), "metrics": {}}
        if id in self.partial:
            trace |= {"status": "PARTIAL", "message": "Trace exceeds maximum size of 5000000 bytes"}
        return Reply(200, trace)

    def _search(self, query):
        start, end = int(query["start"]), min(int(query["end"]), int(time.time()) + 1 - self.cutoff)
        if not 0 < end - start <= 168 * 3600 or int(query["limit"]) > 262_144:
            return Reply(400, f"invalid range: start={start} end={end}".encode())
        service = re.fullmatch(r'\{ resource\.service\.name = "(.*)" \}|\{\}', query["q"])[1]
        found = [
            {"traceID": id.lstrip("0")}
            for id, spans in self.traces.items()
            if service in (SERVICE, None)
            and min(map(_start, spans)) <= end * SECOND
            and max(int(span["endTimeUnixNano"]) for span in spans) >= start * SECOND
        ]
        # It gives the first that it comes across, and identical searches differ.
        self._chance.shuffle(found)
        traces = {"traces": found[: int(query["limit"])]} if found else {}
        return Reply(200, traces | {"metrics": {"completedJobs": 3, "totalJobs": 3}})


class Jaeger(StandIn):
    def __init__(self):
        super().__init__()
        self.address = f"jaeger+{self.url}/{SERVICE}"

    def answer(self, request):
        query = request.query
        if request.path == "/api/v3/traces":
            since, until = parse_time(query["query.start_time_min"]), parse_time(query["query.start_time_max"])
            if since >= until:
                return Reply(400)
            found = [spans for spans in self.traces.values() if any(since <= _start(it) <= until for it in spans)]
            found = found[-int(query["query.num_traces"]) :] if query["query.service_name"] == SERVICE else []
        elif request.path.startswith("/api/v3/traces/"):
            found = list(filter(None, [self.traces.get(request.path.rpartition("/")[2])]))
        else:
            return None
        if not found:
            return Reply(404, {"error": {"httpCode": 404, "message": "No traces found"}})
        return Reply(200, {"result": as_document([span for spans in found for span in spans])})
