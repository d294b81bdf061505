"""What a call takes from the spans below it: evidence, failures, doubts, the verdicts of inner runs, and pauses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .ancestry import NearestAncestor, ancestor_ids
from .attempts import is_success, take_evidence
from .model_failures import closed_after_answering, left_without_answer
from .pauses import awaits_approval


def _is_call(manifest: FrozenManifest, record: SpanRecord) -> bool:
    return not record.is_plain or bool(manifest.index.fits(record))


class Below:
    """`changed` has the calls that took something, by id. A call is a tool, an agent or a span that fits a branch."""

    def __init__(
        self, manifest: FrozenManifest, records: Mapping[int, SpanRecord], propagating: Sequence[SpanRecord]
    ) -> None:
        """`propagating` are the spans that may have something to pass up."""
        self._manifest, self._records = manifest, records
        self._is_call = partial(_is_call, manifest)
        self._call_above = NearestAncestor(records, self._is_call)
        self.changed: dict[int, SpanRecord] = {}
        self.lost_evidence: list[SpanRecord] = []
        """Evidence that reached no branch."""
        self.without_answer: set[int] = set()
        """The ids of the steps that are in doubt because their last model call failed."""
        ended = sorted((each for each in propagating if each.end is not None), key=lambda each: (each.end, each.id))
        self._pass_up_evidence([each for each in ended if each.has_evidence and not self._holds_evidence(each)])
        self._pass_up_protocol_failures([each for each in ended if self._carries_out_the_call_above(each)])
        model_calls = [each for each in ended if each.model]
        self._pass_up_truncated_outputs([each for each in model_calls if not each.failed])
        self._pass_up_pauses([each for each in propagating if each.paused])
        self._pass_up_model_failures(model_calls)
        self._pass_up_inner_runs([each for each in propagating if each.inner is False])

    def _holds_evidence(self, record: SpanRecord) -> bool:
        return bool(self._manifest.fits(record)) if record.traits.workflow else self._is_call(record)

    def _current(self, id: int) -> SpanRecord:
        return self.changed.get(id) or self._records[id]

    def _pass_up_evidence(self, donors: Sequence[SpanRecord]) -> None:
        if not donors:
            return
        holder_above = NearestAncestor(self._records, self._holds_evidence)
        for donor in reversed(donors):
            call = holder_above(donor)
            if call is None or (call.end is not None and self._manifest.branch_of(call) is None):
                self.lost_evidence.append(donor)
            # The call recovered from a failure further down, so what that span had is not its result.
            if call is not None and (not donor.failed or donor.evidence.verified is False):
                self.changed[call.id] = take_evidence(self._current(call.id), donor)

    def _carries_out_the_call_above(self, record: SpanRecord) -> bool:
        """Whether the span is a protocol's request, such as MCP's, or has the call id of the call above it."""
        if record.call_id is None and not record.traits.protocol_call:
            return False
        if (call := self._call_above(record)) is None or call.agent:
            return False
        if record.call_id is not None and record.call_id == call.call_id and record.tool != call.tool:
            return True
        return record.traits.protocol_call and not record.tool

    def _pass_up_protocol_failures(self, requests: Sequence[SpanRecord]) -> None:
        """A call has failed with the span that carried it out, unless a later such span succeeded."""
        failures: dict[int, SpanRecord] = {}
        for request in requests:
            if (call := self._call_above(request)) is None:
                continue
            if request.failed:
                failures[call.id] = request
            elif call.id in failures and failures[call.id].ended_by(request.start):
                del failures[call.id]
        for id in failures:
            if is_success(self._current(id)):
                self.changed[id] = replace(self._current(id), failed=True)

    def _pass_up_truncated_outputs(self, model_calls: Sequence[SpanRecord]) -> None:
        if not any(each.model and each.model.finish == "length" for each in model_calls):
            return
        last: dict[int, SpanRecord] = {}
        for model_call in model_calls:
            if (agent := self._call_above(model_call)) is not None and agent.agent:
                last[agent.id] = model_call
                # A tool that delegates to the agent hands on its answer.
                if (caller := self._call_above(agent)) is not None and not caller.agent:
                    last[caller.id] = model_call
        for id, model_call in last.items():
            if model_call.model and model_call.model.finish == "length":
                self.changed[id] = replace(self._current(id), doubt="output_truncated")

    def _pass_up_model_failures(self, model_calls: Sequence[SpanRecord]) -> None:
        """An agent whose model failed before it gave an answer has failed, unless its result passed a check.

        Any other step whose last model call failed is in doubt, since it may have had a way to do without the answer.
        """
        if not any(each.failed for each in model_calls):
            return
        by_caller: defaultdict[int, list[SpanRecord]] = defaultdict(list)
        for model_call in model_calls:
            if (caller := self._call_above(model_call)) is not None and not caller.tool:
                by_caller[caller.id].append(model_call)
        answered = closed_after_answering(model_calls, self._records.values())
        for id, own in by_caller.items():
            call = self._current(id)
            if not own[-1].failed or own[-1].id in answered or not is_success(call) or call.evidence.verified:
                continue
            if call.agent and not call.traits.workflow:
                if left_without_answer(own):
                    self.changed[id] = replace(call, failed=True, cancelled=own[-1].cancelled)
            elif not (call.doubt or own[-1].cancelled):
                self.changed[id] = replace(call, doubt="ending_unseen")
                self.without_answer.add(id)

    def _pass_up_pauses(self, paused: Sequence[SpanRecord]) -> None:
        """A sub-agent whose tool waits for approval returns like one that is done."""
        if not paused:
            return
        children: defaultdict[int | None, list[SpanRecord]] = defaultdict(list)
        for record in self._records.values():
            children[record.parent_id].append(record)
        for id in ancestor_ids(paused, self._records):
            if self._is_call(call := self._current(id)) and is_success(call):
                descendants = [call]
                for record in descendants:
                    descendants += [child for child in children[record.id] if child.id != id]
                self.changed[id] = replace(call, paused=awaits_approval(descendants[1:], 0))

    def _pass_up_inner_runs(self, unfinished: Sequence[SpanRecord]) -> None:
        """An inner run that is not complete is a failed check of the calls around it."""
        if not unfinished:
            return
        for id in ancestor_ids(unfinished, self._records).union(parent.id for parent in unfinished):
            call = self._current(id)
            self.changed[id] = replace(call, evidence=replace(call.evidence, verified=False), inner=False)
