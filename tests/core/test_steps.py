import pytest
from msgspec.structs import replace

from otel_fanout._core.catalog import Catalog
from otel_fanout._core.history import History, Report, changes_between
from otel_fanout._core.judge import Situation, judge
from otel_fanout._core.receipts import attempts_of
from otel_fanout._core.steps import UNREADABLE, Step, ended_by_events, read_step
from otel_fanout._core.tally import Tally
from tests.support import manifest, tool_attributes

HEX = "ab" * 32
TOOL = tool_attributes("t")
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "g"}
DIGEST, OBSERVED, ENDED_BY = "fanout.evidence.digest", "fanout.evidence.observed_at", "fanout.replay.ended_by"
OFFSET = {"fanout.replay.clock_offset": "3"}
INFERENCE, PYDANTIC = "openinference.instrumentation.langchain", "pydantic-ai"


@pytest.mark.parametrize(
    ("span", "attributes", "expected"),
    [
        ({"name": "execute_tool x"}, {"gen_ai.operation.name": "execute_tool"}, {"tool": "x"}),
        ({"name": "invoke_agent x"}, {"gen_ai.operation.name": "invoke_agent"}, {"agent": "x"}),
        ({"name": "execute_tool x"}, {}, {"tool": None}),
        ({"name": "execute_tool x", "end": None}, {}, {"tool": "x"}),
        ({"name": "execute_tool x", "end": None}, {"gen_ai.operation.name": "chat"}, {"tool": None}),
        ({"name": "execute_tool x", "end": None}, {"openinference.span.kind": "TOOL", "tool.name": "y"}, {"tool": "y"}),
        ({"end": None, "scope": INFERENCE}, {}, {"tool": "s", "agent": "s"}),
        ({"end": None, "scope": INFERENCE}, {"openinference.span.kind": "AGENT"}, {"tool": None, "agent": "s"}),
        ({}, {"openinference.span.kind": "CHAIN"}, {"tool": None, "agent": None}),
        ({}, TOOL | {"openinference.span.kind": "AGENT"}, {"tool": "t", "agent": None}),
        ({}, AGENT | {"openinference.span.kind": "TOOL"}, {"tool": None, "agent": "g"}),
        ({"scope": INFERENCE}, {"metadata": '{"lc_agent_name": "s"}'}, {"agent": "s"}),
        ({"scope": INFERENCE}, {"metadata": '{"lc_agent_name": "other"}'}, {"agent": None}),
        ({"scope": INFERENCE}, TOOL | {"metadata": '{"lc_agent_name": "s"}'}, {"agent": None}),
        ({"scope": "gcp.vertex.agent"}, tool_attributes("(merged tools)"), {"tool": None}),
        ({}, {DIGEST: f"sha512:{HEX}{HEX}".upper()}, {"digest": f"sha512:{HEX}{HEX}"}),
        ({}, {DIGEST: f"sha512:{HEX}"}, {"digest": None}),
        ({}, {DIGEST: f"sha256:{HEX}\n"}, {"digest": None}),
        ({}, {DIGEST: f"sha256:{HEX[1:]}\ud800"}, {"digest": None}),
        ({}, {DIGEST: 5}, {"digest": None}),
        ({}, {"fanout.replay.thread": "12"}, {"thread": 12}),
        ({}, {OBSERVED: "15"}, {"observed": 15}),
        ({}, {OBSERVED: 2**63}, {"observed": UNREADABLE}),
        ({}, {OBSERVED: "1970-01-01T01:00:01.5+01:00"}, {"observed": 1_500_000_000}),
        ({}, {OBSERVED: "9999-01-01T00:00:00Z"}, {"observed": 2**63 - 1}),
        ({}, {OBSERVED: "0001-01-01T00:00:00Z"}, {"observed": UNREADABLE + 1}),
        ({}, OFFSET | {OBSERVED: 15}, {"start": 7, "end": 17, "observed": 12, "offset": 3}),
        ({"end": None}, OFFSET | {OBSERVED: "?"}, {"end": None, "observed": UNREADABLE}),
        ({}, OFFSET, {"observed": None}),
        ({}, {"fanout.merged.digests": HEX}, {"merged": (f"sha256:{HEX}",)}),
        ({}, {"fanout.merged.digests": "12"}, {"merged": ("",)}),
        ({"failed": True}, {ENDED_BY: "pause"}, {"paused": True, "failed": False}),
        ({}, {"error.type": "asyncio.exceptions.CancelledError"}, {"failed": True, "cancelled": True}),
        ({}, {ENDED_BY: "bypass"}, {"failed": True}),
        ({}, {ENDED_BY: "bypass", DIGEST: HEX}, {"failed": False}),
        ({"failed": True}, {ENDED_BY: "bypass", DIGEST: HEX}, {"failed": True}),
        ({}, {ENDED_BY: "bypass", DIGEST: HEX, "error.type": "X"}, {"failed": True}),
        ({"scope": INFERENCE}, AGENT | {ENDED_BY: "handoff"}, {"failed": False}),
        ({"scope": INFERENCE}, TOOL | {ENDED_BY: "handoff"}, {"failed": True}),
        ({"scope": INFERENCE, "failed": True}, AGENT, {"failed": True}),
        (
            {"scope": PYDANTIC, "failed": True},
            TOOL | {"pydantic_ai.tool.deferral.name": "CallDeferred"},
            {"paused": True, "failed": False, "cancelled": False, "early": False},
        ),
        ({"scope": PYDANTIC}, AGENT, {"early": True}),
        ({"scope": "strands.telemetry.tracer"}, TOOL | {"gen_ai.tool.status": "error"}, {"failed": True}),
        ({"scope": "strands.telemetry.tracer"}, TOOL, {"failed": True, "cancelled": True}),
        ({"scope": "strands.telemetry.tracer", "end": None}, TOOL, {"failed": False}),
        ({"scope": "strands.telemetry.tracer"}, TOOL | {ENDED_BY: "pause"}, {"failed": False}),
    ],
)
def test_reading_a_span(span, attributes, expected):
    given = {"name": "s", "scope": "", "start": 10, "end": 20, "failed": False} | span
    step = read_step(1, None, **given, attributes=attributes, wanted=frozenset())
    assert {key: getattr(step, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("kind", "failed", "ending"),
    [
        ("x.GraphInterrupt", False, "pause"),
        ("ParentCommand", True, "handoff"),
        ("CancelledError", True, "cancellation"),
        ("KeyError", False, None),
    ],
)
def test_what_an_exception_event_tells(kind, failed, ending):
    assert ended_by_events([{"exception.type": kind}], failed) == ending


A = Step(1, None, "a", 10, 20, tool="a")
JOB = manifest("a", proof="status", max_clock_skew=1)


def reasons(*batches, given=JOB):
    """The reason after each batch of steps."""
    tally, found = Tally([given], 0, []), []
    for batch in batches:
        tally.log += batch
        found.append(judge(tally, Situation("", "success", 99), lazy=True).reason)
    return found


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"end": 9}, "clock_untrusted"),
        ({"end": 10, "observed": 0}, "covered"),
        ({"offset": 10**9}, "covered"),
        ({"offset": -(10**9) - 1}, "clock_untrusted"),
    ],
)
def test_clocks(changes, reason):
    assert reasons([replace(A, **changes)]) == [reason]
    assert reasons([replace(A, **changes), Step(2, None, "", 0, 50, tool="a"), Step(3, 2, "", 1, 2, tool="a")]) == [
        reason
    ]


def test_a_step_is_known_by_its_id_and_its_own_start():
    running, failed = replace(A, end=None), replace(A, failed=True)
    assert reasons([A], [running]) == ["covered"] * 2
    assert reasons([running], [replace(A, start=7, offset=3)], given=JOB.replace(authority="each")) == [
        "required_missing",
        "covered",
    ]
    assert reasons([A], [replace(failed, start=11)]) == ["covered", "conflicting_receipts"]
    assert (
        reasons(
            [A, replace(A, start=11)],
            [replace(A, start=11)],
            given=manifest({"id": "a", "authority": "each", "min_calls": 3}, proof="status"),
        )
        == ["required_missing"] * 2
    )


def test_a_problem_goes_away_with_its_cause():
    assert reasons(
        [replace(A, failed=True)], [replace(A, id=2, start=30, end=40)], given=JOB.replace(authority="last_attempt")
    ) == ["required_failed", "covered"]
    guess = Step(2, None, "a", 30, None, tool="a")
    assert reasons([A, guess], [replace(guess, end=40, tool=None)], given=JOB.replace(authority="each")) == [
        "required_missing",
        "covered",
    ]
    assert reasons([guess], [replace(guess, end=40, tool=None)], [A]) == ["required_missing"] * 2 + ["covered"]
    inner = Step(2, 1, "p", 11, None, inner=False)
    assert reasons([A], [inner], [replace(inner, end=30, inner=True)]) == ["covered", "check_failed", "covered"]
    unnamed, paused = Step(1, None, "a", 10, None), Step(2, 1, "x", 11, 12, tool="x", paused=True)
    answer = replace(paused, id=3, start=13, end=14, paused=False)
    assert reasons([unnamed, paused], [A], [answer]) == ["required_missing"] * 2 + ["covered"]
    unknown = Step(2, None, "x", 30, None, branch="x")
    assert reasons([A, unknown], [replace(unknown, end=40)]) == ["covered", "unknown_branch"]


@pytest.mark.parametrize("changes", [{"thread": 5}, {"cancelled": True}, {"offset": -7}])
def test_an_attempt_has_what_either_of_its_spans_had(changes):
    wrapper = Step(2, None, "", 0, 50, tool="a", digest="d")
    for spans in ([replace(A, above=2, **changes), wrapper], [replace(A, above=2), replace(wrapper, **changes)]):
        (attempt,) = attempts_of(spans, {span.id: span for span in spans})
        assert {key: getattr(attempt, key) for key in changes} == changes


def test_what_a_manifest_tells_the_processor():
    assert manifest("a", {"id": "b", "authority": "each"}).minds_running
    assert not manifest("a", authority="first_success").minds_running
    assert manifest({"id": "a", "span": "x"}).index.span_names == {"x"}
    assert Catalog([JOB]).holds(JOB.label, JOB.digest)
    assert not Catalog([JOB]).holds(JOB.label, manifest("b").digest)


def test_which_steps_a_ledger_must_keep():
    plain, given = Step(1, None, "x", 1, 2), manifest({"id": "a", "span": "fetch"}, join={"span": "publish"})
    kept = [
        {"name": "fetch"},
        {"name": "publish"},
        {"agent": "z"},
        {"branch": "z"},
        {"check": "z"},
        {"digest": "d"},
        {"observed": 1},
        {"merged": ()},
        {"inner": True},
    ]
    assert [given.minds(replace(plain, **changes)) for changes in ({}, *kept)] == [False] + [True] * len(kept)


def test_the_last_turn_of_a_run():
    history = History()
    for at, occasion in ((1, "suspended"), (3, "deadline"), (2, "resumed")):
        history.learn([Report(occasion, 1, "", "", "", "open", at, "author")])
    assert history.last_turn == "resumed"


def test_a_revision_lists_changed_selectors_and_groups():
    before = manifest({"id": "a", "tool": "x"}, overlap=[{"name": "g", "min_peak": 2}])
    changed = changes_between(before, manifest({"id": "a", "tool": "y"})).changed
    assert [text.partition(":")[0] for text in changed] == ["overlap g", "a.selector"]


def test_findings_name_the_optional_branches_that_a_quorum_lacks_and_only_real_problems():
    def found(given, now, *steps):
        verdict = judge(Tally([given], 0, list(steps)), Situation("", "failure", now))
        return [(finding.code, finding.branch) for finding in verdict.findings]

    quorum = manifest(optional=["a", "b"], optional_quorum=2, proof="status")
    assert found(quorum, 99, A) == [("parent_failed", None), ("quorum_not_met", None), ("optional_missing", "b")]
    assert found(JOB, 10**12, A) == [("parent_failed", None)]


@pytest.mark.parametrize(
    ("between", "anew"),
    [({}, False), ({"tool": "t"}, True), ({"branch": "b"}, True), ({"tool": "t", "agent": "t"}, False)],
)
def test_only_a_call_through_a_tool_or_branch_starts_the_enclosing_manifest_anew(between, anew):
    given, step = manifest("a", parent={"agent": "g"}), Step(1, None, "", 1, None)
    selected = Catalog([given]).select(replace(step, agent="g"), given.name, [replace(step, **between)])
    assert selected == (given if anew else None)


def test_a_misspelt_manifest_is_told_the_loaded_one():
    assert "'job'" in Catalog([JOB]).resolve("jbo").message
