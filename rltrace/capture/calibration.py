"""Measures what one span costs on this machine."""

import json
import statistics
from time import perf_counter_ns as clock

from rltrace import records
from rltrace.probe.recorder import Recorder
from rltrace.probe.timing import Function, Hook, wrap

REPEATS = 300
_DISTRACTION = [{"key": str(n), "values": [n / 7] * 4} for n in range(40)]


def span_cost() -> int:
    """In nanoseconds. Other work runs between calls: in a real loop the caches are never warm."""

    def plain(first: int, second: int) -> None:
        pass

    def time_once(function: Function) -> int:
        json.loads(json.dumps(_DISTRACTION))
        start = clock()
        function(1, second=2)
        return clock() - start

    previous, Recorder.current = Recorder.current, Recorder(None, lambda on: None)
    try:
        lane = Recorder.current.lane()
        lane.close_window(clock())
        lane.staged = True  # Or a tick would open the next window.
        timed = wrap(plain, Hook("calibration", "calibration", kind=records.PLAIN))
        return max(
            0, statistics.median_low(time_once(timed) - time_once(plain) for _ in range(REPEATS))
        )
    finally:
        Recorder.current = previous
