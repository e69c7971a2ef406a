"""Keeps recurring work beside the job to a small share of the machine."""

import time
from collections.abc import Callable

from rltrace.capture import machine


class Thrift:
    """`spent` gives the work's CPU seconds so far."""

    def __init__(self, share: float, spent: Callable[[], float], pause_step: float) -> None:
        self._cores, self._spent, self._step = share * machine.usable_cores(), spent, pause_step
        self._began, self._spent_before, self._longest = time.monotonic(), spent(), -pause_step

    def pause(self) -> float:
        """Until the work is within its share; but growing by steps, so a short run is seen."""
        self._longest += self._step
        due = self._began + (self._spent() - self._spent_before) / self._cores
        return min(max(due - time.monotonic(), 0), self._longest)
