"""A WSGI application. It sets up its own providers unless `opentelemetry-instrument` has."""

import time

from opentelemetry import logs, trace
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import FanoutProcessor, Manifest, attest, branch, fan_out

if not isinstance(logs.get_logger_provider(), LoggerProvider):
    logs.set_logger_provider(LoggerProvider())
if not isinstance(trace.get_tracer_provider(), TracerProvider):
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(FanoutProcessor())
events = InMemoryLogRecordExporter()
logs.get_logger_provider().add_log_record_processor(SimpleLogRecordProcessor(events))


def reasons():
    return [each.log_record.attributes.get("fanout.reason") for each in events.get_finished_logs()]


def application(environ, start_response):
    """`/late` answers only once its deadline has been reported."""
    late = environ["PATH_INFO"] == "/late"
    with fan_out(Manifest(name="job", deadline="100ms" if late else "1m", required=["a"])) as run, branch("a"):
        time.sleep(0.01)
        while late and "deadline_expired" not in reasons():
            time.sleep(0.01)
        attest(1, verified=True)
    start_response("200 OK", [])
    return [run.verdict().reason.encode()]
