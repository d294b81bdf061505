"""MLflow 3, through the tracking server's REST API."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec

from ..._model.span import Span
from ..._model.text import MS
from ..traces import Partial
from .base import RESULT_NAME, STILL_ARRIVING, AnnotatingBackend, Item, Result, Search, SearchPage, read_spans
from .client import StatusError, decode
from .credentials import basic, bearer, setting
from .window import rfc_3339

_TRACES = "/api/3.0/mlflow/traces"
_EXPERIMENTS = "/api/2.0/mlflow/experiments"
_ARTIFACT = "/ajax-api/3.0/mlflow/get-trace-artifact"
_PAGE_SIZE = 500


class _Trace(msgspec.Struct):
    trace_id: str


class _Traces(msgspec.Struct):
    traces: list[_Trace] = []
    next_page_token: str | None = None


class _Experiment(msgspec.Struct):
    experiment_id: str


class _ExperimentAnswer(msgspec.Struct):
    experiment: _Experiment


class MLflow(AnnotatingBackend):
    credential_variables = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
    batch_size = 25
    lists_empty_traces = True

    def credentials(self) -> dict[str, str]:
        headers = bearer("MLFLOW_TRACKING_TOKEN") | basic("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
        if workspace := setting("MLFLOW_WORKSPACE"):
            headers["x-mlflow-workspace"] = workspace
        return headers

    @cached_property
    def _experiment_id(self) -> str:
        """The address holds the experiment's name or its id."""
        name = self.address.name or "Default"
        try:
            answer = self.client.get(f"{_EXPERIMENTS}/get-by-name", {"experiment_name": name})
        except StatusError as error:
            if error.status != 404 or not name.isdecimal():
                raise
            answer = self.client.get(f"{_EXPERIMENTS}/get", {"experiment_id": name})
        return decode(answer, _ExperimentAnswer).experiment.experiment_id

    def search(self, search: Search) -> SearchPage:
        since, until = search.window.since // MS, search.window.until // MS
        request = {
            "locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": self._experiment_id}}],
            "filter": f"trace.timestamp_ms >= {since} AND trace.timestamp_ms <= {until}",
            "order_by": ["timestamp_ms ASC"],
            "max_results": _PAGE_SIZE,
        }
        if search.cursor:
            request["page_token"] = search.cursor
        page = decode(self.client.send("POST", f"{_TRACES}/search", request), _Traces)
        more = [Search(search.window, page.next_page_token)] if page.next_page_token else []
        return SearchPage([trace.trace_id for trace in page.traces], more)

    def fetch(self, ids: Sequence[str]) -> Iterator[Item]:
        batch = self.client.find(f"{_TRACES}/batchGet", {"trace_ids": ids}, absent=[b"not stored in tracking store"])
        items = list(read_spans(batch)) if batch else []
        yield from items
        found = {item.trace for item in items}
        for id in (id for id in ids if self.number_of(id) not in found):
            yield from self._fetch_artifact(id)
            # A batch leaves out a trace of which MLflow has fewer spans than its SDK announced.
            if batch:
                yield Partial(self.number_of(id), STILL_ARRIVING)

    def _fetch_artifact(self, id: str) -> Iterator[Span]:
        """This is how MLflow's own page reads a trace, wherever its spans are stored."""
        answer = self.client.find(_ARTIFACT, {"request_id": id}, absent=[b"Trace data not found"])
        for item in read_spans(answer) if answer else ():
            if isinstance(item, Span):
                # MLflow 2 gave a trace an id of its own, which is not that of its spans.
                item.trace = self.number_of(id)
                yield item

    def number_of(self, id: str) -> int:
        return super().number_of(id.removeprefix("tr-"))

    def spell(self, trace_id: int) -> str:
        return f"tr-{trace_id:032x}"

    def write(self, results: Sequence[Result]) -> None:
        for result in results:
            trace_id, assessment_id = self.spell(result.trace_id), f"a-{result.id}"
            assessment = {
                "assessment_id": assessment_id,
                "assessment_name": RESULT_NAME,
                "trace_id": trace_id,
                "span_id": f"{result.span_id:016x}",
                "source": {"source_type": "CODE", "source_id": "otel-fanout"},
                "create_time": (now := rfc_3339(time.time_ns())),
                "last_update_time": now,
                "feedback": {"value": result.label},
                "rationale": result.explanation,
                "metadata": result.metadata,
            }
            path = f"{_TRACES}/{trace_id}/assessments"
            update = {"assessment": assessment, "update_mask": "feedback,rationale,metadata"}
            try:
                self.client.send("PATCH", f"{path}/{assessment_id}", update)
            except StatusError as error:
                if error.status != 404:
                    raise
                self.client.send("POST", path, {"assessment": assessment})

    def trace_url(self, trace_id: int) -> str | None:
        # Drawing a link must not wait for the server.
        if "_experiment_id" not in vars(self):
            return None
        page = f"{self.address.server}/#/experiments/{self._experiment_id}/traces"
        return f"{page}?selectedEvaluationId={self.spell(trace_id)}"
