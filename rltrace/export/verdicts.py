"""Findings, predictions and comparisons, in words."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from rltrace.analysis.advice import Advice, code_for
from rltrace.analysis.findings.evidence import WORTHWHILE, Finding
from rltrace.analysis.prediction import layout, search
from rltrace.analysis.prediction.model import Model, Prediction
from rltrace.analysis.samples import HotLine
from rltrace.analysis.words import duration, number, percent
from rltrace.export.text import ALERT, BOLD, DIM, paragraph
from rltrace.export.wording import gain
from rltrace.model.run import Command

if TYPE_CHECKING:  # It loads scipy, which the report has no use for.
    from rltrace.analysis.comparison import Comparison

CODE = "cyan"
CHANGES_LEARNING = "This changes what is learned, so check the returns."
MAX_PHASES = 10


def assignments(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _code(settings: Mapping[str, Any], indent: int) -> Iterator[Text]:
    for line in code_for(settings).splitlines():
        yield Text(" " * indent + line, CODE)


def finding(found: Finding, command: Command | None) -> Iterator[Text]:
    """The first line is never wrapped, and starts with the place, so that IDEs link it."""
    where = f"{found.file}:{found.line}: " if found.file else ""
    yield Text.assemble(where, ("warning: ", ALERT), (found.message, BOLD), f" [{found.rule}]")
    yield from paragraph(" ".join(found.evidence), indent=4)
    yield from (hot_line(line, line.share_of_phase, f"of {line.phase}") for line in found.lines)
    for each in found.advice:
        yield from _advice(each)
    if found.advice and command:
        yield Text(f"    Check it:  {command.checking(found.advice[0].set)}", DIM)


def hot_line(line: HotLine, share: float, of_what: str) -> Text:
    calling = f", calling {line.calling}" if line.calling else ""
    return Text(
        f"    {line.file}:{line.line}: {percent(share)} {of_what}, in {line.function}{calling}"
    )


def _advice(advice: Advice) -> Iterator[Text]:
    lead = (
        f"Should give {gain(advice.speedup, advice.low, advice.high)}" if advice.speedup else "Try"
    )
    yield from paragraph(
        f"{lead}{', but changes what is learned' * advice.changes_learning}:", indent=4
    )
    yield from _code(advice.set, 8)


def prediction(found: Prediction, model: Model, wishes: Mapping[str, Any]) -> Iterator[Text]:
    pace = model.budget.steps_per_second
    yield Text(f"{gain(found.speedup, found.low, found.high)} with {assignments(wishes)}", BOLD)
    yield Text(f"From {number(pace)} to about {number(pace * found.speedup)} steps/s.")
    if found.doubts:
        yield from paragraph(f"The range is wider because {'; '.join(found.doubts)}.", DIM)
    if found.changes_learning:
        yield Text(CHANGES_LEARNING, ALERT)
    only_more_cores = wishes.keys() == {layout.CORES} and wishes[layout.CORES] > model.before.cores
    if only_more_cores and (filled := search.best(model, **wishes)):
        more = model.predict(filled)
        if more.speedup > WORTHWHILE * found.speedup:
            yield from paragraph(
                f"To use those cores: {gain(more.speedup, more.low, more.high)} with"
            )
            yield from _code(more.set, 4)
    if found.set:
        yield Text()
        yield from _code(found.set, 4)
        yield Text()
        if found.set.keys() - wishes.keys():
            yield Text(
                "The added settings keep learning as it is, or let Ray start every actor.", DIM
            )
        yield Text(f"Check it:  {model.run.command.checking(found.set)}", DIM)


def _change(found: "Comparison") -> str:
    before, after = map(number, found.steps_per_second)
    return f"{gain(found.speedup, found.low, found.high)}: from {before} to {after} steps/s"


def _unfairness(found: "Comparison") -> Iterator[Text]:
    if not found.is_fair:
        taken = "{:.1f} cores from the first run and {:.1f}".format(*found.outside_cores)
        yield from paragraph(
            f"Other programs took {taken} from the second; repeat both on a quiet machine.", ALERT
        )


def comparison(found: "Comparison") -> Iterator[Text]:
    yield Text(_change(found), BOLD)
    counts = "{} and {} iterations".format(*found.iterations)
    if found.low is None:
        yield from paragraph("Too few steady iterations to tell this from noise.", ALERT)
    else:
        yield from paragraph(
            f"That is {'beyond' if found.significant else 'within'} the noise of {counts}."
        )
    yield from _unfairness(found)
    if found.changes_learning:
        rates = "from {:.3g} to {:.3g}".format(*found.updates_per_step)
        yield from paragraph(
            f"Updates per env step went {rates}, so the runs do not learn alike.", ALERT
        )
    yield Text()
    yield from _changed_phases(found)
    for key, (was, now) in found.settings.items():
        yield Text(f"{key}: {was} -> {now}")
    if not found.settings:
        yield Text("No recorded setting differs.")


def _changed_phases(found: "Comparison") -> Iterator[Text]:
    least = 0.001 * sum(each.before for each in found.phases.values())
    changed = [(phase, each) for phase, each in found.phases.items() if abs(each.change) >= least]
    if not changed:
        return
    yield Text(f"{'for the same env steps':24}{'before':>10}{'after':>10}{'change':>11}", DIM)
    for phase, each in changed[:MAX_PHASES]:
        change = ("+" if each.change > 0 else "-") + duration(abs(each.change))
        row = f"{phase[:23]:24}{duration(each.before):>10}{duration(each.after):>10}"
        yield Text.assemble(row, (f"{change:>11}", "red" if each.change > 0 else "green"))
    yield Text()


def winner(
    settings: Mapping[str, Any],
    measured: "Comparison | None",
    runs: tuple[Path, Path],
    trials: int,
) -> Iterator[Text]:
    yield Text()
    baseline, best = (shlex.quote(str(run)) for run in runs)
    if not measured:
        tried = (
            "None of the trials was clearly faster"
            if trials
            else "No other way to spread the work was tried"
        )
        yield Text(f"{tried}; keep the config as it is.", BOLD)
        yield Text(f"See what takes the time:  rltrace report {baseline}")
        return
    yield Text(f"Measured {_change(measured)}", BOLD)
    yield from _unfairness(measured)
    yield Text()
    yield from _code(settings, 4)
    yield Text()
    yield Text(f"Details:  rltrace compare {baseline} {best}", DIM)
