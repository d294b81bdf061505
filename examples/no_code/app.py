"""An agent that knows nothing of the manifest beside it. Its scripted model skips the review.

pip install pydantic-ai-slim "opentelemetry-distro>=0.51b0"
export OTEL_TRACES_EXPORTER=console OTEL_METRICS_EXPORTER=none OTEL_LOGS_EXPORTER=none
OTEL_FANOUT_MANIFESTS=manifests/ opentelemetry-instrument python app.py
"""

from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel


def tests() -> str:
    return "412 passed"


def review() -> str:
    return "approved"


Agent.instrument_all()
Agent(TestModel(call_tools=["tests"]), name="releaser", tools=[tests, review]).run_sync("Is 2.4 ready?")
