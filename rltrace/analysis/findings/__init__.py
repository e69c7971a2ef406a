"""Rules, each a pure function that returns a Finding or None. docs/findings.md explains them."""

from dataclasses import replace

from rltrace.analysis import samples
from rltrace.analysis.budget import Budget
from rltrace.analysis.findings import gpus, lines, machines, schedule, shares, stuck, trends
from rltrace.analysis.findings.evidence import Evidence, Finding
from rltrace.model.run import Run

LEAST_STEADY_ITERATIONS = 2

RULES = (
    shares.slow_env, shares.slow_reset, shares.slow_inference, shares.slow_connector,
    shares.slow_callback, shares.small_inference_batch, shares.learner_bound, shares.sync_cost,
    shares.evaluation_cost, schedule.straggler, schedule.sample_timeout, schedule.oversubscribed,
    schedule.idle_cores, schedule.starved_learner, schedule.dropped_batches, trends.slowdown,
    trends.memory_growth, machines.idle_node, machines.slow_node,
    gpus.gpu_idle, gpus.gpu_unused, gpus.gpu_launch_bound, gpus.gpu_transfer, gpus.gpu_contended,
)  # fmt: skip

SLOW_SAMPLING = ("slow-env", "slow-reset", "slow-inference", "slow-connector", "slow-callback")

# When both fire for one cause, the key takes over those listed. More specific rules come first.
EXPLAINS = {
    "sample-timeout": (*SLOW_SAMPLING, "straggler", "idle-cores", "small-inference-batch"),
    "stall": (*SLOW_SAMPLING, "straggler", "learner-bound"),
    "slowdown": (*SLOW_SAMPLING, "learner-bound", "sync-cost"),
    "slow-node": ("straggler",),
    "straggler": (*SLOW_SAMPLING, "idle-cores"),
    "starved-learner": (*SLOW_SAMPLING, "idle-cores", "small-inference-batch"),
    "dropped-batches": ("learner-bound",),
    "slow-inference": ("small-inference-batch", "idle-cores"),
    "slow-connector": ("small-inference-batch", "idle-cores"),
    "sync-cost": ("small-inference-batch",),
    **dict.fromkeys(
        ("slow-env", "slow-reset", "slow-callback", "small-inference-batch"), ("idle-cores",)
    ),
}
# These are about part of a phase's time, and explain its share only if that part is most of it.
PARTIAL = ("stall", "straggler")
NOT_CURED_BY_SETTINGS = ("stall", "slowdown")


def is_long_enough(budget: Budget) -> bool:
    return int((~budget.warmup).sum()) >= LEAST_STEADY_ITERATIONS


def findings_of(run: Run, budgets: list[Budget]) -> list[Finding]:
    """Ordered by what fixing each would gain."""
    findings = [stuck.unschedulable(run), *(lines.from_samples_alone(run) if run.attached else ())]
    for budget in budgets:
        found = [stuck.stall(budget)]
        if is_long_enough(budget):
            evidence = Evidence(run, budget)
            found += [rule(evidence) for rule in RULES]
        merged = _merged({finding.rule: finding for finding in found if finding})
        training = budget.training
        hot = samples.hot_lines(run, (training.process, *training.actors), budget.intervals)
        findings += [lines.with_lines(each, hot).of(training) for each in merged]
    return sorted(filter(None, findings), key=lambda finding: -finding.gain)


def _merged(found: dict[str, Finding]) -> list[Finding]:
    for rule, explained in reversed(EXPLAINS.items()):
        for other in explained:
            if rule in found and other in found and _same_cause(found[rule], found[other]):
                found[rule] = _absorbing(found[rule], found.pop(other))
    return list(found.values())


def _same_cause(specific: Finding, general: Finding) -> bool:
    if (
        specific.phase
        and general.phase
        and specific.phase != general.phase
        and specific.rule != "sample-timeout"
    ):
        return False
    return specific.rule not in PARTIAL or 1 - 1 / specific.gain >= (1 - 1 / general.gain) / 2


def _absorbing(specific: Finding, general: Finding) -> Finding:
    located = specific if specific.file else general
    adds_a_place = general.phase and not specific.phase
    return replace(
        specific,
        gain=max(specific.gain, general.gain),
        evidence=specific.evidence + [f"Also, {general.message}."] * bool(adds_a_place),
        advice=specific.advice
        or ([] if specific.rule in NOT_CURED_BY_SETTINGS else general.advice),
        file=located.file,
        line=located.line,
        also=[*specific.also, general.rule, *general.also],
    )
