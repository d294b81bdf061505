"""The demo's fan-outs: real asyncio tasks, with spans as an agent framework would write them."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from opentelemetry.trace import Tracer

from .._dialects.table import OPERATION, TOOL_NAME, TOOL_OPERATION
from .._files import Manifest
from .._live.api.evidence import attest
from ..attributes import MANIFEST, PARENT_OUTCOME, RUN_ID

MANIFESTS = [
    Manifest(name="release", deadline="30s", required=["build", "tests", "review"]),
    Manifest(
        name="research", deadline="30s", required=["docs", "code", "news"], overlap=[{"name": "lookups", "min_peak": 3}]
    ),
]


class Agent:
    def __init__(self, tracer: Tracer, story: str, suffix: str) -> None:
        self._tracer, self._story, self._suffix = tracer, story, suffix

    async def tool(
        self, name: str, ms: int, result: str | None = "ok", verified: bool = True, blocks: bool = False
    ) -> None:
        """A `result` of None makes it raise."""
        attributes = {OPERATION: TOOL_OPERATION, TOOL_NAME: name}
        with self._tracer.start_as_current_span(f"{TOOL_OPERATION} {name}", attributes=attributes):
            if blocks:
                time.sleep(ms / 1000)
            else:
                await asyncio.sleep(ms / 1000)
            if result is None:
                raise TimeoutError(f"{name} did not answer")
            attest({"tool": name, "result": result}, verified=verified)

    async def run(self, manifest: str, *calls: Awaitable[None], suspend: bool = False) -> None:
        # The manifest is inline, so that a receiver or `check` can judge the run without being given it.
        inline = next(each.to_json() for each in MANIFESTS if each.name == manifest)
        attributes = {MANIFEST: inline, RUN_ID: self._story + self._suffix}
        # A backend's list of traces shows little but this name.
        with self._tracer.start_as_current_span(f"{manifest} ({self._story})", attributes=attributes) as span:
            # As many frameworks do, it carries on past a tool that raised.
            await asyncio.gather(*calls, return_exceptions=True)
            if suspend:
                span.set_attribute(PARENT_OUTCOME, "suspended")

    def release(self, *review: Awaitable[None], suspend: bool = False) -> Awaitable[None]:
        return self.run("release", self.tool("build", 40), self.tool("tests", 60), *review, suspend=suspend)

    def research(self, blocks: bool) -> Awaitable[None]:
        return self.run("research", *(self.tool(name, 50, blocks=blocks) for name in ("docs", "code", "news")))


# Each run id has a sentence that says what happens, and a function that makes it happen.
STORIES: dict[str, tuple[str, Callable[[Agent], Awaitable[None]]]] = {
    "healthy": (
        "Every branch finishes, with evidence that passed its check.",
        lambda a: a.release(a.tool("review", 50)),
    ),
    "skipped-review": ("The model skips the review, and the parent span ends OK.", lambda a: a.release()),
    "failed-review": (
        "The review raises, and the agent carries on.",
        lambda a: a.release(a.tool("review", 30, None)),
    ),
    "bad-evidence": (
        "The review returns, but its evidence fails the check.",
        lambda a: a.release(a.tool("review", 50, verified=False)),
    ),
    "two-answers": (
        "The review runs twice, with different answers.",
        lambda a: a.release(a.tool("review", 30, "approve"), a.tool("review", 50, "reject")),
    ),
    "awaiting-approval": (
        "The run is suspended until a person has reviewed.",
        lambda a: a.release(suspend=True),
    ),
    "before-publishing": (
        "All is in, and the run is suspended before its last step.",
        lambda a: a.release(a.tool("review", 50), suspend=True),
    ),
    "blocking-tools": (
        "Three tools go to gather(), but their bodies block the loop.",
        lambda a: a.research(blocks=True),
    ),
    "cooperative-tools": ("The same three tools await instead.", lambda a: a.research(blocks=False)),
}


async def play(tracer: Tracer, suffix: str = "") -> None:
    """`suffix` goes on each run id."""
    for id, (_, story) in STORIES.items():
        await story(Agent(tracer, id, suffix))
