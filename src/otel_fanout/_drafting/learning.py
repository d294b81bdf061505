"""Learns a manifest's keys from runs. Each guess is held against all of them, and is kept only if they bear it out."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any

from .._model.text import SECOND, plural, split_label
from .._model.verdict import BranchRow, GroupOverlap, Verdict
from .._reports.summary import duration
from .._sources.traces import TraceError
from .plans import Contents, plans_for
from .samples import Samples

_DEADLINES = (10, 30, 60, 120, 300, 900, 1800, 3600, 4 * 3600, 86_400)
_SHORTEST_DEADLINE_WITH_A_MODEL = 300
"""This is in seconds. A model's response time varies more than a few runs can show."""
_NO_DEADLINE = "9999d"
_AUTHORITIES = ("each", "last_attempt", "first_success")
"""The authorities to try, the strictest first."""
_MOST_GROUPS = 100
_MOST_PLANS = 5
"""How many plans are tried for one branch."""


class LearnedManifest:
    """`keys` is the manifest. The other public fields say why, for the comments of the draft."""

    def __init__(self, samples: Samples, name: str | None) -> None:
        self._samples = samples
        self._branches = samples.branches()
        self.keys: dict[str, Any] = {**_identity(samples, name), "deadline": _NO_DEADLINE, "proof": "status"}
        self.keys |= {"optional": list(self._branches.values()), "optional_quorum": 1}
        self.remarks: dict[str, str] = {}
        """A comment for some of the branches, by their ids."""
        self.ignored: dict[str, str] = {}
        """The tools and agents under `ignore`, each with the reason."""
        self.unproven: list[dict[str, object]] = []
        """Overlap groups that the spans suggest and cannot prove."""

        trials = samples.trials(self.keys | {"authority": "first_success"})
        everything = {place: trial.verdict for place, trial in trials.items()}
        self._good = [place for place, verdict in everything.items() if _is_good(verdict)]
        if not self._good:
            raise TraceError("no run has a call that succeeded below a parent that succeeded; give a good run")
        self.left_out = len(everything) - len(self._good)
        self.longest = max(duration(everything[place]) for place in self._good)

        self._learn_authorities()
        self._learn_what_is_owed()
        least_deadline = max(
            3 * self.longest // SECOND + 1, _SHORTEST_DEADLINE_WITH_A_MODEL if samples.has_model else 0
        )
        self.keys["deadline"] = next((each for each in _DEADLINES if each >= least_deadline), least_deadline)
        self.runs = self._judged()
        self._keep_if_all_pass(proof="verified")
        self._learn_plans([Contents(trials[place]) for place in self._good])
        self._learn_counts()
        self._learn_requested_calls()
        self._learn_overlap()

    def _judged(self, **changes: object) -> list[Verdict]:
        trials = self._samples.trials(self.keys | changes)
        return [trials[place].verdict for place in self._good]

    def _keep_if_all_pass(self, **changes: object) -> bool:
        if passes := all(verdict.status == "pass" for verdict in self._judged(**changes)):
            self.keys |= changes
        return passes

    def _learn_authorities(self) -> None:
        """A branch that was called more than once gets the first authority that covers it most often."""
        best: dict[str, int] = {}
        for authority in _AUTHORITIES:
            unsettled = False
            for id, rows in _rows_by_branch(
                self._judged(optional=self._without_authorities(), authority=authority)
            ).items():
                if any(len(row.attempts) > 1 for row in rows):
                    covered = sum(row.status == "covered" for row in rows)
                    if covered > best.get(id, -1):
                        best[id], self._branches[id]["authority"] = covered, authority
                    unsettled |= best[id] < sum(bool(row.attempts) for row in rows)
            if not unsettled:
                break

    def _without_authorities(self) -> list[dict[str, object]]:
        return [{key: own[key] for key in own if key != "authority"} for own in self._branches.values()]

    def _learn_what_is_owed(self) -> None:
        runs = self._judged()
        required, optional = [], []
        for id, rows in _rows_by_branch(runs).items():
            called, covered = sum(bool(row.attempts) for row in rows), sum(row.status == "covered" for row in rows)
            if covered == len(runs):
                required.append(self._branches[id])
            elif called:
                optional.append(self._branches[id])
                self.remarks[id] = f"called in {called:,} of {plural(len(runs), 'run')}"
                self.remarks[id] += f", and fell short in {called - covered:,}" if covered < called else ""
        least = 1 if self._samples.has_model else min(verdict.coverage.optional_covered for verdict in runs)
        self.keys |= {"required": required, "optional": optional, "optional_quorum": 0 if required else max(least, 1)}

    def _learn_plans(self, runs: list[Contents]) -> None:
        """A planned branch is required even if some run did not call it, since an empty plan owes nothing."""
        sources = [own["id"] for own in self.keys["required"]]
        for own in [*self.keys["required"], *self.keys["optional"]]:
            required, optional = self.keys["required"], [it for it in self.keys["optional"] if it is not own]
            for plan in islice(plans_for(own["id"], sources, runs), _MOST_PLANS):
                planned = [{**own, **plan.keys} if it is own else it for it in required + [own] * (own not in required)]
                if self._keep_if_all_pass(required=planned, optional=optional):
                    self.remarks[own["id"]] = plan.remark
                    break

    def _learn_requested_calls(self) -> None:
        """Turn on `requested_calls`, and ignore the tools and agents that fall short even in these good runs."""
        if not any(call.requests for sample in self._samples.all for call in sample.model_calls):
            return
        rows = _rows_by_branch(self._judged(requested_calls=True))
        ignored = {
            id: "fell short in a good run" if any(row.attempts for row in own) else "was asked for and never ran"
            for id, own in rows.items()
            if any(row.required and row.status != "covered" for row in own)
        }
        if self._keep_if_all_pass(requested_calls={"ignore": list(ignored)} if ignored else True):
            self.ignored = ignored

    def _learn_counts(self) -> None:
        """Several runs that all call a tool equally often owe that many calls, unless a model chose the number."""
        rows, required = _rows_by_branch(self.runs), []
        for own in self.keys["required"]:
            counts = sorted({len(row.attempts) for row in rows[own["id"]]})
            repeats = own.get("authority") == "each" and "min_calls" not in own
            if repeats:
                times = "-".join(dict.fromkeys([str(counts[0]), str(counts[-1])]))
                self.remarks[own["id"]] = f"called {times} times"
            is_fixed = repeats and len(counts) == 1 < len(self.runs) and not self._samples.has_model
            required.append(own | {"min_calls": counts[0]} if is_fixed else own)
        if required != self.keys["required"]:
            self._keep_if_all_pass(required=required)

    def _learn_overlap(self) -> None:
        required = {own["id"]: own for own in self.keys["required"]}
        stages = [ids for ids in _stages(self.runs, required) if len(ids) > 1 or "authority" in required[ids[0]]]
        found = self._parallel(stages[:_MOST_GROUPS])
        if not found and required and stages != [list(required)]:
            found = self._parallel([list(required)])
        self.keys["overlap"] = []
        for number, (members, groups) in enumerate(found, 1):
            keys: dict[str, object] = {"name": "parallel" if len(found) == 1 else f"parallel-{number}"}
            keys |= {"members": members} if len(members) < len(required) + len(self.keys["optional"]) else {}
            keys |= {"min_peak": min(group.peak for group in groups)}
            if self._samples.has_model and any("authority" in required[id] for id in members):
                if (scaled := self._without_a_fixed_peak(keys)) is None:
                    continue
                keys = scaled
            is_proven = all(group.status == "pass" and not group.unproven for group in groups)
            (self.keys["overlap"] if is_proven else self.unproven).append(keys)

    def _without_a_fixed_peak(self, group: dict[str, object]) -> dict[str, object] | None:
        """The model chooses the number of calls, so ask that all of them overlap: in each turn, or else in the run."""
        for keys in (group | {"per": "turn", "min_peak": "all"}, group | {"min_peak": "all"}):
            groups = [group for verdict in self._judged(overlap=[keys]) for group in verdict.overlap.groups]
            if all(group.status == "pass" or (group.status != "fail" and group.unproven) for group in groups):
                return keys
        return None

    def _parallel(self, stages: list[list[str]]) -> list[tuple[list[str], tuple[GroupOverlap, ...]]]:
        """The stages whose calls overlapped in every run, each with its figures in every run."""
        if not stages:
            return []
        groups = [{"name": str(number), "members": ids, "min_peak": 2} for number, ids in enumerate(stages)]
        by_stage = zip(*(verdict.overlap.groups for verdict in self._judged(overlap=groups)), strict=True)
        return [(ids, own) for ids, own in zip(stages, by_stage, strict=True) if all(it.peak > 1 for it in own)]


def _identity(samples: Samples, name: str | None) -> dict[str, object]:
    typical = samples.typical
    given, version = split_label(typical.manifest or "")
    if name is None and given:
        return {"name": given, "version": max(int(version), 1) if re.fullmatch("[0-9]{1,9}", version) else 1}
    words = (re.sub(r"[^\w.-]+", "-", typical.pattern(it or "")) for it in (typical.record.agent, typical.parent.name))
    return {"name": name or next(filter(None, (each.strip("-_.") for each in words)), "run"), "version": 1}


def _is_good(verdict: Verdict) -> bool:
    return verdict.outcome == "success" and any(row.status == "covered" for row in verdict.branches)


def _stages(verdicts: Iterable[Verdict], branches: Collection[str]) -> list[list[str]]:
    """Group the branches into stages. Two share a stage if no run is idle between their first calls."""
    by_run = [_stage_numbers(verdict) for verdict in verdicts]
    stages: dict[tuple[int, ...], list[str]] = {}
    for id in branches:
        stages.setdefault(tuple(numbers[id] for numbers in by_run), []).append(id)
    return list(stages.values())


def _stage_numbers(verdict: Verdict) -> Mapping[str, int]:
    calls = sorted((it.start, it.end or it.start, row.id) for row in verdict.branches for it in row.attempts)
    numbers: dict[str, int] = {}
    number = busy_until = 0
    for start, end, id in calls:
        number += start >= busy_until
        busy_until = max(busy_until, end)
        numbers.setdefault(id, number)
    return numbers


def _rows_by_branch(verdicts: Iterable[Verdict]) -> dict[str, list[BranchRow]]:
    rows: defaultdict[str, list[BranchRow]] = defaultdict(list)
    for verdict in verdicts:
        for row in verdict.branches:
            rows[row.id].append(row)
    return rows
