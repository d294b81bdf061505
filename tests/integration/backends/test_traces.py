"""Two demos go into each trace backend, and the queries of docs/backends.md find their runs."""

import json
from urllib.parse import parse_qsl

import pytest

from tests.integration.backends import servers
from tests.integration.backends.servers import PHOENIX, demo, documented_query, eventually, get, jaeger_traces

STORIES = {
    "complete": ["healthy", "blocking-tools", "cooperative-tools"],
    "false_complete": ["skipped-review"],
    "incomplete": ["failed-review"],
    "unverified": ["bad-evidence"],
    "uncertain": ["two-answers"],
    "waiting": ["awaiting-approval"],
    "ready_to_finalize": ["before-publishing"],
}
SPANS = 36
"""Of one demo."""
WHY = "false_complete: required branch 'review' never started"


def run_ids(state, suffixes):
    return sorted(story + suffix for story in STORIES[state] for suffix in suffixes)


def own_lines(said):
    """The demo passes on what the exporters log, whose words differ by version."""
    return [line for line in said.splitlines() if not line.startswith("The exporter says: ")]


def tags(span):
    return {tag["key"]: tag["value"] for tag in span["tags"]}


class TestJaeger:
    @pytest.fixture(scope="class")
    @classmethod
    def suffixes(cls, tmp_path_factory):
        with servers.jaeger(tmp_path_factory.mktemp("jaeger")):
            suffixes = [servers.demo_into_jaeger() for _ in range(2)]
            eventually(lambda: sum(len(trace["spans"]) for trace in jaeger_traces({})), lambda n: n == 2 * SPANS)
            yield suffixes

    def found(self, query):
        traces = jaeger_traces(dict(parse_qsl(query)))
        return sorted(
            tags(span)["fanout.run.id"] for each in traces for span in each["spans"] if not span["references"]
        )

    @pytest.mark.parametrize("state", STORIES)
    def test_a_state_finds_exactly_its_runs(self, suffixes, state):
        assert self.found(documented_query("Jaeger", "Tags", state)) == run_ids(state, suffixes)

    def test_the_status_finds_every_run_that_went_wrong(self, suffixes):
        wrong = ("blocking-tools", "skipped-review", "failed-review", "bad-evidence", "two-answers")
        assert self.found(documented_query("Jaeger", "Tags")) == sorted(it + end for it in wrong for end in suffixes)

    def test_the_overlap_status_finds_the_serial_runs(self, suffixes):
        assert self.found("fanout.overlap.status=fail") == sorted(f"blocking-tools{suffix}" for suffix in suffixes)

    def test_a_false_complete_trace_has_the_event_and_the_placeholder(self, suffixes):
        (trace,) = jaeger_traces({"fanout.run.id": f"skipped-review{suffixes[0]}"})
        spans = {span["operationName"]: span for span in trace["spans"]}
        parent, placeholder = spans["release (skipped-review)"], spans["missing: review"]
        # Zipkin has no fields in an event, so the exporter writes it as JSON.
        (log,) = parent["logs"]
        assert json.loads(log["fields"][0]["value"])["fanout.completion"]["fanout.branches.missing"] == ["review"]
        assert "error" not in tags(parent)
        assert [reference["spanID"] for reference in placeholder["references"]] == [parent["spanID"]]
        assert (placeholder["duration"], tags(placeholder)["error"]) == (0, True)
        assert not placeholder["warnings"]
        assert tags(placeholder)["error.message"].startswith(WHY)


def phoenix_spans(**query):
    return get(f"{PHOENIX}/v1/projects/default/spans", limit=1000, **query)["data"]


class TestPhoenix:
    @pytest.fixture(scope="class")
    @classmethod
    def demos(cls, tmp_path_factory):
        """What each said, by its suffix. Phoenix takes traces only."""
        with servers.phoenix(tmp_path_factory.mktemp("phoenix")):
            over_http = demo(OTEL_EXPORTER_OTLP_ENDPOINT=PHOENIX)
            over_grpc = demo(OTEL_EXPORTER_OTLP_ENDPOINT=servers.PHOENIX_GRPC, OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
            eventually(lambda: len(phoenix_spans()), lambda count: count == 2 * SPANS)
            yield dict([over_http, over_grpc])

    def test_the_demo_says_in_one_line_that_only_traces_are_taken(self, demos):
        for said in demos.values():
            sent, refused, _ = own_lines(said)
            assert sent.startswith("Sent traces to")
            assert refused.endswith("set OTEL_METRICS_EXPORTER=none OTEL_LOGS_EXPORTER=none")

    @pytest.mark.parametrize("state", STORIES)
    def test_a_state_finds_exactly_its_runs(self, demos, state):
        path, _, query = documented_query("Phoenix", "REST", state).partition("?")
        spans = get(PHOENIX + path, **dict(parse_qsl(query)))["data"]
        assert sorted(span["attributes"]["fanout.run.id"] for span in spans) == run_ids(state, demos)

    def test_the_filter_of_its_pages_finds_exactly_the_false_complete_runs(self, demos):
        condition = json.dumps(documented_query("Phoenix", "Span filter", "false_complete"))
        spans = f"spans(first: 100, filterCondition: {condition}) {{ edges {{ node {{ attributes }} }} }}"
        answer = get(f"{PHOENIX}/graphql", {"query": f"{{ projects {{ edges {{ node {{ {spans} }} }} }} }}"})
        (project,) = answer["data"]["projects"]["edges"]
        found = [json.loads(edge["node"]["attributes"]) for edge in project["node"]["spans"]["edges"]]
        assert sorted(each["fanout"]["run"]["id"] for each in found) == run_ids("false_complete", demos)

    def test_a_false_complete_trace_has_the_event_and_the_placeholder(self, demos):
        spans = phoenix_spans()
        for run_id in run_ids("false_complete", demos):
            (parent,) = (span for span in spans if span["attributes"].get("fanout.run.id") == run_id)
            (event,) = parent["events"]
            assert (event["name"], event["attributes"]["fanout.branches.missing"]) == ("fanout.completion", ["review"])
            assert parent["status_code"] == "UNSET"
            children = {span["name"]: span for span in spans if span["parent_id"] == parent["context"]["span_id"]}
            placeholder = children["missing: review"]
            assert (placeholder["status_code"], placeholder["start_time"]) == ("ERROR", placeholder["end_time"])
            assert placeholder["status_message"].startswith(WHY)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_demo_says_in_one_line_that_a_backend_is_down(protocol):
    with servers.closed_port() as endpoint:
        done = servers.run_demo(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_PROTOCOL=protocol)
    (line,) = own_lines(done.stderr)
    assert line.startswith(f"Could not send traces, metrics and logs to {endpoint}: not accepted")
    assert "The exporter says: " in done.stderr
    assert done.returncode == 2
