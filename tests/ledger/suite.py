"""What holds for every ledger. A module that imports these tests supplies the fixture `url`."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import pytest
from opentelemetry import propagate
from opentelemetry.trace import set_span_in_context

from otel_fanout import RevisionError, attest, branch, current_verdict, merged
from tests.support import APPROVAL, eventually, finish, manifest, no_context, outcome, replay

COMPLETE, WAITING = ("complete", "covered"), ("waiting", "required_missing")
FINALIZED = ("uncertain", "run_finalized")


class GraphInterrupt(Exception):
    pass


class LedgerSuite:
    @pytest.fixture
    def id(self):
        return f"run-{uuid4()}"

    @pytest.fixture
    def apps(self, make_app, url):
        """Two processors on one ledger or, as memory is not shared, one twice."""
        first = make_app(ledger=url)
        return first, first if url is None else make_app(ledger=url)

    @staticmethod
    def replayed(apps):
        return replay({span.context.span_id: span for app in apps for span in app.spans}.values())

    @staticmethod
    def heard(apps, id):
        return [verdict for app in dict.fromkeys(apps) for verdict in app.verdicts if verdict.run_id == id]

    def test_a_suspended_run_is_resumed_with_its_receipts(self, apps):
        with apps[0].fan_out(manifest("a", "b")) as run:
            finish("a")
            run.suspend()
        assert self.replayed(apps) == [outcome(run.verdict())] == [WAITING]
        with apps[1].fan_out(manifest("b", "a"), run.id) as resumed:
            assert resumed.verdict().missing == ("b",)
            finish("b")
        assert self.replayed(apps) == [outcome(resumed.verdict())] == [COMPLETE]

    def test_a_run_may_be_resumed_from_within_its_own_context(self, apps, id):
        with apps[0].fan_out(manifest("a", "b"), id) as run, branch("a") as span:
            attest("a", verified=True)
            run.suspend()
        with (
            apps[1].tracer.start_as_current_span("callback", set_span_in_context(span)),
            apps[1].fan_out(manifest("a", "b"), id) as run,
        ):
            finish("b")
        assert self.replayed(apps) == [outcome(run.verdict())] == [COMPLETE]

    def test_a_branch_that_ends_during_the_suspension_counts(self, apps, id):
        with apps[0].fan_out(manifest("a", proof="status"), id) as run:
            slow = apps[0].tracer.start_span("a", attributes={"fanout.branch.id": "a"})
            run.suspend()
        slow.end()
        with apps[1].fan_out(manifest("a", proof="status"), id) as run:
            pass
        assert self.replayed(apps) == [outcome(run.verdict())] == [COMPLETE]

    def test_a_run_whose_parent_was_dropped_is_reported_and_can_be_resumed(self, apps, id):
        attributes = {"fanout.manifest": manifest("a", "b").to_json(), "fanout.run.id": id}
        with apps[0].span("parent", attributes, end_on_exit=False):
            finish("a")
        gc.collect()
        assert outcome(eventually(lambda: self.heard(apps, id))[0]) == ("incomplete", "parent_failed")
        assert not any(apps[0].counts("fanout.open_runs", "fanout.state").values())
        with apps[1].fan_out(manifest("a", "b"), id) as run:
            finish("b")
        assert outcome(run.verdict()) == COMPLETE

    def test_a_context_in_a_carrier_still_leads_to_the_suspended_run(self, apps, id):
        carriers = [{}, {}]
        with apps[0].fan_out(manifest("a", "b", proof="status"), id) as run:
            propagate.inject(carriers[0])
            with apps[0].span("enqueue"):
                propagate.inject(carriers[1])
            run.suspend()
        del run
        for name, carrier in zip("ab", carriers, strict=True):
            with apps[0].tool(name, context=propagate.extract(carrier)):
                pass
        with apps[1].fan_out(manifest("a", "b", proof="status"), id) as run:
            pass
        assert self.replayed(apps) == [outcome(run.verdict())] == [COMPLETE]

    def test_a_pause_under_an_earlier_parent_does_not_suspend_a_later_one(self, apps, id):
        for app, name in zip(apps, "ab", strict=True):
            with app.fan_out(manifest("a"), id) as run, suppress(GraphInterrupt), app.tool(name):
                if name == "a":
                    raise GraphInterrupt
        assert [each.state for each in self.heard(apps, id)] == ["waiting", "false_complete"]
        assert self.replayed(apps) == [outcome(run.verdict())]

    def test_the_first_freeze_and_its_deadline_stay(self, apps, id):
        given = manifest("a", deadline="200ms")
        with apps[0].fan_out(given, id) as run:
            run.suspend()
        eventually(lambda: len(self.heard(apps, id)) == 2)
        with apps[1].fan_out(given, id) as run:
            finish("a")
            time.sleep(0.15)
        assert self.replayed(apps) == [outcome(run.verdict())] == [("incomplete", "deadline_expired")]
        assert [each.outcome for each in self.heard(apps, id) if each.reason == "deadline_expired"].count(
            "suspended"
        ) == 1
        assert len(self.heard(apps, id)) == 3

    def test_a_revision_extends_a_deadline_that_has_passed(self, apps, id):
        with apps[0].fan_out(manifest("a", deadline="50ms"), id) as run:
            eventually(lambda: self.heard(apps, id))
            run.revise(manifest("a", version=2, revision=APPROVAL))
            finish("a")
        assert self.replayed(apps) == [outcome(run.verdict())] == [COMPLETE]

    def test_the_old_deadline_is_not_reported_after_a_revision(self, apps, id):
        with apps[0].fan_out(manifest("a", deadline="400ms"), id) as run:
            with no_context(), apps[1].fan_out(manifest("a", version=2, revision=APPROVAL), id) as other:
                other.suspend()
            time.sleep(0.5)
            finish("a")
        assert (outcome(run.verdict()), len(self.heard(apps, id))) == (COMPLETE, 2)

    @pytest.mark.parametrize(
        "other",
        [
            manifest("a"),
            manifest("a", version=2),
            manifest("a", revision=APPROVAL),
            manifest("a", name="x", version=2, revision=APPROVAL),
        ],
    )
    def test_another_manifest_is_refused_and_the_run_goes_on(self, apps, id, other):
        with apps[0].fan_out(manifest("a", "b"), id) as run:
            with pytest.raises(RevisionError, match="job@1 stands"):
                run.revise(other)
            finish("a")
            run.suspend()
        with apps[1].fan_out(other, id) as run:
            finish("b")
        assert outcome(run.verdict()) == ("uncertain", "manifest_changed")
        with apps[1].fan_out(manifest("a", "b"), id) as run:
            pass
        assert run.verdict().missing == ("b",)
        assert sorted(self.replayed(apps)) == [
            ("false_complete", "required_missing"),
            ("uncertain", "manifest_changed"),
        ]

    def test_a_final_verdict_stands(self, apps, id):
        with apps[0].fan_out(manifest("a"), id):
            pass
        with apps[1].fan_out(manifest("a"), id) as run:
            finish("a")
            assert outcome(current_verdict()) == FINALIZED
        assert outcome(run.verdict()) == FINALIZED
        assert self.replayed(apps) == [FINALIZED, ("false_complete", "required_missing")]

    @pytest.mark.parametrize("by_revise", [False, True])
    def test_a_revision_approves_a_retry_and_the_receipts_stay(self, apps, id, by_revise):
        first = manifest("a", "b")
        retry = first.replace(version=2, revision=APPROVAL, authority="last_attempt")
        with apps[0].fan_out(first, id), suppress(KeyError):
            finish("a")
            with branch("b"):
                raise KeyError
        with apps[1].fan_out(first if by_revise else retry, id) as run:
            if by_revise:
                run.revise(retry)
            finish("b")
        assert self.replayed(apps) == [outcome(run.verdict())] == [COMPLETE]
        assert [event.name for event in apps[1].spans[-1].events] == ["fanout.revision", "fanout.completion"]
        with apps[0].fan_out(retry, id) as run:
            pass
        assert outcome(run.verdict()) == FINALIZED

    @pytest.mark.parametrize("named", [False, True])
    def test_a_revision_drops_adds_and_settles(self, apps, id, named):
        with apps[0].fan_out(manifest("a", "dropped"), id if named else None) as run:
            finish("dropped")
            finish("a", attempt="first")
            finish("a", attempt="second", result="other")
            assert run.verdict().reason == "conflicting_receipts"
            run.revise(
                manifest(
                    {"id": "a", "authority": {"attempt": "second"}}, "new", deadline="2m", version=2, revision=APPROVAL
                )
            )
            assert run.verdict().missing == ("new",)
            finish("new", "dropped")
        parent = apps[0].exported("fan_out job")
        assert self.replayed(apps) == [outcome(run.verdict())] == [COMPLETE]
        assert (parent.attributes["fanout.run.revisions"], parent.attributes["fanout.run.manifest"]) == (1, "job@2")
        assert "approved by 'release-team'" in run.verdict().summary
        assert dict(parent.events[0].attributes) == {
            "fanout.run.manifest": "job@2",
            "fanout.revision.reason": APPROVAL["reason"],
            "fanout.revision.approved_by": "release-team",
            "fanout.revision.added": ("new",),
            "fanout.revision.removed": ("dropped",),
            "fanout.revision.changed": ("deadline: 1m -> 2m", 'a.authority: unique -> {"attempt":"second"}'),
        }
        with pytest.raises(RevisionError, match="has ended"):
            run.revise(manifest("a", version=3, revision=APPROVAL))

    def test_a_restart_with_the_first_manifest_gets_the_revised_one(self, apps):
        with apps[0].fan_out(manifest("a")) as run:
            run.revise(manifest("a", "b", version=2, revision=APPROVAL))
            finish("a")
            run.suspend()
        with apps[1].fan_out(manifest("a"), run.id) as run:
            pass
        assert (run.verdict().manifest, run.verdict().missing) == ("job@2", ("b",))
        assert self.replayed(apps) == [outcome(run.verdict())]

    def test_what_was_merged_before_the_suspension_counts(self, apps, id):
        with apps[0].fan_out(manifest("a", "b"), id) as run:
            finish("a", "b")
            merged([["a", "ok"]])
            run.suspend()
        with apps[1].fan_out(manifest("a", "b"), id) as run:
            pass
        assert self.replayed(apps) == [outcome(run.verdict())] == [("false_complete", "result_dropped")]

    def test_of_parents_that_resume_at_once_only_one_finalizes(self, apps, id):
        with apps[0].fan_out(manifest("a"), id) as run:
            finish("a")
            run.suspend()
        barrier = threading.Barrier(6)

        def resume(number):
            with apps[number % 2].fan_out(manifest("a"), id) as run:
                barrier.wait()
            return outcome(run.verdict())

        with ThreadPoolExecutor(6) as pool:
            assert sorted(pool.map(resume, range(6))) == [COMPLETE, *[FINALIZED] * 5]
        assert sorted(self.replayed(apps)) == [COMPLETE, *[FINALIZED] * 5]

    def test_odd_text_is_stored_as_it_is(self, apps, id):
        odd = "'; DROP TABLE x; -- \x00 %s ? \U0001f600"
        with apps[0].fan_out(manifest(odd, name=odd), id + odd) as run:
            finish(odd, attempt="\udc80")
            run.suspend()
        with apps[1].fan_out(manifest(odd, name=odd), id + odd) as run:
            pass
        assert outcome(run.verdict()) == COMPLETE
