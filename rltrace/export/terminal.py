"""The report, for a terminal of 80 columns or a log file."""

import shlex
from collections.abc import Iterator

from rich.text import Text

from rltrace import phases
from rltrace.analysis import paths
from rltrace.analysis.breakdown import StageShare
from rltrace.analysis.summary import Pipeline, Summary, TrainingSummary, Typical
from rltrace.analysis.words import counted, duration, number, percent
from rltrace.export import verdicts, wording
from rltrace.export.text import ALERT, BOLD, DIM, WIDTH, paragraph
from rltrace.model.run import Command

LABEL_WIDTH = 23
BAR_WIDTH = 12
MAX_FINDINGS = 8
STAGE_COLOURS = {paths.SAMPLING: "green", paths.LEARNING: "blue", paths.SYNC: "magenta"}
PLAIN_COLOUR = "cyan"


def report(summary: Summary, directory: str, command: Command) -> Iterator[Text]:
    yield from _block(wording.ending(summary), ALERT)
    for training in summary.trainings:
        yield from _training(training)
        yield Text()
        yield from _findings(summary, training.label, command)
        yield from _block(wording.limits(training, summary.findings)) if training.typical else ()
    if summary.sampled:
        yield from _block("Phases inferred from sampled stacks, so good to a few percent.", DIM)
    elif not summary.trainings:
        yield from _block("No RLlib algorithm was built, so there are no iterations to split.")
    if not any(training.typical for training in summary.trainings):
        yield from _whole_run(summary)
    yield from _findings(summary, None, command)
    yield from _hot_lines(summary)
    for node in summary.nodes[: wording.MAX_ROWS]:
        several = len(summary.nodes) > 1
        yield from [Text(f"node {node.name}", BOLD)] * several
        for line in wording.resources(node):
            yield from paragraph(line, indent=2 * several)
    for line in wording.caveats(summary):
        yield from paragraph(line, ALERT)
    yield Text()
    yield Text.assemble(("Page and timeline:  ", BOLD), f"rltrace view {shlex.quote(directory)}")


def _block(text: str, style: str = "") -> Iterator[Text]:
    if text:
        yield from paragraph(text, style)
        yield Text()


def _row(label: str, figure: str, share: float, remark: str, colour: str, style: str = "") -> Text:
    name = Text(label, style)
    name.truncate(LABEL_WIDTH, overflow="ellipsis", pad=True)
    eighths = round(min(share, 1) * BAR_WIDTH * 8)
    bar = ("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()).ljust(BAR_WIDTH)
    figures = f"{figure:>8}{percent(share):>5} "
    row = Text.assemble(name, (figures, style), (bar, colour), " ", (remark, DIM))
    row.truncate(WIDTH, overflow="ellipsis")
    return row


def _training(training: TrainingSummary) -> Iterator[Text]:
    title, typical = f"{training.label} · {wording.layout(training)}", training.typical
    if not typical:
        yield from paragraph(f"{title} · no iteration finished", BOLD)
        return
    pace = f"{counted(typical.iterations, 'iteration')} of {duration(typical.seconds)}"
    yield from paragraph(f"{title} · {pace} · {number(typical.steps_per_second)} steps/s", BOLD)
    yield from _block(_apart(training, typical), DIM)
    if typical.pipeline:
        yield from _pipeline(typical.pipeline)
    for stage in typical.stages:
        yield from _stage(stage, typical, training)
    for line in wording.gpu_use(typical):
        yield from paragraph(line)
    if len(typical.nodes) > 1:
        yield Text()
        for node in typical.nodes[: wording.MAX_ROWS]:
            yield _row(f"node {node.node}", "busy", node.busy, "", PLAIN_COLOUR, BOLD)
            facts = filter(None, (wording.who_is_on(node), wording.work_of(node)))
            yield from paragraph("; ".join(facts), DIM, indent=2)
        yield from paragraph(wording.transfers(typical))


def _apart(training: TrainingSummary, typical: Typical) -> str:
    parts = [f"start-up {duration(training.startup_seconds or 0)}"]
    warmup = [iteration.seconds for iteration in training.iterations if iteration.warmup]
    if typical.steady:
        name = "first iteration" if len(warmup) == 1 else f"{len(warmup)} warm-up iterations"
        parts.append(f"{name} {duration(sum(warmup))}")
    if typical.seconds_between >= wording.SMALLEST_SHARE * typical.seconds:
        parts.append(f"{duration(typical.seconds_between)} between iterations")
    text = f"Apart: {', '.join(parts)}. Tracing cost about {percent(typical.tracing_cost)}."
    return text if typical.steady else f"{text} This is warm-up only."


def _stage(stage: StageShare, typical: Typical, training: TrainingSummary) -> Iterator[Text]:
    whole, colour = typical.seconds, STAGE_COLOURS.get(stage.stage, PLAIN_COLOUR)

    def row(label: str, seconds: float, remark: str = "", style: str = "", mark: str = "") -> Text:
        return _row(label, mark + duration(seconds), seconds / whole, remark, colour, style)

    indent = "" if stage.stage == paths.REST else "  "
    if indent and stage.seconds >= wording.SMALLEST_STAGE * whole:
        yield row(stage.stage, stage.seconds, wording.idle(stage, whole), BOLD)
    for share in wording.shown_phases(stage, whole):
        label, parts = wording.label_and_parts(share, whole)
        yield row(indent + label, share.seconds, wording.per_call(share))
        if share.phase == phases.INFERENCE and typical.inference_rows:
            device = training.devices.get(phases.SAMPLE)
            rows = counted(round(typical.inference_rows), "env")
            yield Text(f"{indent}  {rows} a call" + (f", on {device}" if device else ""), DIM)
        for part in parts:
            yield row(f"{indent}  {part.name}", part.seconds, style=DIM, mark="≈" * part.estimated)


def _pipeline(pipeline: Pipeline) -> Iterator[Text]:
    for stage in pipeline.stages:
        limits = stage.name == pipeline.limiting
        name = stage.name + (f" ({stage.workers})" if stage.workers > 1 else "")
        remark = f"waiting {percent(stage.waiting)}" + ", sets the pace" * limits
        yield _row(name, "busy", stage.busy, remark, PLAIN_COLOUR, BOLD if limits else "")
    yield from paragraph(wording.queue(pipeline), DIM)
    yield Text()
    yield Text(f"An iteration, as spent by the {pipeline.limiting}:", DIM)


def _whole_run(summary: Summary) -> Iterator[Text]:
    for process in summary.processes[: wording.MAX_ROWS]:
        whole, rows = wording.phase_rows(process, summary)
        if rows:
            yield Text(f"{process.name}, over {duration(whole)}", BOLD)
            for phase, seconds, remark in rows:
                yield _row(f"  {phase}", duration(seconds), seconds / whole, remark, PLAIN_COLOUR)
            yield Text()


def _findings(summary: Summary, training: str | None, command: Command) -> Iterator[Text]:
    found = [each for each in summary.findings if each.training == training]
    for rank, finding in enumerate(found[:MAX_FINDINGS]):
        yield from verdicts.finding(finding, None if rank else command)
        yield Text()


def _hot_lines(summary: Summary) -> Iterator[Text]:
    named = {(line.file, line.line) for finding in summary.findings for line in finding.lines}
    if lines := [line for line in summary.hot_lines if (line.file, line.line) not in named]:
        yield Text(f"{'Other hot' if named else 'Hottest'} lines of your own:", BOLD)
        for line in lines[: wording.MAX_PARTS]:
            yield verdicts.hot_line(line, line.share, f"of {line.role.replace('_', ' ')} time")
        yield Text()
