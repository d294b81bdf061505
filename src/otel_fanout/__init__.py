"""Did every branch of a fan-out finish, with proof? Did the branches run in parallel?"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._files import Manifest as Manifest
    from ._ledger.base import LedgerError as LedgerError
    from ._model.digest import digest as digest
    from ._model.schema import ManifestError as ManifestError
    from ._model.verdict import BranchRow as BranchRow
    from ._model.verdict import Finding as Finding
    from ._model.verdict import Overlap as Overlap
    from ._model.verdict import Permission as Permission
    from ._model.verdict import State as State
    from ._model.verdict import Verdict as Verdict
    from ._otel.evidence import attest as attest
    from ._otel.evidence import merged as merged
    from ._otel.evidence import verify as verify
    from ._otel.fan_out import FanOut as FanOut
    from ._otel.fan_out import fan_out as fan_out
    from ._otel.gates import aallows as aallows
    from ._otel.gates import acurrent_verdict as acurrent_verdict
    from ._otel.gates import allows as allows
    from ._otel.gates import current_verdict as current_verdict
    from ._otel.install import install as install
    from ._otel.processor import FanoutProcessor as FanoutProcessor
    from ._otel.run import RevisionError as RevisionError
    from ._otel.scopes import branch as branch
else:
    # Names load on first use, so that the command line and the pytest plugin start without the SDK.
    _HOMES = {
        "BranchRow": "_model.verdict",
        "FanOut": "_otel.fan_out",
        "FanoutProcessor": "_otel.processor",
        "Finding": "_model.verdict",
        "LedgerError": "_ledger.base",
        "Manifest": "_files",
        "ManifestError": "_model.schema",
        "Overlap": "_model.verdict",
        "Permission": "_model.verdict",
        "RevisionError": "_otel.run",
        "State": "_model.verdict",
        "Verdict": "_model.verdict",
        "aallows": "_otel.gates",
        "acurrent_verdict": "_otel.gates",
        "allows": "_otel.gates",
        "attest": "_otel.evidence",
        "branch": "_otel.scopes",
        "current_verdict": "_otel.gates",
        "digest": "_model.digest",
        "fan_out": "_otel.fan_out",
        "install": "_otel.install",
        "merged": "_otel.evidence",
        "verify": "_otel.evidence",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return [*__all__, "attributes", "testing"]
