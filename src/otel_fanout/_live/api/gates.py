"""Gates: questions that the application puts to a run while it goes on."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ..._faults import log_fault
from ..._judge.judge import unjudged
from ..._model.verdict import Finding, Permission, Verdict, with_item_names
from ..offload import awaited
from ..state.lifecycle import COLLECTING
from ..state.run import NOT_RECORDING, Run
from ..tracking.tree import node_of
from .current import current_span, run_around
from .permissions import permission_of

T = TypeVar("T")


def current_verdict() -> Verdict:
    """The enclosing run's verdict now: the gate before a parent finalizes. Outside a recorded run it is `uncertain`."""
    return verdict_of(_current_run())


async def acurrent_verdict() -> Verdict:
    """`current_verdict`, without blocking the event loop on a ledger."""
    run = _current_run()
    return await without_blocking(run, partial(verdict_of, run))


def allows(branch: str, args: object = None) -> Permission:
    """Whether a call would break no rule of the enclosing run. Outside a recorded run the answer is no.

    Ask inside the call, and return without doing the work if the answer is no: that attempt then counts as no call.

    Args:
        branch: A branch's id, or a tool's name.
        args: The call's arguments, for a branch with `key`. Default: those of the call that is in progress.
    """
    return permission_of(_current_run(), branch, args)


async def aallows(branch: str, args: object = None) -> Permission:
    """`allows`, without blocking the event loop on a ledger."""
    run = _current_run()
    return await without_blocking(run, partial(permission_of, run, branch, args))


async def without_blocking(run: Run | Finding | None, ask: Callable[[], T]) -> T:
    return await awaited(ask) if isinstance(run, Run) and (run.ledger.shared or run.spans.futures) else ask()


def _current_run() -> Run | Finding | None:
    try:
        return run_around(current_span())
    except Exception:
        return log_fault("finding the current run")


def verdict_of(run: Run | Finding | None, run_id: str = "") -> Verdict:
    if not isinstance(run, Run):
        return unjudged(run_id, "open", run or NOT_RECORDING)
    try:
        if run.stage in COLLECTING or run.refusal:
            node = node_of(current_span())
            return with_item_names(run.gate(node.id if node else None))
        return unjudged(run.id, "open", NOT_RECORDING)
    except Exception:
        return unjudged(run.id, "open", log_fault("judging a run"))
