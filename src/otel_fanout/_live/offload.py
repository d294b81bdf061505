"""Keeps work that may wait off an event loop, and work that takes locks out of the garbage collector."""

import gc
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from .._background import native
from .._timer import TIMER
from .loops import running_loop

T = TypeVar("T")
_THREADS = 64
"""These threads only wait for a ledger, which serves all of them with one commit."""


@cache
def _pool() -> ThreadPoolExecutor:
    # A slow ledger would use up the loop's own executor, which the application needs.
    return ThreadPoolExecutor(_THREADS, "otel-fanout")


def in_background(work: Callable[[], T]) -> Future[T]:
    try:
        return _pool().submit(copy_context().run, work)
    except RuntimeError:  # The interpreter is exiting.
        done: Future[T] = Future()
        done.set_result(work())
        return done


def off_loop(work: Callable[[], None]) -> None:
    """Do the work now or, on an event loop, in the background."""
    work() if running_loop() is None else in_background(work)


async def awaited(work: Callable[[], T], if_cancelled: Callable[[], None] | None = None) -> T:
    """Do the work on another thread. A cancellation does not stop it: `if_cancelled` is called once it is done."""
    if running_loop() is None:
        return work()
    import asyncio

    future = in_background(work)
    try:
        return await asyncio.shield(asyncio.wrap_future(future))
    except BaseException:
        if if_cancelled is not None:
            future.add_done_callback(lambda _: if_cancelled())
        raise


_collecting_thread: int | None = None
_after_collection: list[Callable[[], None]] = []


def _note_collection(phase: str, _: object) -> None:
    global _collecting_thread
    _collecting_thread = native.get_ident() if phase == "start" else None
    while _after_collection:
        TIMER.soon(_after_collection.pop())


def outside_the_collector(work: Callable[[], None]) -> None:
    """Do the work now, or on the timer's thread if the collector is running on this one.

    The collector ends a span by closing a generator, and may have interrupted code that holds any lock.
    """
    work() if _collecting_thread != native.get_ident() else TIMER.soon(work)


def after_the_collection(work: Callable[[], None]) -> None:
    """Do the work on the timer's thread, once the collector has run all its finalizers."""
    _after_collection.append(work) if _collecting_thread == native.get_ident() else TIMER.soon(work)


gc.callbacks.append(_note_collection)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
