"""Did every branch of a fan-out finish, with proof? Did the branches run in parallel?"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._files import Manifest as Manifest
    from ._ledger.base import LedgerError as LedgerError
    from ._live.api.evidence import attest as attest
    from ._live.api.evidence import merged as merged
    from ._live.api.evidence import verify as verify
    from ._live.api.fan_out import FanOut as FanOut
    from ._live.api.fan_out import fan_out as fan_out
    from ._live.api.gates import aallows as aallows
    from ._live.api.gates import acurrent_verdict as acurrent_verdict
    from ._live.api.gates import allows as allows
    from ._live.api.gates import current_verdict as current_verdict
    from ._live.api.scopes import branch as branch
    from ._live.setup.install import install as install
    from ._live.setup.processor import FanoutProcessor as FanoutProcessor
    from ._live.state.run import RevisionError as RevisionError
    from ._model.digest import digest as digest
    from ._model.schema import ManifestError as ManifestError
    from ._model.verdict import BranchRow as BranchRow
    from ._model.verdict import Finding as Finding
    from ._model.verdict import Overlap as Overlap
    from ._model.verdict import Permission as Permission
    from ._model.verdict import State as State
    from ._model.verdict import Verdict as Verdict
else:
    # Names load on first use, so that the command line and the pytest plugin start without the SDK.
    _HOMES = {
        "BranchRow": "_model.verdict",
        "FanOut": "_live.api.fan_out",
        "FanoutProcessor": "_live.setup.processor",
        "Finding": "_model.verdict",
        "LedgerError": "_ledger.base",
        "Manifest": "_files",
        "ManifestError": "_model.schema",
        "Overlap": "_model.verdict",
        "Permission": "_model.verdict",
        "RevisionError": "_live.state.run",
        "State": "_model.verdict",
        "Verdict": "_model.verdict",
        "aallows": "_live.api.gates",
        "acurrent_verdict": "_live.api.gates",
        "allows": "_live.api.gates",
        "attest": "_live.api.evidence",
        "branch": "_live.api.scopes",
        "current_verdict": "_live.api.gates",
        "digest": "_model.digest",
        "fan_out": "_live.api.fan_out",
        "install": "_live.setup.install",
        "merged": "_live.api.evidence",
        "verify": "_live.api.evidence",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return [*__all__, "attributes", "testing"]
