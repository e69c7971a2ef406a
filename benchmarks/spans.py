"""The cost of one span in a tight loop, beside viztracer's.

Each is timed in a process of its own, because a VizTracer slows every call in its process.
"""

import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

CALLS, TURNS, ROUNDS = 50_000, 9, 7


def plain(value):
    return value


def wrapped(kind, folder):
    if kind == "viztracer":
        from viztracer import VizTracer, log_sparse

        VizTracer(log_sparse=True, verbose=0)
        return log_sparse(plain)
    import rltrace
    from rltrace import records
    from rltrace.probe import job, start
    from rltrace.probe.timing import Hook, wrap

    if kind != "idle":
        Path(folder, "raw").mkdir()
        start.start(job.Job(f"{folder}/raw").encode(), "driver")
    if kind == "hooked":
        return wrap(plain, Hook("plain", "env.step", kind=records.PLAIN))
    return rltrace.span("own")(plain)


def added_microseconds(kind):
    with tempfile.TemporaryDirectory() as folder:
        functions = plain, wrapped(kind, folder)
        bare, timed = (timeit.Timer("call(1)", globals={"call": each}) for each in functions)
        added = [timed.timeit(CALLS) - bare.timeit(CALLS) for _ in range(TURNS)]
    return statistics.median(added) / CALLS * 1e6


if sys.argv[1:]:
    print(added_microseconds(sys.argv[1]))
else:
    from common import show

    kinds = ("idle", "viztracer", "hooked", "own")
    rounds = [
        [float(subprocess.check_output([sys.executable, __file__, kind])) for kind in kinds]
        for _ in range(ROUNDS)
    ]
    idle, theirs, ours, own = map(statistics.median, zip(*rounds, strict=True))
    show("rltrace.span as a decorator, not recording", f"{idle:.3f} µs")
    show("viztracer's log_sparse", f"{theirs:.2f} µs")
    show("a hooked call, all bookkeeping included", f"{ours:.2f} µs, {ours / theirs:.2f} of that")
    show("rltrace.span as a decorator", f"{own:.2f} µs, {own / theirs:.2f} of that")
