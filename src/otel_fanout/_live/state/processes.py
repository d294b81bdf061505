"""What a registry asks about other processes, and the answers for a ledger that no other process sees."""

from collections.abc import Callable, Collection

from opentelemetry.trace import SpanContext

from ..._ledger.base import Ledger
from .run import Run


class OtherProcesses:
    """There are none. `workers.Workers` takes this one's place when the ledger is shared."""

    run_class: type[Run] = Run
    """The class of the runs whose parent is in this process."""
    serving: Collection[Run] = ()
    """The runs of other processes for which this one is doing work now."""

    def run_key_in(self, context: SpanContext) -> str | None:
        """Return the key of the run that a context carries from process to process."""
        return None

    def run_of(self, context: SpanContext) -> Run | None:
        """Return the run that a context carries, when none of this process's runs has that span."""
        return None

    def serve(self, run: Run) -> Callable[[], None] | None:
        """A span has entered the run through a bare context. Return what to call once that span is over."""
        return None

    def flush(self, ledger: Ledger, timeout: float) -> bool:
        return ledger.flush(timeout)

    def shutdown(self) -> None:
        pass

    def after_fork(self) -> None:
        pass
