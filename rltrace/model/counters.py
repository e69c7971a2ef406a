"""Decodes what a monitor sampled."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rltrace import records
from rltrace.model.clock import Clock
from rltrace.model.files import (
    NANOSECOND,
    NOTHING,
    NUMBER,
    Note,
    fits,
    parse_log,
    read_bytes,
    read_notes,
)
from rltrace.model.run import Gpu, Node, Series

MACHINE = {
    "node": str,
    "cpus": int,
    "allowed_cpus": int,
    "cpu_quota": NUMBER | NOTHING,
    "memory": NUMBER,
}
TO_BASE_UNIT = {
    records.PROCESS_CPU: NANOSECOND,
    records.PROCESS_RUN_QUEUE: NANOSECOND,
    records.HELPER_CPU: NANOSECOND,
    records.HELPER_RUN_QUEUE: NANOSECOND,
    records.NODE_CPU: NANOSECOND,
    records.GPU_POWER: 1e-3,
}


@dataclass(frozen=True)
class Monitored:
    node: Node
    processes: dict[str, dict[str, Series]]  # by the name of the process's directory
    problems: list[str]


def read_monitors(raw: Path, clock: Clock) -> Monitored | None:
    """There are several where a collector died and another took over."""
    notes: list[Note] = []
    parts: dict[tuple[str | int, str], list[NDArray[np.void]]] = defaultdict(list)
    for directory in raw.glob(f"{records.MONITOR_PREFIX}*"):
        own_notes, log = read_notes(directory), parse_log(read_bytes(directory / records.COUNTERS))
        log = log[clock.is_plausible(log["a"]) & (log["b"] >= 0)]
        log = log[np.argsort(log["subject"], kind="stable")]
        numbers = np.ascontiguousarray(log["subject"])
        for note in (each for each in own_notes if "counter" in each):
            first, last = np.searchsorted(numbers, [note["counter"], note["counter"] + 1])
            parts[note["of"], note["name"]] += [log[first:last]] if last > first else []
        notes += own_notes
    machine = next((note for note in notes if fits(note, MACHINE)), None)
    if not machine:
        return None

    by_owner: dict[str | int, dict[str, Series]] = defaultdict(dict)
    for (owner, name), logs in parts.items():
        if logs:
            samples = np.concatenate(logs)
            samples = samples[np.argsort(samples["a"], kind="stable")]
            by_owner[owner][name] = Series(
                clock.seconds(samples["a"]), samples["b"] * TO_BASE_UNIT.get(name, 1.0)
            )
    gpus = {note["gpu"]: note for note in notes if "gpu" in note}
    node = Node(
        name=machine["node"],
        cpus=machine["cpus"],
        allowed_cpus=max(machine["allowed_cpus"], 1),
        cpu_quota=machine["cpu_quota"],
        memory=machine["memory"],
        counters=by_owner[""],
        gpus=tuple(Gpu(index, n["name"], n["uuid"], by_owner[index]) for index, n in gpus.items()),
        no_gpu=next((note["no_gpu"] for note in notes if "no_gpu" in note), None),
    )
    processes = {owner: series for owner, series in by_owner.items() if isinstance(owner, str)}
    return Monitored(node, processes, [note["problem"] for note in notes if "problem" in note])
