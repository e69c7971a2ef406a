"""Reads what was recorded on one machine: in raw/ itself, or in its copy of another's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rltrace import phases, records
from rltrace.model import roster
from rltrace.model.clock import Clock, measured_clock
from rltrace.model.counters import Monitored, read_monitors
from rltrace.model.files import read_bytes, read_notes
from rltrace.model.lanes import decode_lane
from rltrace.model.roster import Entry
from rltrace.model.run import Process
from rltrace.model.stacks import Sampled, close_up, read_samples
from rltrace.records import Site


@dataclass(frozen=True)
class Machine:
    directory: Path
    clock: Clock
    entries: list[Entry]
    complete: bool  # False if its last records were never fetched
    ray_cpus: float | None
    name: str | None = None  # of another machine; its own host name may be shared


@dataclass(frozen=True)
class Contents:
    processes: dict[Entry, Process]
    monitored: Monitored | None
    sampled: Sampled


def machines_of(raw: Path, began: int, horizon: float) -> list[Machine]:
    def entries_in(directory: Path) -> list[Entry]:
        return list(
            filter(None, map(roster.read_entry, directory.glob(f"{records.PROCESS_PREFIX}*")))
        )

    machines = [Machine(raw, Clock(began, horizon=horizon), entries_in(raw), True, None)]
    for copy in sorted(
        raw.glob(f"{records.NODE_PREFIX}*"), key=lambda path: str(read_notes(path)[:1])
    ):
        notes = read_notes(copy)
        if clock := measured_clock(notes, began):
            complete = any("complete" in note for note in notes)
            machines.append(
                Machine(
                    copy,
                    replace(clock, horizon=horizon),
                    entries_in(copy),
                    complete,
                    notes[0].get("ray_cpus"),
                    notes[0].get("node"),
                )
            )
    return machines


def _monitored(machine: Machine) -> Monitored | None:
    found = read_monitors(machine.directory, machine.clock)
    if not found:
        return None
    node = replace(
        found.node,
        name=machine.name or found.node.name,
        clock_uncertainty=machine.clock.uncertainty,
        complete=machine.complete,
        ray_cpus=machine.ray_cpus,
    )
    return replace(found, node=node)


def read_machine(machine: Machine, roles: Mapping[str | None, str], ended: float) -> Contents:
    """`roles` is by actor id."""
    monitored, sampled = _monitored(machine), read_samples(machine.directory, machine.clock)

    def saying_whom(site: Site) -> Site:
        role = roles.get(site.peer)
        return site._replace(detail=roster.ROLE_NAMES[role]) if role and not site.detail else site

    processes: dict[Entry, Process] = {}
    for entry in sorted(machine.entries, key=lambda each: -each.facts["began"]):  # Children first.
        counters = monitored.processes.get(entry.directory.name, {}) if monitored else {}
        seen = [series.times[-1] for series in counters.values()]
        last_seen = max([*seen, ended if entry.role == phases.DRIVER else 0])
        sites = {number: saying_whom(site) for number, site in entry.sites.items()}
        lanes, problems = [], {note["problem"] for note in entry.noted("problem")}
        for note in entry.noted("lane"):
            content = read_bytes(entry.directory / f"{records.LANE_PREFIX}{note['lane']:d}.bin")
            thread = re.sub(r"^Dummy-\d+$", "actor thread", note["thread"])
            if lane := decode_lane(content, thread, sites, machine.clock, last_seen, problems.add):
                notes = (each for each in entry.noted("closeup") if each["closeup"] == note["lane"])
                lanes.append(
                    replace(lane, close_ups=tuple(close_up(n, machine.clock) for n in notes))
                )
        processes[entry] = Process(
            name=entry.name,
            role=entry.role,
            node=machine.name or entry.facts["node"],
            pid=entry.facts["pid"],
            actor=entry.facts.get("actor", ""),
            lanes=tuple(lanes),
            counters=counters,
            models={note["model"]: note for note in entry.noted("model")},
            torch_peaks={note["torch_peak"]: note["bytes"] for note in entry.noted("torch_peak")},
            problems=tuple(sorted(problems)),
            children=tuple(processes[child] for child in entry.children if child in processes),
            sampled=tuple(sampled.threads[entry.directory.name]),
        )
    return Contents(processes, monitored, sampled)
