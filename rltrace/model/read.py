"""Assembles a Run from a run directory."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from rltrace import phases, records
from rltrace.errors import UserError
from rltrace.model import roster
from rltrace.model.counters import read_monitor
from rltrace.model.files import NANOSECOND, Note, parse_note, read_bytes
from rltrace.model.lanes import decode_lane
from rltrace.model.roster import Entry
from rltrace.model.run import SPAN_COLUMNS, Intervals, Process, Run, Series, Training
from rltrace.model.stacks import close_up, read_samples
from rltrace.records import Site


def newest_run(parent: Path) -> Path:
    manifests = list(parent.glob(f"*/{records.RAW}/{records.MANIFEST}"))
    if not manifests:
        raise UserError(
            f"no run in {parent}/; name a run directory, or record one: rltrace run SCRIPT"
        )
    return max(manifests, key=lambda m: parse_note(read_bytes(m)).get("started_at", 0)).parents[1]


def read_run(directory: Path) -> Run:
    try:
        return _read(directory, _manifest(directory))
    except OSError as error:
        raise UserError(
            f"cannot read {error.filename} ({error.strerror}); check its permissions"
        ) from error
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{directory} is damaged ({error!r}); copy or record it again") from error


def _manifest(directory: Path) -> Note:
    manifest = parse_note(read_bytes(directory / records.RAW / records.MANIFEST))
    if not isinstance(manifest.get("format"), int):
        cause = "holds no rltrace run" if directory.exists() else "does not exist"
        raise UserError(f"{directory} {cause}; name the directory that `rltrace run` created")
    if manifest["format"] > records.FORMAT:
        raise UserError(f"{directory} has format {manifest['format']}, which is newer than this "
                        f"rltrace reads ({records.FORMAT}); upgrade rltrace")  # fmt: skip
    return manifest


def _read(directory: Path, manifest: Note) -> Run:
    raw, began = directory / records.RAW, manifest["began"]
    ending = parse_note(read_bytes(raw / records.ENDING))
    ended = (ending["ended"] - began) * NANOSECOND if ending else 0
    monitors = [
        read_monitor(path, began) for path in sorted(raw.glob(f"{records.MONITOR_PREFIX}*"))
    ]
    monitored = [monitor for monitor in monitors if monitor]
    counters = {name: series for m in monitored for name, series in m.processes.items()}

    sampled = read_samples(raw, began)

    found = (roster.read_entry(path) for path in raw.glob(f"{records.PROCESS_PREFIX}*"))
    entries = sorted(filter(None, found), key=lambda entry: entry.facts["began"])
    roster.relate(entries)
    labels = roster.label_trainings(entries)
    roster.name(entries, labels)

    roles = {entry.facts.get("actor"): entry.role for entry in entries}
    processes: dict[Entry, Process] = {}
    for entry in reversed(entries):  # Children before their parents.
        own_counters = counters.get(entry.directory.name, {})
        seen = [series.times[-1] for series in own_counters.values()]
        last_seen = max([*seen, ended if entry.role == phases.DRIVER else 0])
        children = tuple(processes[child] for child in entry.children)
        processes[entry] = replace(
            _process(entry, roles, own_counters, children, began, last_seen),
            sampled=tuple(sampled.threads[entry.directory.name]),
        )
    entries.sort(key=lambda entry: roster.display_order(entry, list(labels)))

    def noted(key: str) -> list[Note]:
        return [note for entry in entries for note in entry.noted(key)]

    def training(entry: Entry, note: Note) -> Training:
        key = entry, note["training"]
        actors = tuple(processes[each] for each in entries if each.works_for == key)
        place = note.get("built_at") or next((each["tuned_at"] for each in noted("tuned_at")), None)
        resumed = (each["at"] for each in entry.noted("resumed") if each["resumed"] == key[1])
        return replace(
            _training(note, labels[key], processes[entry], actors),
            built_at=(place[0], place[1]) if place else None,
            results_folder=note.get("results_folder"),
            resumed_at=next(resumed, 0),
        )

    untraced = {n["called"]: n["class_name"] for n in noted("called") if n["called"] not in roles}
    last_edges = [lane.edges[-1] for process in processes.values() for lane in process.lanes]
    return Run(
        directory=directory,
        program=tuple(manifest["program"]),
        argument_count=manifest["argument_count"],
        overridden=tuple(manifest.get("overridden", ())),
        live=not ending and _is_running(manifest["launcher"]),
        exit_code=ending.get("exit_code"),
        stopped_early=bool(noted("stopped")),
        seconds=float(max([ended, *last_edges])),
        span_cost=manifest.get("span_cost", 0) * NANOSECOND,
        processes=tuple(processes[entry] for entry in entries),
        trainings=tuple(training(entry, note) for entry in entries for note in entry.trainings),
        nodes=tuple(monitor.node for monitor in monitored),
        cluster=next((note["cluster"] for note in noted("cluster")), {}),
        trial_needs=tuple(note["trial_needs"] for note in noted("trial_needs")),
        refusal=next((note["refused"] for note in noted("refused")), None),
        attached=manifest.get("attached", False),
        debugged=bool(noted("debugger")),
        calls_phase=manifest.get("calls"),
        landmarks=sampled.landmarks,
        untraced_actors=tuple(untraced.values()),
        missing_hooks=tuple(sorted({note["missing"] for note in noted("missing")})),
        problems=(
            *(f"{e.name}: {note['problem']}" for e in entries for note in e.noted("problem")),
            *(problem for monitor in monitored for problem in monitor.problems),
            *sampled.problems,
        ),
    )  # fmt: skip


def _is_running(launcher: Note) -> bool:
    try:
        process = psutil.Process(launcher["pid"])
        same = abs(process.create_time() - launcher["created"]) < 1
        return bool(same and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _process(
    entry: Entry,
    roles: Mapping[str | None, str],
    counters: Mapping[str, Series],
    children: tuple[Process, ...],
    began: int,
    last_seen: float,
) -> Process:
    def saying_whom(site: Site) -> Site:
        role = roles.get(site.peer)
        return site._replace(detail=roster.ROLE_NAMES[role]) if role and not site.detail else site

    sites = {number: saying_whom(site) for number, site in entry.sites.items()}
    lanes = []
    for note in entry.noted("lane"):
        content = read_bytes(entry.directory / f"{records.LANE_PREFIX}{note['lane']:d}.bin")
        thread = re.sub(r"^Dummy-\d+$", "actor thread", note["thread"])
        if lane := decode_lane(content, thread, sites, began, last_seen):
            notes = (each for each in entry.noted("closeup") if each["closeup"] == note["lane"])
            lanes.append(replace(lane, close_ups=tuple(close_up(each, began) for each in notes)))
    return Process(
        name=entry.name,
        role=entry.role,
        node=entry.facts["node"],
        pid=entry.facts["pid"],
        actor=entry.facts.get("actor", ""),
        lanes=tuple(lanes),
        counters=counters,
        models={note["model"]: note for note in entry.noted("model")},
        children=children,
        sampled=(),
    )


def _training(note: Note, label: str, process: Process, actors: tuple[Process, ...]) -> Training:
    def is_iteration(site: Site) -> bool:
        return site.kind == records.CYCLE and site.training == note["training"]

    found = [lane.spans_of(lane.nodes(lambda p: is_iteration(p[-1]))) for lane in process.lanes]
    spans = np.sort(np.concatenate([np.zeros(0, SPAN_COLUMNS), *found]), order="start")
    spans = spans[(spans["tag"] > 0) & ~spans["open"] & (spans["end"] > spans["start"])]
    return Training(
        label=label,
        algorithm=note["algorithm"],
        bases=tuple(note["bases"]),
        trial=note["of_trial"],
        asynchronous=note["asynchronous"],
        settings=note["settings"],
        ray_version=note["ray_version"],
        process=process,
        number=note["training"],
        actors=actors,
        iterations=Intervals(spans["start"], spans["end"]),
        env_steps=spans["tag"] - 1.0,
    )
