"""Did every branch of a fan-out finish, with proof? Did the branches run in parallel?"""

from ._core.digest import digest
from ._core.schema import ManifestError
from ._core.verdict import Finding, Overlap, State, Verdict
from ._files import Manifest
from ._ledger.base import LedgerError
from ._live.evidence import attest, merged, verify
from ._live.fan_out import FanOut, current_verdict, fan_out
from ._live.processor import FanoutProcessor
from ._live.run import RevisionError
from ._live.scopes import branch

__all__ = [
    "FanOut",
    "FanoutProcessor",
    "Finding",
    "LedgerError",
    "Manifest",
    "ManifestError",
    "Overlap",
    "RevisionError",
    "State",
    "Verdict",
    "attest",
    "branch",
    "current_verdict",
    "digest",
    "fan_out",
    "merged",
    "verify",
]
