"""What a verdict needs to reach a tracing vendor whole. This file imports no vendor's package."""

import sys
from types import ModuleType

from .. import attributes as wire
from .._model.verdict import State, Verdict
from .._sdk import AttributeDict
from .conventions import EVALUATION, EVALUATION_NAME


def langfuse_marks(verdict: Verdict | None = None) -> AttributeDict:
    """Langfuse exports only spans with a `gen_ai.*` attribute, and filters only on its own metadata."""
    if "langfuse" not in sys.modules:
        return {}
    marks = {EVALUATION_NAME: EVALUATION}
    if verdict is not None:
        marks["langfuse.observation.metadata.fanout_state"] = verdict.state.value
        marks["langfuse.observation.metadata.fanout_status"] = verdict.status
        marks["langfuse.observation.metadata.fanout_reason"] = verdict.reason
        if verdict.overlap.status is not None:
            marks["langfuse.observation.metadata.fanout_overlap"] = verdict.overlap.status
        # A trace keeps one value, and a complete run must not hide another run's fault.
        if verdict.state is not State.COMPLETE:
            marks["langfuse.trace.metadata.fanout_state"] = verdict.state.value
    return marks


_NOT_SECRET = (
    wire.SUMMARY,
    wire.MANIFEST,
    wire.RUN_MANIFEST,
    wire.BRANCH_ID,
    wire.CHECK_BRANCH,
    wire.PLACEHOLDER_BRANCH,
    wire.GROUP_NAME,
    wire.OVERLAP_FINDING,
    wire.BRANCHES_MISSING,
    wire.BRANCHES_FAILED,
    wire.BRANCHES_UNVERIFIED,
    wire.BRANCHES_CONFLICTING,
)


def keep_names_in_logfire(logfire: ModuleType) -> None:
    """Logfire scrubs any value that holds a word such as `auth`, as a branch's name may."""
    logfire.DEFAULT_LOGFIRE_INSTANCE.config.scrubber.SAFE_KEYS.update(_NOT_SECRET)


def summary_of(verdict: Verdict) -> str:
    """Return the summary. Under Logfire, which does not scrub it, the text given to `run.fail` is left out."""
    if verdict.reason == "parent_failed" and "logfire" in sys.modules:
        return verdict.summary.replace(verdict.findings[0].message, "the parent failed")
    return verdict.summary
