"""The cost of one span in a tight loop, beside viztracer's."""

import statistics
import tempfile
import timeit
from pathlib import Path

from common import show
from viztracer import VizTracer, log_sparse

import rltrace
from rltrace import records
from rltrace.probe import job, start
from rltrace.probe.timing import Hook, wrap

CALLS, ROUNDS = 50_000, 21


def plain(value):
    return value


def added_microseconds(*functions):
    """Interleaved, and less the call itself."""
    timers = [timeit.Timer("function(1)", globals={"function": f}) for f in (plain, *functions)]
    rounds = [[timer.timeit(CALLS) for timer in timers] for _ in range(ROUNDS)]
    return [
        statistics.median(r[n] - r[0] for r in rounds) / CALLS * 1e6 for n in range(1, len(timers))
    ]


(idle,) = added_microseconds(rltrace.span("idle")(plain))
show("rltrace.span as a decorator, not recording", f"{idle:.3f} µs")

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "raw").mkdir()
    start.start(job.Job(f"{folder}/raw").encode(), "driver")
    tracer = VizTracer(log_sparse=True, verbose=0)
    hooked = wrap(plain, Hook("plain", "env.step", kind=records.PLAIN))
    ours, own, theirs = added_microseconds(hooked, rltrace.span("own")(plain), log_sparse(plain))
show("viztracer's log_sparse", f"{theirs:.2f} µs")
show("a hooked call, all bookkeeping included", f"{ours:.2f} µs, {ours / theirs:.2f} of that")
show("rltrace.span as a decorator", f"{own:.2f} µs, {own / theirs:.2f} of that")
