"""Puts each machine's clock readings on the run's one time axis."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rltrace.model.files import NANOSECOND, Note
from rltrace.model.run import Flags, Floats

PERIOD = 20 / NANOSECOND  # Of the measurements in each, the one with the fastest round trip counts.


@dataclass(frozen=True)
class Clock:
    zero: int  # its reading at the launch
    readings: tuple[float, ...] = (0,)  # since then
    corrections: tuple[float, ...] = (0,)  # for drift, at those readings
    uncertainty: float = 0.0  # seconds
    horizon: float = math.inf  # No true reading is later.

    def seconds(self, readings: Any) -> Floats:
        since = np.asarray(readings) - self.zero
        return np.asarray(
            (since + np.interp(since, self.readings, self.corrections)) * NANOSECOND, float
        )

    def is_plausible(self, readings: Any) -> Flags:
        seconds = self.seconds(readings)
        return (seconds >= 0) & (seconds <= self.horizon)

    def later_by(self, seconds: float) -> "Clock":
        return replace(
            self, corrections=tuple(each + seconds / NANOSECOND for each in self.corrections)
        )


def measured_clock(notes: list[Note], began: int) -> Clock | None:
    best: dict[float, Note] = {}
    for note in sorted((n for n in notes if "round_trip" in n), key=lambda n: -n["round_trip"]):
        best[(note["ours"] - began) // PERIOD] = note
    if not best:
        return None
    chosen = sorted(best.values(), key=lambda note: note["clock"])
    zero = chosen[0]["clock"] - (chosen[0]["ours"] - began)
    return Clock(
        zero,
        tuple(note["clock"] - zero for note in chosen),
        tuple((note["ours"] - began) - (note["clock"] - zero) for note in chosen),
        max(note["round_trip"] for note in chosen) / 2 * NANOSECOND,
    )
