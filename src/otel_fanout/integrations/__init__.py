"""Integrations report what a framework's spans leave out: arguments, results, requests and how a call really ended.

Each file without an underscore is for one framework, and attaches when that framework is imported. It wraps a few of
the framework's functions, and reports to the processor through `_live/api/observed.py` and `messages.py`. The files
with an underscore are shared parts. The most important is `_guard.py`, which keeps an integration's own faults from
the application.
"""

import re
from functools import cache, partial
from importlib import import_module, metadata
from typing import NamedTuple

from wrapt import register_post_import_hook

from .._dialects.table import LANGCHAIN_SCOPES
from .._faults import logger
from .._live.api import observed


class Integration(NamedTuple):
    name: str
    """Its module in this package, which has a function `attach()`."""
    trigger: str
    """The module whose import attaches it."""
    distribution: str
    """The package that installs that module."""
    lowest: str
    """The oldest version of that package that it works with."""
    scopes: tuple[str, ...]
    """The instrumentation scopes whose tools cannot be trusted without it."""


OPENAI_AGENTS_SCOPES = (
    "opentelemetry.instrumentation.genai.openai_agents",
    "openinference.instrumentation.openai_agents",
)
INTEGRATIONS: tuple[Integration, ...] = (
    Integration(
        "llama_index",
        "llama_index.core",
        "llama-index-core",
        "0.14.26",
        (
            "llamaindex.opentelemetry.tracer",
            "openinference.instrumentation.llama_index",
            "opentelemetry.instrumentation.genai.llama_index",
        ),
    ),
    Integration("pydantic_ai", "pydantic_ai", "pydantic-ai-slim", "2.60.0", ("pydantic-ai",)),
    Integration("openai_agents", "agents", "openai-agents", "0.22.0", OPENAI_AGENTS_SCOPES),
    Integration("langchain", "langchain_core", "langchain-core", "1.3.0", LANGCHAIN_SCOPES),
    Integration("langchain_agents", "langchain.agents.factory", "langchain", "1.2.15", ()),
    Integration("langgraph", "langgraph.pregel", "langgraph", "1.1.8", LANGCHAIN_SCOPES),
    Integration("langgraph_tools", "langgraph.prebuilt.tool_node", "langgraph-prebuilt", "1.0.9", ()),
    Integration("dspy", "dspy.utils.parallelizer", "dspy", "3.0.0", ()),
    Integration("autogen", "autogen_core.tools", "autogen-core", "0.7.5", ()),
    Integration("strands", "strands", "strands-agents", "1.67.0", ("strands.telemetry.tracer",)),
    Integration("google_adk", "google.adk", "google-adk", "2.14.1", ("gcp.vertex.agent",)),
    Integration("agent_framework", "agent_framework", "agent-framework-core", "1.22.0", ("agent_framework",)),
)
_TOOLS_UNVERIFIED = "its tools are unverified (ending_unseen) unless `expect` or `attest` checks their results"


@cache
def attach() -> None:
    """Attach to the frameworks that are imported already, and to the others once they are."""
    for integration in INTEGRATIONS:
        register_post_import_hook(partial(_attach_one, integration), integration.trigger)


def _attach_one(integration: Integration, framework: object) -> None:
    try:
        version = metadata.version(integration.distribution)
        if _release(version) < _release(integration.lowest):
            _give_up(integration, f"version {version} is older than {integration.lowest}")
        else:
            import_module(f"{__name__}.{integration.name}").attach()
    except metadata.PackageNotFoundError:
        # Most likely the application has a module of the same name, such as `agents`. That deserves no warning.
        observed.UNSEEN_SCOPES.update(integration.scopes)
    except Exception as error:
        _give_up(integration, repr(error))


def _give_up(integration: Integration, why: str) -> None:
    observed.UNSEEN_SCOPES.update(integration.scopes)
    logger.warning(
        "otel-fanout cannot attach to %s (%s), so %s; use a version that docs/frameworks.md lists",
        integration.distribution,
        why,
        _TOOLS_UNVERIFIED if integration.scopes else "it sees only what that package's spans show",
    )


def _release(version: str) -> list[int]:
    """The first three numbers of a version: [2, 85, 0] for "2.85.0rc1"."""
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
