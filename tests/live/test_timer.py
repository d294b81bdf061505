import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

from otel_fanout._timer import Timer
from tests.support import eventually


def test_alarms_ring_in_order_of_time_unless_they_are_cancelled():
    timer, rung, held, release = Timer(), [], threading.Event(), threading.Event()
    timer.after(10**9, lambda: rung.append("never"))
    timer.soon(lambda: (held.set(), release.wait()))
    held.wait()
    alarms = {number: timer.after(-1000 * number, lambda n=number: rung.append(n)) for number in range(100)}
    for number in set(alarms) - {3, 50, 98}:
        timer.cancel(alarms[number])
    timer.after(0.01, lambda: rung.append("last"))
    release.set()
    eventually(lambda: "last" in rung)
    assert rung == [98, 50, 3, "last"]


def test_threads_that_start_a_timer_together_lose_no_action_and_share_one_thread():
    timer, barrier, done = Timer(), threading.Barrier(8), []

    def note():
        done.append(threading.get_ident())

    def use(_):
        barrier.wait()
        for _ in range(200):
            timer.soon(note)
            timer.after(0.001, note)
            timer.cancel(timer.after(3600, note))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(use, range(8)))
    eventually(lambda: len(done) == 3200)
    assert len(set(done)) == 1


def test_the_collector_may_ask_for_an_action_in_the_middle_of_any_call():
    program = """
import gc, threading
from otel_fanout._timer import TIMER
done = threading.Event()
gc.callbacks.append(lambda *_: TIMER.soon(done.set))
gc.collect()
done.wait()
gc.set_threshold(5)
for _ in range(2000):
    TIMER.cancel(TIMER.after(60, print))
gc.callbacks.clear()
done = threading.Event()
TIMER.after(0, done.set)
done.wait()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_a_thread_does_not_keep_its_owner_alive():
    timer, ran = Timer(), threading.Event()
    timer.soon(ran.set)
    ran.wait()
    reference = weakref.ref(timer)
    del timer
    eventually(lambda: (gc.collect(), reference() is None)[1])
