"""Measures what one span costs on this machine.

In a real loop a span costs several times what it does in a tight one, because the step before it
has pushed its code and data out of the core's caches. So such work runs before each call here.
"""

import pprint
import statistics
from time import perf_counter_ns as clock

from rltrace import records
from rltrace.probe.recorder import Recorder
from rltrace.probe.timing import Function, Hook, wrap

WARM_UP_CALLS, REPEATS = 50, 40
CACHE_BYTES = 2 << 20  # Copying this much fills the cache that a core has to itself.

# What a span loads into the caches pushes out as much of the step's, which must be loaded again.
LOADS_PER_SPAN = 2


def span_cost() -> int:
    """In nanoseconds."""
    source, target = bytearray(b"x") * CACHE_BYTES, bytearray(CACHE_BYTES)
    nested = [{"key": str(n), "values": (n / 7, {n})} for n in range(4)]

    def plain(first: int, second: int) -> None:
        pass

    def time_once(function: Function) -> int:
        pprint.pformat(nested, width=10)
        target[:] = source
        start = clock()
        function(1, second=2)
        return clock() - start

    previous, Recorder.current = Recorder.current, Recorder(None, lambda on: None)
    try:
        lane = Recorder.current.lane()
        lane.close_window(clock())
        lane.staged = True  # Or a tick would open the next window.
        timed = wrap(plain, Hook("calibration", "calibration", kind=records.PLAIN))
        for _ in range(WARM_UP_CALLS):  # The interpreter specialises code that it has run often.
            timed(1, second=2)
        added = [time_once(timed) - time_once(plain) for _ in range(REPEATS)]
        # The lower quartile, as the script is starting meanwhile and disturbs many of these.
        return max(0, round(LOADS_PER_SPAN * statistics.quantiles(added)[0]))
    finally:
        Recorder.current = previous
