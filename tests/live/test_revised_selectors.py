"""A revision brings a selector for something that was not kept of earlier spans."""

import pytest

from tests.support import APPROVAL, finish, manifest, tool_attributes

COMPLETE, UNKNOWN = ("complete", "pass"), ("uncertain", "inconclusive")
IN_PRODUCTION = {"tool": "deploy", "attributes": {"env": "production"}}


def revised(*required, **keys):
    return manifest("a", *required, version=2, revision=APPROVAL, proof="status", **keys)


def deploy(app, env="production"):
    app.tracer.start_span("deploy", attributes=tool_attributes("deploy") | {"env": env}).end()


def result(app):
    return app.verdicts[-1].state, app.verdicts[-1].status


@pytest.fixture(params=["revise", "resume"])
def across_a_revision(request, make_app, tmp_path):
    """Runs `before`, brings the revision, and runs `after`. A resumed run knows only what its ledger kept."""

    def play(before, revision, after=lambda app: None, first=None):
        ledger = f"sqlite:///{tmp_path}/l.db" if request.param == "resume" else None
        app = make_app(ledger=ledger)
        with app.fan_out(first or manifest("a"), "id") as run:
            before(app)
            finish("a")
            if request.param == "revise":
                run.revise(revision)
                after(app)
            else:
                run.suspend()
        if request.param == "resume":
            with (app := make_app(ledger=ledger)).fan_out(revision, "id"):
                after(app)
        return result(app)

    play.resumes = request.param == "resume"
    return play


@pytest.mark.parametrize(
    "revision",
    [
        revised({"id": "live", **IN_PRODUCTION}),
        revised(forbidden=[IN_PRODUCTION]),
        revised(optional=[{"id": "live", "max_calls": 1, **IN_PRODUCTION}]),
        revised(join=IN_PRODUCTION),
    ],
    ids=["required", "forbidden", "max_calls", "join"],
)
def test_an_attribute_that_was_not_kept_gives_neither_a_pass_nor_an_alarm(across_a_revision, revision):
    assert across_a_revision(deploy, revision) == UNKNOWN


def test_a_branch_that_is_covered_after_the_revision_is_complete(across_a_revision):
    assert across_a_revision(deploy, revised({"id": "live", **IN_PRODUCTION}), deploy) == COMPLETE


def test_a_forbidden_call_after_the_revision_is_still_found(across_a_revision):
    assert across_a_revision(deploy, revised(forbidden=[IN_PRODUCTION]), deploy) == ("false_complete", "fail")


def test_a_branch_is_missing_if_no_earlier_span_could_have_fitted(across_a_revision):
    assert across_a_revision(lambda app: None, revised({"id": "live", **IN_PRODUCTION})) == ("false_complete", "fail")


def test_a_tools_name_and_an_attribute_that_was_kept_are_enough(across_a_revision):
    first = manifest("a", forbidden=[{"attributes": {"env": "test"}}])
    assert across_a_revision(deploy, revised({"id": "live", **IN_PRODUCTION}), first=first) == COMPLETE


def test_a_plain_spans_name_is_known_only_in_the_process_that_saw_it(across_a_revision):
    def upload(app):
        app.tracer.start_span("upload").end()

    expected = UNKNOWN if across_a_revision.resumes else COMPLETE
    assert across_a_revision(upload, revised({"id": "sent", "span": "upload"})) == expected
