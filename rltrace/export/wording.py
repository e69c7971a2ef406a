"""What the terminal and the page both say, in the same words."""

import signal
from collections.abc import Callable, Iterator, Mapping

from rltrace import phases
from rltrace.analysis import paths
from rltrace.analysis.breakdown import Part, PhaseShare, StageShare
from rltrace.analysis.findings.evidence import WORTHWHILE, Finding
from rltrace.analysis.gpu import idleness
from rltrace.analysis.nodes import NodeShare
from rltrace.analysis.summary import (
    NodeSummary,
    Pipeline,
    ProcessSummary,
    Summary,
    TrainingSummary,
    Typical,
)
from rltrace.analysis.words import counted, duration, factor, number, percent, size

SMALLEST_STAGE = 0.0005
SMALLEST_SHARE = 0.005
SMALLEST_PART = 0.03
SHORTEST_KNOWN = 0.05  # A process is seen only now and then, so less says nothing.
MAX_ROWS = 12
MAX_PARTS = 4
LABELS = {phases.LEARN: "rest of the update", phases.EPISODE: "episode bookkeeping"}
TOO_SHORT = "This run is too short for advice, which takes two iterations after the warm-up."


def ending(summary: Summary) -> str:
    """Empty for a script that ended well."""
    code = summary.exit_code
    if summary.live:
        return "The script is still running; this is the run so far."
    if code is None:
        return "rltrace did not see the script end; this is what was recorded until then."
    if code < 0:
        names = {each.value: each.name for each in signal.Signals}
        return f"The script was ended by {names.get(-code, f'signal {-code}')}."
    return f"The script ended with exit status {code}." if code else ""


def layout(training: TrainingSummary) -> str:
    if training.settings.get("is_offline"):
        return "offline data"
    runners = (
        counted(training.env_runners, "env runner") if training.env_runners else "local runner"
    )
    return f"{runners} × {counted(training.settings.get('num_envs_per_env_runner') or 1, 'env')}"


def verdict(training: TrainingSummary, findings: list[Finding]) -> str:
    if not (typical := training.typical):
        return "No iteration finished."
    largest = max(typical.stages, key=lambda stage: stage.seconds)
    share = percent(largest.seconds / typical.seconds)
    lead = f"{largest.stage.capitalize()} takes {share} of each iteration."
    if typical.pipeline:
        lead = f"The pace is set by the {typical.pipeline.limiting}."
    advised = [
        each for found in findings if found.training == training.label for each in found.advice
    ]
    best = max((each.speedup or 1 for each in advised if not each.changes_learning), default=1)
    return f"{lead} A change of config should give {factor(best)}." if best >= WORTHWHILE else lead


def gain(speedup: float, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return factor(speedup)
    return f"{factor(speedup)} ({factor(low)[:-1]}–{factor(high)[:-1]})"


def limits(training: TrainingSummary, findings: list[Finding]) -> str:
    if not training.limits:
        return TOO_SHORT
    is_healthy = all(finding.training != training.label for finding in findings)
    return " ".join(["Nothing stands out."] * is_healthy + training.limits.remarks)


def shown_phases(stage: StageShare, whole: float) -> list[PhaseShare]:
    """`other` always, so that its size is never a guess; none where the stage says it all."""
    if len(stage.phases) == 1 and stage.phases[0].phase in paths.WHOLE:
        return []
    shown = [
        s for s in stage.phases if max(s.seconds, s.gpu_seconds or 0) >= SMALLEST_SHARE * whole
    ][:MAX_ROWS]
    other = [s for s in stage.phases if s.phase == phases.OTHER and stage.stage == paths.REST]
    return shown + [share for share in other if share not in shown]


def label_and_parts(share: PhaseShare, whole: float) -> tuple[str, list[Part]]:
    label = LABELS.get(share.phase, share.phase)
    parts = [part for part in share.parts if part.seconds >= SMALLEST_PART * whole]
    if parts and not parts[0].estimated and parts[0].seconds > 0.99 * share.seconds:
        label += f": {parts.pop(0).name}"
    return label, parts[:MAX_PARTS]


def idle(stage: StageShare, whole: float) -> str:
    if not stage.idle or stage.seconds < SMALLEST_PART * whole:
        return ""
    return f"{', '.join(stage.idle)} idle" + " meanwhile" * (len(stage.idle) == 1)


def per_call(share: PhaseShare) -> str:
    """Or, where calls only queue work for a GPU, how long that work takes."""
    if share.gpu_seconds is not None:
        return f"GPU time ≈{duration(share.gpu_seconds)}"
    if share.mean_seconds is None or share.max_seconds is None:
        return ""
    return f"{duration(share.mean_seconds)} a call, worst {duration(share.max_seconds)}"


def queue(pipeline: Pipeline) -> str:
    facts = []
    if pipeline.queue_depth is not None:
        facts.append(f"{number(pipeline.queue_depth)} batches in the learner's queue")
    if pipeline.steps_dropped is not None:
        facts.append(f"{pipeline.steps_dropped:,.0f} steps dropped an iteration")
    return ", ".join(facts)


def phase_rows(
    process: ProcessSummary, summary: Summary
) -> tuple[float, list[tuple[str, float, str]]]:
    """For a run without iterations: the time observed, and each phase's seconds and calls."""
    whole = process.seconds_sampled if process.sampled else summary.seconds
    rows = []
    for phase, totals in process.phases.items():
        if totals.calls:
            mean, worst = duration(totals.seconds / totals.calls), duration(totals.max_seconds)
            rows.append((phase, totals.seconds, f"{totals.calls:,} × {mean}, worst {worst}"))
        elif totals.self_seconds > SMALLEST_SHARE * whole:
            rows.append((phase, totals.self_seconds, ""))
    return whole, sorted(rows, key=lambda row: -row[1])[:MAX_ROWS]


def resources(node: NodeSummary) -> Iterator[str]:
    if node.busy_cores is not None:
        busy = f"{node.busy_cores:.1f} of {counted(node.cores, 'core')} busy"
        yield f"CPU: {busy}. Memory: {size(node.peak_memory_bytes or 0)} at most."
    if node.no_gpu:
        yield f"No GPU counters: {node.no_gpu}."
    for gpu in node.gpus:
        use, memory, watts = gpu.mean_utilisation, gpu.peak_memory_bytes, gpu.mean_watts
        readings = [
            "utilisation unknown" if use is None else f"{use:.0f}% utilised",
            "memory unknown" if memory is None else f"{size(memory)} at most",
            "power unknown" if watts is None else f"{watts:.0f} W",
        ]
        yield f"GPU {gpu.index} ({gpu.name}): {', '.join(readings)}."


def who_is_on(node: NodeShare) -> str:
    roles = (
        role.replace("_", " ") if count == 1 else counted(count, role.replace("_", " "))
        for role, count in node.roles.items()
    )
    return ", ".join(roles) or "nothing"


def _by_stage(figures: Mapping[str, float], show: Callable[[float], str]) -> str:
    shown = [stage for stage in (paths.SAMPLING, paths.LEARNING) if stage in figures]
    return ", ".join(f"{show(figures[stage])} in {stage}" for stage in shown)


def work_of(node: NodeShare) -> str:
    busy = _by_stage(node.busy_during, percent) if node.roles else ""
    sent = " and ".join(f"{size(n)} of {what}" for what, n in node.sent_bytes.items() if n)
    return "; ".join(filter(None, (busy and f"busy {busy}", sent and f"sends {sent}")))


def transfers(typical: Typical) -> str:
    moved = (
        f"{what} {size(each.bytes)} in {duration(each.seconds)}"
        for what, each in typical.transfers.items()
    )
    return f"Moved in an iteration: {', '.join(moved)}."


def gpu_use(typical: Typical) -> Iterator[str]:
    for use in typical.gpus[:MAX_ROWS]:
        throttled = f"; throttled by {' and '.join(use.throttled_by)}" * bool(use.throttled_by)
        text = idleness(use) + throttled
        busy, held = _by_stage(use.busy_during, percent), _by_stage(use.tensor_bytes, size)
        yield (
            f"{text[0].upper()}{text[1:]}."
            + f" It has work for at most {busy}." * bool(busy)
            + f" Tensors reach at least {held}." * bool(held)
        )


def caveats(summary: Summary) -> Iterator[str]:
    """Spans that did not finish, and what is missing from the recording."""
    # An asynchronous algorithm always ends with work under way.
    expected = summary.exit_code == 0 and any(
        t.typical and t.typical.pipeline for t in summary.trainings
    )
    for process in [each for each in summary.processes if each.unfinished and not expected][
        :MAX_ROWS
    ]:
        chain = " > ".join(span.phase for span in process.unfinished)
        seconds = process.unfinished[-1].seconds
        length = f", for {duration(seconds)}" if seconds >= SHORTEST_KNOWN else ""
        yield f"{'Now' if summary.live else 'Unfinished'}: {process.name} in {chain}{length}."
    for note in summary.notes:
        yield f"Note: {note}" + "." * (note[-1] != "?")
