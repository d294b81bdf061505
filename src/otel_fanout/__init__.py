"""Did every branch of a fan-out finish, with proof? Did the branches run in parallel?"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._core.digest import digest as digest
    from ._core.schema import ManifestError as ManifestError
    from ._core.verdict import Finding as Finding
    from ._core.verdict import Overlap as Overlap
    from ._core.verdict import State as State
    from ._core.verdict import Verdict as Verdict
    from ._files import Manifest as Manifest
    from ._ledger.base import LedgerError as LedgerError
    from ._live.evidence import attest as attest
    from ._live.evidence import merged as merged
    from ._live.evidence import verify as verify
    from ._live.fan_out import FanOut as FanOut
    from ._live.fan_out import current_verdict as current_verdict
    from ._live.fan_out import fan_out as fan_out
    from ._live.processor import FanoutProcessor as FanoutProcessor
    from ._live.run import RevisionError as RevisionError
    from ._live.scopes import branch as branch
else:
    # Names load on first use, so that the command line and the pytest plugin start without the SDK.
    _HOMES = {
        "FanOut": "_live.fan_out",
        "FanoutProcessor": "_live.processor",
        "Finding": "_core.verdict",
        "LedgerError": "_ledger.base",
        "Manifest": "_files",
        "ManifestError": "_core.schema",
        "Overlap": "_core.verdict",
        "RevisionError": "_live.run",
        "State": "_core.verdict",
        "Verdict": "_core.verdict",
        "attest": "_live.evidence",
        "branch": "_live.scopes",
        "current_verdict": "_live.fan_out",
        "digest": "_core.digest",
        "fan_out": "_live.fan_out",
        "merged": "_live.evidence",
        "verify": "_live.evidence",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return [*__all__, "attributes", "testing"]
