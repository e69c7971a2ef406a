"""A collector on every other machine of a Ray cluster, reached through Ray alone.

This connects as a job of its own, so it costs the training's driver nothing and outlives it.
"""

import contextlib
import logging
import os
import secrets
import socket
import time
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter_ns as clock
from typing import Any

from rltrace import records
from rltrace.capture import collector, mirror, pyspy
from rltrace.probe import shipping
from rltrace.probe.store import note_if_possible

PINGS = 8
ANSWER_SECONDS = 5
START_SECONDS = FINISH_SECONDS = 30


def _remote_class(load: Callable[[], str | None]) -> type:
    """Pickled by value, since the other machine can import rltrace only once `load` has run."""

    class RltraceCollector:
        def __init__(self) -> None:
            import importlib
            import pathlib
            import sys

            raw = pathlib.Path(str(load()))
            sys.path.append(str(raw.with_name("code.zip") / "rltrace_extras"))
            self._collector = importlib.import_module("rltrace.capture.collector").Collector(raw)

        def call(self, method: str, *arguments: Any) -> Any:
            return getattr(self._collector, method)(*arguments)

    return RltraceCollector


@dataclass(eq=False)
class Machine:
    actor: Any
    name: str
    ray_cpus: float
    key: str  # of its scratch folder; a host name can be shared, and Ray's node id can change
    copy: Path | None = None  # of its raw/
    pulling: Any = None  # An answer that is late must still be applied, or the copy gets a hole.

    def ask(self, method: str, *arguments: Any) -> Any:
        return self.actor.call.remote(method, *arguments)

    def mirror_into(self, raw: Path) -> None:
        self.copy = raw / f"{records.NODE_PREFIX}{zlib.crc32(self.key.encode())}"
        self.copy.mkdir(exist_ok=True)
        self.note(node=self.name, ray_cpus=self.ray_cpus)

    def note(self, **note: Any) -> None:
        if self.copy:
            note_if_possible(self.copy, **note)


class Cluster:
    def __init__(self, address: str, raw: Path, token: str | None = None) -> None:
        os.environ.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)  # Or it would join a submitted job.
        import ray

        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
        self._ray = ray
        load = shipping.loader(str(raw), token or secrets.token_hex(8), to_other_machines=True)
        self._class = ray.remote(num_cpus=0)(_remote_class(load))
        self._asked: dict[str, str | None] = {ray.get_runtime_context().get_node_id(): None}
        self._names = {"": socket.gethostname()}  # by key
        self._starting: dict[Any, tuple[Any, dict[str, Any]]] = {}
        self.machines: list[Machine] = []

    def newcomers(self, patience: float) -> list[Machine]:
        """Start a collector on each node that has none, and return those that are now ready."""
        strategy = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        for node in self._ray.nodes():
            if node["Alive"] and node["NodeID"] not in self._asked:
                self._asked[node["NodeID"]] = None
                actor = self._class.options(
                    scheduling_strategy=strategy(node["NodeID"], False)
                ).remote()
                self._starting[actor.call.remote("identity")] = actor, node
        found = []
        for answer, identity in self._ready(self._starting, patience):
            actor, node = self._starting.pop(answer)
            host, key = identity or ("", None)
            self._asked[node["NodeID"]] = key
            # Several of Ray's nodes can be on one machine, which may be this one.
            if key and all(machine.key != key for machine in self.machines):
                told_apart = f"{host} ({node['NodeManagerAddress']})"
                self._names.setdefault(key, told_apart if host in self._names.values() else host)
                found.append(Machine(actor, self._names[key], node["Resources"].get("CPU", 0), key))
                self.machines.append(found[-1])
        return found

    def _ready(self, answers: Iterable[Any], patience: float) -> Iterable[tuple[Any, Any]]:
        """Those that arrive in time, with their values; None from a collector that has died."""
        answers = list(answers)
        for answer in (
            self._ray.wait(answers, num_returns=len(answers), timeout=patience)[0]
            if answers
            else ()
        ):
            try:
                yield answer, self._ray.get(answer)
            except self._ray.exceptions.RayError:
                yield answer, None

    def gather(
        self, questions: dict[Machine, tuple[Any, ...]], patience: float = START_SECONDS
    ) -> dict[Machine, Any]:
        """Ask several machines at once. One that does not answer is left out."""
        asked = {machine.ask(*question): machine for machine, question in questions.items()}
        return {
            asked[answer]: value
            for answer, value in self._ready(asked, patience)
            if value is not None
        }

    def lend_pyspy(self, machines: list[Machine]) -> None:
        lacking = self.gather(dict.fromkeys(machines, ("lacks_pyspy",)))
        if (program := pyspy.installed()) and any(lacking.values()):
            content = self._ray.put(Path(program).read_bytes())
            self.gather(
                {machine: ("take_pyspy", content) for machine in machines if lacking.get(machine)}
            )

    def pull(self, raw: Path) -> None:
        for machine in self.machines:
            if machine.copy and machine.pulling is None:
                self._measure_clock(machine)
                machine.pulling = machine.ask("pull", collector.raise_flags(raw, []))
        self._receive(raw)

    def _receive(self, raw: Path) -> None:
        asked = {machine.pulling: machine for machine in self.machines if machine.pulling}
        for answer, news in self._ready(asked, ANSWER_SECONDS):
            machine = asked[answer]
            if news and machine.copy:
                with contextlib.suppress(OSError):  # The answer is kept, and applied next time.
                    mirror.apply(machine.copy, news[0])
                    collector.raise_flags(raw, news[1])
                    machine.pulling = None
            else:
                self.machines.remove(machine)
                # If only the collector died, or Ray was started there again, start another.
                self._asked = {node: key for node, key in self._asked.items() if key != machine.key}

    def _measure_clock(self, machine: Machine) -> None:
        """The fastest of a few round trips; its middle is taken as the moment of the answer."""
        trips = []
        with contextlib.suppress(self._ray.exceptions.RayError):
            for _ in range(PINGS):
                sent = clock()
                theirs = self._ray.get(machine.ask("clock"), timeout=1)
                trips.append((clock() - sent, sent, theirs))
        if trips:
            trip, sent, theirs = min(trips)
            machine.note(clock=theirs, ours=sent + trip // 2, round_trip=trip)

    def finish(self, raw: Path) -> None:
        self.gather(dict.fromkeys(self.machines, ("stop",)), 3 * ANSWER_SECONDS)
        # First any answer that is under way, then one asked for after the end.
        deadline = time.monotonic() + FINISH_SECONDS
        for _ in range(1 + any(machine.pulling for machine in self.machines)):
            self.pull(raw)
            while any(m.pulling for m in self.machines) and time.monotonic() < deadline:
                time.sleep(0.5)
                self._receive(raw)
        for machine in self.machines:
            if machine.pulling is None:
                machine.note(complete=True)

    def clean_up(self) -> None:
        fetched = (machine for machine in self.machines if machine.pulling is None)
        self.gather(dict.fromkeys(fetched, ("clean_up",)), ANSWER_SECONDS)
