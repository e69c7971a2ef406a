"""Assembles a Run from a run directory."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from rltrace import records
from rltrace.errors import UserError
from rltrace.model import roster
from rltrace.model.causality import Calls
from rltrace.model.counters import Monitored
from rltrace.model.files import NANOSECOND, PLACE, Note, fits, parse_note, read_bytes
from rltrace.model.machines import Machine, machines_of, read_machine
from rltrace.model.roster import Entry
from rltrace.model.run import SPAN_COLUMNS, Intervals, Process, Run, Training
from rltrace.model.stacks import Sampled
from rltrace.records import Site

MANIFEST = {
    "began": int,
    "program": [str],
    "argument_count": int,
    "launcher": {"pid": int, "created": int | float},
}
ENDING = {"exit_code": int, "ended": int}

# Later times can only be damage.
LONGEST_RUN = 366 * 86400
SECONDS_TO_OUTLIVE = 600


def _manifests_in(parent: Path) -> list[Path]:
    return list(parent.glob(f"*/{records.RAW}/{records.MANIFEST}"))


def newest_run(parent: Path) -> Path:
    manifests = _manifests_in(parent)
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


def _manifest(directory: Path) -> Note:
    manifest = parse_note(read_bytes(directory / records.RAW / records.MANIFEST))
    if not isinstance(manifest.get("format"), int):
        if inside := sorted(_manifests_in(directory)):
            raise UserError(f"{directory} is a folder of runs; name one, as {inside[0].parents[1]}")
        cause = "holds no rltrace run" if directory.exists() else "does not exist"
        raise UserError(f"{directory} {cause}; name the directory that `rltrace run` created")
    if manifest["format"] > records.FORMAT:
        raise UserError(f"{directory} has format {manifest['format']}, which is newer than this "
                        f"rltrace reads ({records.FORMAT}); upgrade rltrace")  # fmt: skip
    if not fits(manifest, MANIFEST):
        raise UserError(
            f"{directory}/{records.RAW}/{records.MANIFEST} is damaged; copy the run again"
        )
    return manifest


def _read(directory: Path, manifest: Note) -> Run:
    raw, began = directory / records.RAW, manifest["began"]
    ending = parse_note(read_bytes(raw / records.ENDING))
    if not fits(ending, ENDING) or not 0 <= (ending["ended"] - began) * NANOSECOND < LONGEST_RUN:
        ending = {}
    ended = (ending["ended"] - began) * NANOSECOND if ending else 0
    machines = machines_of(raw, began, ended + SECONDS_TO_OUTLIVE if ending else LONGEST_RUN)
    born = {e: float(m.clock.seconds(e.facts["began"])) for m in machines for e in m.entries}
    entries = sorted(born, key=born.__getitem__)
    roster.relate(entries)
    labels = roster.label_trainings(entries)
    roster.name(entries, labels)
    roles = {entry.facts.get("actor"): entry.role for entry in entries}

    processes: dict[Entry, Process] = {}
    monitored: list[Monitored] = []
    sampled: list[Sampled] = []
    settled = Calls()
    for machine in machines:
        contents = read_machine(machine, roles, ended)
        if processes and (shift := Calls(contents.processes.values()).shift_to_fit(settled)):
            contents = read_machine(
                replace(machine, clock=machine.clock.later_by(shift)), roles, ended
            )
        processes |= contents.processes
        monitored += filter(None, [contents.monitored])
        sampled.append(contents.sampled)
        if machine is not machines[-1]:
            settled.add(contents.processes.values())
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
            built_at=(place[0], place[1]) if place and fits(place, PLACE) else None,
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
        landmarks={key: phase for each in sampled for key, phase in each.landmarks.items()},
        untraced_actors=tuple(untraced.values()),
        missing_hooks=tuple(sorted({note["missing"] for note in noted("missing")})),
        problems=(
            *(f"{e.name}: {problem}" for e in entries for problem in processes[e].problems),
            *(_unwritten(machines) if ending else ()),
            *(problem for each in monitored for problem in each.problems),
            *(problem for each in sampled for problem in each.problems),
        ),
    )  # fmt: skip


def _unwritten(machines: list[Machine]) -> list[str]:
    pattern = f"{records.PROCESS_PREFIX}*/{records.NOTES}"
    count = sum(not file.lstat().st_size for m in machines for file in m.directory.glob(pattern))
    return [f"the records of {count} of the processes could not be written"] * bool(count)


def _is_running(launcher: Note) -> bool:
    try:
        process = psutil.Process(launcher["pid"])
        same = abs(process.create_time() - psutil.boot_time() - launcher["created"]) < 1
        return bool(same and process.status() != psutil.STATUS_ZOMBIE)
    except (psutil.Error, ValueError, OverflowError):
        return False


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
        settings={key: value for key, value in note["settings"].items() if _is_usable(key, value)},
        process=process,
        number=note["training"],
        actors=actors,
        iterations=Intervals(spans["start"], spans["end"]),
        env_steps=spans["tag"] - 1.0,
    )


def _is_usable(key: str, value: object) -> bool:
    return (
        not key.startswith("num_")
        or value == "auto"
        or (isinstance(value, int | float) and value >= 0)
    )
