"""Tools that keep their own record of what they did. Verdicts are held against it."""

import asyncio
import threading
import time
from contextlib import contextmanager, nullcontext

from otel_fanout import attest, branch

WORK = 0.6
"""Seconds. Long beside a framework's own work on a call, even on a loaded machine."""
PATIENCE = 20


class Bodies:
    def __init__(self):
        self.started, self.succeeded, self.running, self.peak = [], [], 0, 0
        self.released = threading.Event()
        self._lock = threading.Lock()

    def tool(self, name, kind="quick", *, together=1, fails=0, proof=True, apart=False):
        """`kind` names the method that does the work. It waits until `together` bodies have started.

        The first `fails` calls raise, after attesting. `proof` is the check's result, or None for no `attest`. With
        `apart`, each call is a branch named by its query.
        """
        work = getattr(self, f"_{kind}")

        @contextmanager
        def recorded(query):
            with self._lock:
                self.started.append(name)
                self.running += 1
                self.peak = max(self.peak, self.running)
                failing = self.started.count(name) <= fails
            try:
                with branch(query) if apart else nullcontext():
                    yield
                    if proof is not None:
                        attest([name, query], verified=proof)
                    if failing:
                        raise RuntimeError("the tool broke")
                self.succeeded.append(name)
            finally:
                with self._lock:
                    self.running -= 1

        if asyncio.iscoroutinefunction(work):

            async def body(query: str) -> str:
                with recorded(query):
                    await work(together)
                return "found"

        else:

            def body(query: str) -> str:
                with recorded(query):
                    work(together)
                return "found"

        body.__name__ = body.__qualname__ = name
        body.__doc__ = "Looks something up."
        return body

    async def _quick(self, together):
        await until(lambda: len(self.started) >= together)

    async def _awaiting(self, together):
        await self._quick(together)
        await asyncio.sleep(WORK)

    async def _blocking(self, together):
        time.sleep(WORK / 3)

    def _threaded(self, together):
        give_up = time.monotonic() + PATIENCE
        while len(self.started) < together and time.monotonic() < give_up:
            time.sleep(0.005)
        time.sleep(WORK)

    async def _hanging(self, together):
        await until(self.released.is_set)

    def _hanging_thread(self, together):
        self.released.wait(PATIENCE)


async def until(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up, "waited in vain"
        await asyncio.sleep(0.005)
