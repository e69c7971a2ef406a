"""Who each process is, whom it works for, and what to call it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rltrace import phases, records
from rltrace.model.files import Note, read_notes
from rltrace.records import Site

IDENTITY = (
    "pid",
    "node",
    "began",
    "role",
    "actor",
    "class_name",
    "index",
    "trial",
    "forked_from",
    "title",
)
PLUMBING = {phases.SERIALIZE, phases.GC, phases.WAIT}
ROLE_NAMES = {role: role.replace("_", " ") for role in phases.ROLES}

TrainingKey = tuple["Entry", int]


@dataclass(eq=False)
class Entry:
    """A process, as its notes describe it."""

    directory: Path
    notes: list[Note]
    facts: dict[str, Any]
    sites: dict[int, Site]
    role: str
    name: str = ""
    works_for: TrainingKey | None = None
    children: list["Entry"] = field(default_factory=list)

    def noted(self, key: str) -> list[Note]:
        return [note for note in self.notes if key in note]

    @property
    def trainings(self) -> list[Note]:
        return self.noted("algorithm")


def read_entry(directory: Path) -> Entry | None:
    notes = read_notes(directory)
    sites = {
        n["site"]: Site(*(n[f] for f in Site._fields))
        for n in notes
        if n.get("site") and n["phase"]
    }
    for number, site in sites.items():
        if site.kind == records.USER and site.phase in phases.BUILT_IN:
            sites[number] = site._replace(phase=f"{site.phase} (yours)")
    facts: dict[str, Any] = {}
    for note in notes:
        if "site" not in note and "called" not in note:
            facts |= {key: note[key] for key in IDENTITY if key in note}
    seen = {site.phase for site in sites.values()}
    role = facts["role"] if facts.get("role") in phases.ROLES else phases.WORKER
    if "forked_from" in facts and seen & {phases.ENV_STEP, phases.ENV_RESET}:
        role = phases.ENV
    if "pid" not in facts or (
        role == phases.WORKER and not {"actor", "title"} & facts.keys() and seen <= PLUMBING
    ):
        return None
    return Entry(directory, notes, facts, sites, role)


def relate(entries: list[Entry]) -> None:
    """Link forks to their parents, and actors to the training that first called them."""
    by_actor = defaultdict(list)
    by_pid: dict[tuple[str, int | None], Entry] = {}
    for entry in entries:  # Oldest first, so a reused pid finds its latest holder.
        by_actor[entry.facts.get("actor")].append(entry)
        if parent := by_pid.get((entry.facts["node"], entry.facts.get("forked_from"))):
            parent.children.append(entry)
        by_pid[entry.facts["node"], entry.facts["pid"]] = entry

    def enlist(entry: Entry, training: TrainingKey) -> None:
        if entry.works_for is None and not entry.trainings and entry.role != phases.DRIVER:
            entry.works_for = training
            called = [other for n in entry.noted("called") for other in by_actor[n["called"]]]
            for helper in (*entry.children, *called):
                enlist(helper, training)

    for entry in entries:
        for note in entry.noted("called"):
            for actor in by_actor[note["called"]] if note["training"] else ():
                enlist(actor, (entry, note["training"]))
        for child in entry.children if entry.trainings else ():
            enlist(child, (entry, entry.trainings[0]["training"]))


def label_trainings(entries: list[Entry]) -> dict[TrainingKey, str]:
    labels = {
        (entry, note["training"]): note["of_trial"] or note["algorithm"]
        for entry in entries
        for note in entry.trainings
    }
    return dict(zip(labels, _numbered(list(labels.values())), strict=True))


def name(entries: list[Entry], labels: dict[TrainingKey, str]) -> None:
    """Give each a name like "env runner 2"; where there are several trainings, with its own."""
    learners = Counter((e.works_for, e.facts.get("actor")) for e in entries if e.role == "learner")
    learner_counts = Counter(training for training, _ in learners)
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        base, index = ROLE_NAMES[entry.role], entry.facts.get("index")
        if entry.role == phases.WORKER:
            base = entry.facts.get("class_name", base)
        elif entry.role == phases.ALGORITHM and "trial" in entry.facts:
            base = f"trial {entry.facts['trial']}"
        elif index is not None and (
            entry.role != phases.LEARNER or learner_counts[entry.works_for] > 1
        ):
            base = f"{base} {index}"
        label = labels.get(entry.works_for, "") if entry.works_for and len(labels) > 1 else ""
        groups[entry.facts.get("title", base), label].append(entry)

    for (base, label), group in groups.items():
        identities = [entry.facts.get("actor", id(entry)) for entry in group]
        distinct = list(dict.fromkeys(identities))
        names = dict(zip(distinct, _numbered([base] * len(distinct)), strict=True))
        lives: Counter[object] = Counter()
        for entry, identity in zip(group, identities, strict=True):
            remarks = [label] * bool(label) + [f"restart {lives[identity]}"] * bool(lives[identity])
            entry.name = names[identity] + (f" ({', '.join(remarks)})" if remarks else "")
            lives[identity] += 1


def _numbered(names: list[str]) -> list[str]:
    """Tell equal names apart."""
    totals, seen = Counter(names), Counter[str]()
    numbered = []
    for each in names:
        seen[each] += 1
        separator = " #" if each[-1:].isdigit() else " "
        numbered.append(each if totals[each] == 1 else f"{each}{separator}{seen[each]}")
    return numbered


def display_order(entry: Entry, trainings: list[TrainingKey]) -> tuple[Any, ...]:
    """By training, then by machine, then by role."""
    own = (entry, entry.trainings[0]["training"]) if entry.trainings else entry.works_for
    training = trainings.index(own) if own in trainings else len(trainings)
    first = entry.role == phases.DRIVER
    return (
        not first,
        training,
        entry.directory.parent.name.removeprefix("raw").zfill(12),
        phases.ROLES.index(entry.role),
        entry.facts.get("index") or 0,
    )
