"""Whether the step that merges the results waited for them and used them. Judged only where it was declared."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from .._model.record import SpanRecord
from .._model.verdict import Outcome
from .attempts import Attempt, is_success
from .authority import assess

if TYPE_CHECKING:
    from .tally import Tally

_View = Callable[[Attempt], Attempt | None]


class Loss:
    """What becomes of the coverage when only a part of the attempts counts."""

    def __init__(self) -> None:
        self._required: set[str] = set()
        self._optional: set[str] = set()
        self._gained: set[str] = set()

    def update(self, tally: Tally, branch: str, view: _View) -> None:
        for branches in (self._required, self._optional, self._gained):
            branches.discard(branch)
        attempts = list(tally.attempts.get(branch, ()))
        if (seen := [each for each in map(view, attempts) if each is not None]) == attempts:
            return
        terms = tally.manifest.terms[branch]
        # Under `each` every call is owed, so none can be left out.
        covered = terms.authority != "each" and assess(seen, terms, tally.window).gap is None
        if covered == (tally.standing(branch).gap is not None):
            (self._gained if covered else self._required if terms.required else self._optional).add(branch)

    def lacking(self, tally: Tally) -> list[set[str]]:
        """The branches that keep a covered run from being covered, in parts of which none is empty."""
        if not tally.covered:
            return []
        short = tally.optional_covered + len(self._gained) - len(self._optional) < tally.manifest.optional_quorum
        return [part for part in (self._required, self._optional if short else None) if part]


class Merge:
    """Asking again costs only the branches that have changed since."""

    def __init__(self) -> None:
        self.joins: dict[int, SpanRecord] = {}
        self.merged: set[str] | None = None
        self.unknown: set[str] = set()
        """Merged digests that no success of the run has."""
        self.unproven: dict[str, set[str]] = {}
        """By what they lack: the branches whose result was merged without proof."""
        self.at_join, self.among_merged = Loss(), Loss()
        self._joined = False
        """Whether a join has succeeded."""
        self._new_digests: set[str] = set()
        self._digests_of: dict[str, set[str]] = {}
        self._branches_with: dict[str, set[str]] = {}
        self._successes: dict[str, set[str]] = {}
        self._declared: object = None

    @property
    def has_begun(self) -> bool:
        return bool(self.joins) or self.merged is not None

    def declare(self, digests: Sequence[str]) -> None:
        self.merged = self.merged or set()
        self.merged.update(digests)
        self._new_digests.update(digests)

    def update(self, tally: Tally, changed: Iterable[str]) -> None:
        joins, merged = self.joins.values(), self.merged
        self._joined = any(map(is_success, joins))
        moment = min((join.start for join in joins), default=None)
        # A join that is itself a branch cannot have ended before it started.
        exempt = {tally.manifest.branch_of(join) for join in joins}
        digests, self._new_digests = self._new_digests, set()
        branches = {*changed, *(branch for digest in digests for branch in self._branches_with.get(digest, ()))}
        if self._declared != (declared := (moment, exempt, merged is None)):
            self._declared, self.at_join, self.among_merged = declared, Loss(), Loss()
            branches.update(tally.attempts)
        for branch in branches:
            if moment is not None and branch not in exempt:
                self.at_join.update(tally, branch, _as_of(moment))
            if merged is not None and branch not in exempt:
                self.among_merged.update(tally, branch, _among(merged))
            if merged is not None:
                digests |= self._index(tally, branch, merged)
        for digest in digests:
            known = merged is None or digest not in merged or self._successes.get(digest)
            (self.unknown.discard if known else self.unknown.add)(digest)

    def lacks_its_join(self, tally: Tally, outcome: Outcome) -> bool:
        return tally.manifest.join is not None and not self._joined and outcome == "success"

    def problems(self, tally: Tally, outcome: Outcome) -> list[str]:
        applying = {
            "unknown_result": self.unknown,
            "joined_early": self.at_join.lacking(tally),
            "result_dropped": self.among_merged.lacking(tally),
            "join_missing": self.lacks_its_join(tally, outcome),
            **self.unproven,
        }
        return [code for code, applies in applying.items() if applies]

    def _index(self, tally: Tally, branch: str, merged: set[str]) -> set[str]:
        """Returns the digests that the branch has or had."""
        digests = self._digests_of.setdefault(branch, set())
        for digest in digests:
            self._successes[digest].discard(branch)
        for each in tally.attempts.get(branch, ()):
            if each.digest is not None:
                digests.add(each.digest)
                self._branches_with.setdefault(each.digest, set()).add(branch)
                successes = self._successes.setdefault(each.digest, set())
                if is_success(each):
                    successes.add(branch)
        standing = tally.standing(branch)
        for branches in self.unproven.values():
            branches.discard(branch)
        if standing.gap == "unverified" and any(receipt.digest in merged for receipt in standing.chosen):
            for code in standing.codes:
                self.unproven.setdefault(code, set()).add(branch)
        return digests


def _among(merged: set[str]) -> _View:
    return lambda attempt: attempt if attempt.digest is None or attempt.digest in merged else None


def _as_of(moment: int) -> _View:
    def view(attempt: Attempt) -> Attempt | None:
        if attempt.end is not None and attempt.end <= moment:
            return attempt
        return replace(attempt, end=None) if attempt.start <= moment else None

    return view
