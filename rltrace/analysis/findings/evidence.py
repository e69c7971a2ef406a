"""What a rule is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from rltrace import records
from rltrace.analysis import advice, paths, totals
from rltrace.analysis.advice import Advice
from rltrace.analysis.prediction import search
from rltrace.analysis.prediction.layout import NotModelled
from rltrace.analysis.prediction.model import Model
from rltrace.analysis.samples import HotLine
from rltrace.analysis.words import duration, factor, percent
from rltrace.model.run import CallPath, Floats, Process, Training
from rltrace.records import Site

WORTHWHILE = 1.15
AVOIDABLE_SHARE = 0.15
MAX_GAIN = 100.0

Test = Callable[[CallPath], object]


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    gain: float  # the most that fixing it would speed training up
    evidence: list[str]
    advice: list[Advice] = field(default_factory=list)
    process: str | None = None
    file: str | None = None
    line: int | None = None
    training: str | None = None
    phase: str | None = None  # where the time goes, if to one phase
    lines: list[HotLine] = field(default_factory=list)  # with --stacks, the hottest in the phase
    also: list[str] = field(default_factory=list)  # rules that fired for the same cause

    def of(self, training: Training) -> "Finding":
        """One that is about no code of the user's points at where the config takes effect."""
        file, line = (self.file, self.line) if self.file else training.built_at or (None, None)
        return replace(self, training=training.label, file=file, line=line)


def without(share: float) -> float:
    """The speed-up from removing this share of the time."""
    return 1 / max(1 - share, 1 / MAX_GAIN)


def place(site: Site | None) -> dict[str, Any]:
    return {"file": site.file, "line": site.line} if site and site.file else {}


def name_of(site: Site) -> str:
    return site.function or (f"{site.phase} ({site.detail})" if site.detail else site.phase)


def culprit_in(path: CallPath, phase: str) -> Site | None:
    """Of the path's sites in this phase, the most telling: the user's own, or the innermost."""
    sites = [] if paths.whole_phase(path) else [site for site in path if site.phase == phase]
    return max(reversed(sites), key=lambda site: (bool(site.file), bool(site.detail)), default=None)


class Evidence(Model):
    """One training's budget and prediction model, with what several rules ask of them."""

    def share(self, wanted: Test) -> float:
        """Of a typical iteration, outside evaluation, checkpoints and start-up."""
        spent = self.budget.spent(lambda path: not paths.whole_phase(path) and wanted(path))
        return spent / self.budget.seconds

    def stage_share(self, stage: str) -> float:
        return self.budget.in_stage(stage) / self.budget.seconds

    def heaviest(self, phase: str) -> tuple[Site, float] | None:
        """Of the phase's sites, that with the largest share."""
        shares: dict[Site, float] = {}
        for path, seconds in self.budget.mean.items():
            if site := culprit_in(path, phase):
                shares[site] = shares.get(site, 0) + seconds / self.budget.seconds
        return max(shares.items(), key=lambda item: item[1], default=None)

    def calls(self, site: Site) -> totals.Totals:
        def is_site(path: CallPath) -> bool:
            return path[-1] == site and site not in path[:-1] and not paths.whole_phase(path)

        return totals.during(self.budget.lanes, self.budget.intervals, is_site)

    def per_call(self, site: Site) -> str:
        calls = self.calls(site)
        if not calls.calls:  # One call that outlasts the iterations, or a wait with no count.
            return f"{duration(calls.seconds / len(self.budget.intervals))} an iteration."
        count = calls.calls / len(self.budget.intervals)
        mean = calls.seconds / calls.calls
        worst = duration(max(calls.max_seconds, mean))
        figure = f"{count:,.0f}" if count >= 1 else f"{count:.2g}"
        noun = "call" if figure == "1" else "calls"
        return f"{figure} {noun} an iteration, {duration(mean)} each, worst {worst}."

    def host(self, site: Site) -> Process:
        """The process that spends most time in a site."""

        def seconds(process: Process) -> float:
            return totals.during(
                process.lanes, self.budget.intervals, lambda p: p[-1] == site
            ).seconds

        return max(self.training.trainers, key=seconds)

    def advise(self, wishes: dict[str, Any] | None, at_least: float = WORTHWHILE) -> list[Advice]:
        try:
            prediction = self.predict(wishes) if wishes else None
        except NotModelled:
            return []
        return (
            [advice.predicted(prediction)] if prediction and prediction.speedup >= at_least else []
        )

    def spreading(self, first: str) -> list[Advice]:
        """The best value for one setting; and the best layout of all, if it is clearly better."""
        if not self.usable:
            return []
        simple = self.advise(search.best(self, (first,)))
        floor = WORTHWHILE * (simple[0].speedup or 1) if simple else WORTHWHILE
        return simple + self.advise(search.best(self), floor)

    def if_faster(self, phase: str) -> list[str]:
        found = self.advise({phase: "2x"}, at_least=1) if self.usable else []
        return [
            f"Making {phase} twice as fast would give {factor(each.speedup or 1)}."
            for each in found
        ]

    def cpu_use(self) -> str:
        cores = self.node_cpu / self.budget.intervals.seconds.sum()
        return f"{max(self.before.cores - cores, 0):.1f} of {self.before.cores:g} cores are free."

    def of_iteration(self, share: float) -> str:
        limiting = self.budget.pipeline and "of the limiting stage's time"
        return f"{percent(share)} {limiting or 'of each iteration'}"

    def queued(self, process: Process) -> Floats:
        """How long it waited for a core in each typical iteration."""
        return process.growth(records.PROCESS_RUN_QUEUE, self.budget.intervals)
