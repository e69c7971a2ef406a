"""The report, for a terminal of 80 columns or a log file."""

import shlex
import signal
from collections.abc import Iterator

from rich.text import Text

from rltrace import phases
from rltrace.analysis import paths
from rltrace.analysis.breakdown import PhaseShare, StageShare
from rltrace.analysis.summary import NodeSummary, Pipeline, Summary, TrainingSummary, Typical
from rltrace.analysis.words import counted, duration, number, percent, size
from rltrace.export import verdicts
from rltrace.export.text import ALERT, BOLD, DIM, WIDTH, paragraph

LABEL_WIDTH = 23
BAR_WIDTH = 12
SMALLEST_STAGE = 0.0005
SMALLEST_SHARE = 0.005
SMALLEST_PART = 0.03
SHORTEST_KNOWN = 0.05  # A process is seen only now and then, so less says nothing.
MAX_ROWS = 12
MAX_PARTS = 4
STAGE_COLOURS = {paths.SAMPLING: "green", paths.LEARNING: "blue", paths.SYNC: "magenta"}
LABELS = {phases.LEARN: "rest of the update", phases.EPISODE: "episode bookkeeping"}
MAX_FINDINGS = 8
TOO_SHORT = "This run is too short for advice, which takes two iterations after the warm-up."


def report(summary: Summary, directory: str, command: str) -> Iterator[Text]:
    yield from _ending(summary)
    for training in summary.trainings:
        yield from _training(training)
        yield Text()
        yield from _findings(summary, training, command)
    if summary.sampled:
        yield from paragraph("Phases inferred from sampled stacks, so good to a few percent.", DIM)
        yield Text()
    elif not summary.trainings:
        yield from paragraph("No RLlib algorithm was built, so there are no iterations to split.")
        yield Text()
    if not any(training.typical for training in summary.trainings):
        yield from _whole_run(summary)
    yield from _findings(summary, None, command)
    yield from _hot_lines(summary)
    yield from _unfinished(summary)
    for node in summary.nodes:
        yield from _node(node)
    for note in summary.notes:
        yield from paragraph(f"Note: {note}" + "." * (note[-1] != "?"), ALERT)
    yield Text()
    yield Text.assemble(("Timeline: ", BOLD), f"open {directory}/trace.json.gz in ui.perfetto.dev")
    yield Text.assemble(("Again:    ", BOLD), f"rltrace report {shlex.quote(directory)}")


def _findings(summary: Summary, training: TrainingSummary | None, command: str) -> Iterator[Text]:
    found = [each for each in summary.findings if each.training == (training and training.label)]
    for rank, finding in enumerate(found[:MAX_FINDINGS]):
        yield from verdicts.finding(finding, None if rank else command)
        yield Text()
    if training and training.typical:
        remarks = training.limits.remarks if training.limits else [TOO_SHORT]
        nothing = ["Nothing stands out."] if training.limits and not found else []
        yield from paragraph(" ".join([*nothing, *remarks]))
        yield Text()


def _ending(summary: Summary) -> Iterator[Text]:
    code = summary.exit_code
    if summary.live:
        text = "The script is still running; this is the run so far."
    elif code is None:
        text = "rltrace did not see the script end; this is what was recorded until then."
    elif code < 0:
        names = {number.value: number.name for number in signal.Signals}
        text = f"The script was ended by {names.get(-code, f'signal {-code}')}."
    elif code:
        text = f"The script ended with exit status {code}."
    else:
        return
    yield from paragraph(text, ALERT)
    yield Text()


def _training(training: TrainingSummary) -> Iterator[Text]:
    envs = counted(training.settings.get("num_envs_per_env_runner") or 1, "env")
    runners = (
        counted(training.env_runners, "env runner") if training.env_runners else "local runner"
    )
    layout = "offline data" if training.settings.get("is_offline") else f"{runners} × {envs}"
    typical = training.typical
    if not typical:
        yield from paragraph(f"{training.label} · {layout} · no iteration finished", BOLD)
        return
    pace = f"{counted(typical.iterations, 'iteration')} of {duration(typical.seconds)}"
    speed = f"{number(typical.steps_per_second)} steps/s"
    yield from paragraph(f"{training.label} · {layout} · {pace} · {speed}", BOLD)
    yield from paragraph(_apart(training, typical), DIM)
    yield Text()
    if typical.pipeline:
        yield from _pipeline(typical.pipeline, training)
    for stage in typical.stages:
        yield from _stage(stage, typical, training)


def _apart(training: TrainingSummary, typical: Typical) -> str:
    parts = [f"start-up {duration(training.startup_seconds or 0)}"]
    warmup = [iteration.seconds for iteration in training.iterations if iteration.warmup]
    if typical.steady:
        name = "first iteration" if len(warmup) == 1 else f"{len(warmup)} warm-up iterations"
        parts.append(f"{name} {duration(sum(warmup))}")
    if typical.seconds_between >= SMALLEST_SHARE * typical.seconds:
        parts.append(f"{duration(typical.seconds_between)} between iterations")
    text = f"Apart: {', '.join(parts)}. Tracing cost about {percent(typical.tracing_cost)}."
    return text if typical.steady else f"{text} This is warm-up only."


def _row(label: str, figure: str, share: float, remark: str, colour: str, style: str = "") -> Text:
    name = Text(label, style)
    name.truncate(LABEL_WIDTH, overflow="ellipsis", pad=True)
    eighths = round(min(share, 1) * BAR_WIDTH * 8)
    bar = "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()
    row = Text.assemble(name, (f"{figure:>8}{percent(share):>5} ", style),
                        (bar.ljust(BAR_WIDTH), colour), " ", (remark, DIM))  # fmt: skip
    row.truncate(WIDTH, overflow="ellipsis")
    return row


def _stage(stage: StageShare, typical: Typical, training: TrainingSummary) -> Iterator[Text]:
    whole, colour = typical.seconds, STAGE_COLOURS.get(stage.stage, "cyan")
    shown = [share for share in stage.phases if share.seconds >= SMALLEST_SHARE * whole]
    indent = "  "
    if stage.stage == paths.REST:
        shown += [s for s in stage.phases if s.phase == phases.OTHER and s not in shown]
        indent = ""
    elif stage.seconds >= SMALLEST_STAGE * whole:
        idle = f"{', '.join(stage.idle)} idle" + " meanwhile" * (len(stage.idle) == 1)
        remark = idle if stage.idle and stage.seconds >= SMALLEST_PART * whole else ""
        yield _row(
            stage.stage, duration(stage.seconds), stage.seconds / whole, remark, colour, BOLD
        )
        if len(stage.phases) == 1 and stage.phases[0].phase in paths.WHOLE:
            return
    for share in shown[:MAX_ROWS]:
        label = LABELS.get(share.phase, share.phase)
        parts = [part for part in share.parts if part.seconds >= SMALLEST_PART * whole]
        if parts and parts[0].seconds > 0.99 * share.seconds:
            label += f": {parts.pop(0).name}"
        yield _row(
            indent + label, duration(share.seconds), share.seconds / whole, _per_call(share), colour
        )
        if share.phase == phases.INFERENCE and typical.inference_rows:
            device = training.devices.get(phases.SAMPLE)
            rows = counted(round(typical.inference_rows), "env")
            yield Text(f"{indent}  {rows} a call" + (f", on {device}" if device else ""), DIM)
        for part in parts[:MAX_PARTS]:
            figure = "≈" * part.estimated + duration(part.seconds)
            yield _row(f"{indent}  {part.name}", figure, part.seconds / whole, "", colour, DIM)


def _per_call(share: PhaseShare) -> str:
    if share.mean_seconds is None or share.max_seconds is None:
        return ""
    return f"{duration(share.mean_seconds)} a call, worst {duration(share.max_seconds)}"


def _pipeline(pipeline: Pipeline, training: TrainingSummary) -> Iterator[Text]:
    for stage in pipeline.stages:
        limits = stage.name == pipeline.limiting
        name = stage.name + (f" ({stage.workers})" if stage.workers > 1 else "")
        remark = f"waiting {percent(stage.waiting)}" + ", sets the pace" * limits
        yield _row(name, "busy", stage.busy, remark, "cyan", BOLD if limits else "")
    facts = []
    if pipeline.queue_depth is not None:
        facts.append(f"{number(pipeline.queue_depth)} batches in the learner's queue")
    if pipeline.steps_dropped is not None:
        facts.append(f"{pipeline.steps_dropped:,.0f} steps dropped an iteration")
    yield from paragraph(", ".join(facts), DIM)
    yield Text()
    yield Text(f"An iteration, as spent by the {pipeline.limiting}:", DIM)


def _whole_run(summary: Summary) -> Iterator[Text]:
    for process in summary.processes[:MAX_ROWS]:
        whole = process.seconds_sampled if process.sampled else summary.seconds
        seconds = {
            phase: t.self_seconds if process.sampled else t.seconds
            for phase, t in process.phases.items()
        }
        shown = [
            p for p, t in process.phases.items() if t.calls or seconds[p] > SMALLEST_SHARE * whole
        ]
        if shown:
            yield Text(f"{process.name}, over {duration(whole)}", BOLD)
            for phase in sorted(shown, key=lambda each: -seconds[each])[:MAX_ROWS]:
                totals, remark = process.phases[phase], ""
                if totals.calls:
                    remark = f"{totals.calls:,} × {duration(totals.seconds / totals.calls)}"
                    remark += f", worst {duration(totals.max_seconds)}"
                yield _row(
                    f"  {phase}", duration(seconds[phase]), seconds[phase] / whole, remark, "cyan"
                )
            yield Text()


def _hot_lines(summary: Summary) -> Iterator[Text]:
    named = {(line.file, line.line) for finding in summary.findings for line in finding.lines}
    lines = [line for line in summary.hot_lines if (line.file, line.line) not in named][:MAX_PARTS]
    if lines:
        yield Text(f"{'Other hot' if named else 'Hottest'} lines of your own:", BOLD)
        for line in lines:
            yield verdicts.hot_line(line, line.share, f"of {line.role.replace('_', ' ')} time")
        yield Text()


def _unfinished(summary: Summary) -> Iterator[Text]:
    # An asynchronous algorithm always ends with work under way.
    expected = summary.exit_code == 0 and any(
        t.typical and t.typical.pipeline for t in summary.trainings
    )
    cut_short = [process for process in summary.processes if process.unfinished and not expected]
    for process in cut_short[:MAX_ROWS]:
        chain = " > ".join(span.phase for span in process.unfinished)
        seconds = process.unfinished[-1].seconds
        length = f", for {duration(seconds)}" if seconds >= SHORTEST_KNOWN else ""
        state = "Now" if summary.live else "Unfinished"
        yield from paragraph(f"{state}: {process.name} in {chain}{length}.", ALERT)


def _node(node: NodeSummary) -> Iterator[Text]:
    if node.busy_cores is not None:
        memory = size(node.peak_memory_bytes or 0)
        busy = f"{node.busy_cores:.1f} of {counted(node.cores, 'core')} busy"
        yield Text(f"CPU: {busy}. Memory: {memory} at most.")
    if node.no_gpu:
        yield from paragraph(f"No GPU counters: {node.no_gpu}.")
    for gpu in node.gpus:
        readings = [
            "utilisation unknown"
            if gpu.mean_utilisation is None
            else f"{gpu.mean_utilisation:.0f}% utilised",
            "memory unknown"
            if gpu.peak_memory_bytes is None
            else f"{size(gpu.peak_memory_bytes)} at most",
            "power unknown" if gpu.mean_watts is None else f"{gpu.mean_watts:.0f} W",
        ]
        yield from paragraph(f"GPU {gpu.index} ({gpu.name}): {', '.join(readings)}.")
