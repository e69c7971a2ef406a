"""Decodes what a monitor sampled."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rltrace import records
from rltrace.model.clock import Clock
from rltrace.model.files import NANOSECOND, parse_log, read_bytes, read_notes
from rltrace.model.run import Gpu, Node, Series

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


def read_monitor(directory: Path, clock: Clock) -> Monitored | None:
    notes = read_notes(directory)
    if not notes or "node" not in notes[0]:
        return None
    log = parse_log(read_bytes(directory / records.COUNTERS))
    log = log[clock.seconds(log["a"]) >= 0]
    log = log[np.lexsort((log["a"], log["subject"]))]
    numbers = np.ascontiguousarray(log["subject"])
    by_owner: dict[str | int, dict[str, Series]] = defaultdict(dict)
    for note in notes:
        if "counter" in note:
            first, last = np.searchsorted(numbers, [note["counter"], note["counter"] + 1])
            if len(samples := log[first:last]):
                by_owner[note["of"]][note["name"]] = Series(
                    clock.seconds(samples["a"]),
                    samples["b"] * TO_BASE_UNIT.get(note["name"], 1.0),
                )
    node = Node(
        name=notes[0]["node"],
        cpus=notes[0]["cpus"],
        allowed_cpus=notes[0]["allowed_cpus"],
        cpu_quota=notes[0]["cpu_quota"],
        memory=notes[0]["memory"],
        counters=by_owner[""],
        gpus=tuple(
            Gpu(n["gpu"], n["name"], n["uuid"], by_owner[n["gpu"]]) for n in notes if "gpu" in n
        ),
        no_gpu=next((note["no_gpu"] for note in notes if "no_gpu" in note), None),
    )
    processes = {owner: series for owner, series in by_owner.items() if isinstance(owner, str)}
    return Monitored(node, processes, [note["problem"] for note in notes if "problem" in note])
