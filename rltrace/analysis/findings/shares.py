"""Rules about what takes a large share of the iteration."""

from rltrace import phases
from rltrace.analysis import advice, estimates, paths
from rltrace.analysis.breakdown import calls_of
from rltrace.analysis.findings.evidence import (
    AVOIDABLE_SHARE,
    Evidence,
    Finding,
    culprit_in,
    name_of,
    place,
    without,
)
from rltrace.analysis.prediction import layout, learning, search
from rltrace.analysis.prediction.layout import ENVS, EPOCHS, MINIBATCH, RUNNERS
from rltrace.analysis.words import counted, duration, percent

LARGE_SHARE = 0.3  # for work that training cannot do without
LEARNER_SHARE = 0.65
SLOW_CALL_SECONDS = 1e-3  # Below this, a call's time is mostly overhead, which batching cures.
BATCHING_GAIN = 1.3


def _slow(
    evidence: Evidence, rule: str, phase: str, least: float, first: str, remarks: list[str]
) -> Finding | None:
    site, share = evidence.heaviest(phase) or (None, 0)
    what = name_of(site) if site else phase
    if share < least and phase != phases.CONNECTOR:  # Several policies or envs may share the time.
        what, share = phase, evidence.share(lambda path: culprit_in(path, phase))
    if not site or share < least:
        return None
    return Finding(
        rule,
        f"{what} takes {evidence.of_iteration(share)}",
        without(share),
        [evidence.per_call(site), *remarks, *evidence.if_faster(phase)],
        evidence.spreading(first),
        evidence.host(site).name,
        phase=phase,
        **place(site),
    )


def slow_env(evidence: Evidence) -> Finding | None:
    remarks = []
    if costs := evidence.sampling:
        computing = costs.step_cpu_share
        how = "computes" if computing > 0.5 else "mostly waits"
        remarks = [f"It {how}: {percent(computing)} of its time uses a core. {evidence.cpu_use()}"]
    return _slow(evidence, "slow-env", phases.ENV_STEP, LARGE_SHARE, RUNNERS, remarks)


def slow_reset(evidence: Evidence) -> Finding | None:
    remark = "Build what does not change between episodes once, in __init__."
    return _slow(evidence, "slow-reset", phases.ENV_RESET, AVOIDABLE_SHARE, RUNNERS, [remark])


def slow_inference(evidence: Evidence) -> Finding | None:
    calls = calls_of(evidence.budget, paths.SAMPLING, phases.INFERENCE)
    if calls.seconds < SLOW_CALL_SECONDS * calls.calls:
        return None
    remark = f"Each call serves {counted(evidence.before.envs, 'env')}."
    return _slow(evidence, "slow-inference", phases.INFERENCE, LARGE_SHARE, ENVS, [remark])


def slow_callback(evidence: Evidence) -> Finding | None:
    remark = "Do its work less often, such as once an episode or every few iterations."
    return _slow(evidence, "slow-callback", phases.CALLBACK, AVOIDABLE_SHARE, RUNNERS, [remark])


def slow_connector(evidence: Evidence) -> Finding | None:
    site, _ = evidence.heaviest(phases.CONNECTOR) or (None, 0)
    if site and site.detail:
        return _slow(evidence, "slow-connector", phases.CONNECTOR, AVOIDABLE_SHARE, RUNNERS, [])
    # RLlib's own pieces, which only windows see.
    inside = estimates.inside_phases(evidence.budget)
    pieces = [
        (seconds, name, stage)
        for (stage, phase), named in inside.items() if phase == phases.CONNECTOR
        for name, seconds in named.items() if name != estimates.RLLIB_METRICS
    ]  # fmt: skip
    seconds, name, stage = max(pieces, default=(0, "", ""))
    share, calls = (
        seconds / evidence.budget.seconds,
        calls_of(evidence.budget, stage, phases.CONNECTOR),
    )
    if share < AVOIDABLE_SHARE or calls.seconds < SLOW_CALL_SECONDS * calls.calls:
        return None
    return Finding(
        "slow-connector",
        f"RLlib's {name} takes about {evidence.of_iteration(share)}",
        without(share),
        [f"It runs during {stage}. Large or deeply nested observations make connectors slow."],
        evidence.spreading(RUNNERS),
        phase=phases.CONNECTOR,
    )


def small_inference_batch(evidence: Evidence) -> Finding | None:
    found = evidence.usable and evidence.advise(search.best(evidence, (ENVS,)), BATCHING_GAIN)
    if (
        not found
        or evidence.before.mode == layout.ASYNC
        or found[0].set[ENVS] < evidence.before.envs
    ):
        return None
    per_call = (phases.INFERENCE, phases.CONNECTOR, phases.EPISODE)
    share = evidence.share(
        lambda p: paths.stage_of(p) == paths.SAMPLING and paths.phase_of(p) in per_call
    )
    advised = evidence.spreading(ENVS)
    site, _ = evidence.heaviest(phases.INFERENCE) or (None, 0)
    return Finding(
        "small-inference-batch",
        f"each inference call serves only {counted(evidence.before.envs, 'env')}",
        max(each.speedup or 1 for each in advised),
        [f"Inference, connectors and bookkeeping take {evidence.of_iteration(share)}, "
         "and most of that costs the same for many envs as for one."],
        advised,
        evidence.host(site).name if site else None,
    )  # fmt: skip


def learner_bound(evidence: Evidence) -> Finding | None:
    share = evidence.stage_share(paths.LEARNING)
    found = filter(None, map(evidence.heaviest, learning.UPDATE_PHASES))
    site, largest = max(found, key=lambda each: each[1], default=(None, 0))
    if share < LEARNER_SHARE or not site:
        return None
    before, updates = evidence.before, learning.update_count(evidence.budget)
    process = evidence.host(site)
    device = process.models.get(phases.LEARN, {}).get("device")
    fewer_epochs = {EPOCHS: before.epochs // 2} if before.epochs > 1 else None
    larger = (
        {MINIBATCH: int(4 * before.minibatch)} if 4 * before.minibatch <= before.batch else None
    )
    two_learners = {layout.LEARNERS: 2 * max(before.learners, 1)} if device == "cpu" else None
    return Finding(
        "learner-bound",
        f"learning takes {evidence.of_iteration(share)}",
        without(share),
        [
            f"{updates:,.0f} updates an iteration, on {before.minibatch:,.0f} rows each"
            + (f", on {device}." if device else "."),
            f"The largest part is {name_of(site)}, at {percent(largest)}.",
        ],
        [
            each
            for wishes in (two_learners, larger, fewer_epochs)
            for each in evidence.advise(wishes)
        ],
        process.name,
        phase=site.phase,
        **place(site),
    )


def sync_cost(evidence: Evidence) -> Finding | None:
    share = evidence.stage_share(paths.SYNC)
    if share < AVOIDABLE_SHARE:
        return None
    before, megabytes = evidence.before, 4 * evidence.inference_layers.parameters / 1e6
    rounds = evidence.steps / before.round_steps
    return Finding(
        "sync-cost",
        f"syncing weights and states takes {evidence.of_iteration(share)}",
        without(share),
        [f"A model of {megabytes:.1f} MB is sent after every {before.round_steps:,.0f} env steps, "
         f"at {duration(evidence.budget.in_stage(paths.SYNC) / max(rounds, 1))} a time.",
         "Sample more between syncs, or send the model to fewer runners."],
        evidence.advise({RUNNERS: 0} if before.runners else None) + evidence.spreading(ENVS),
        evidence.training.process.name,
        phase=phases.SYNC,
    )  # fmt: skip


def evaluation_cost(evidence: Evidence) -> Finding | None:
    share = evidence.stage_share(paths.WHOLE[phases.EVALUATE])
    if share < AVOIDABLE_SHARE:
        return None
    settings, rarer = evidence.training.settings, 5
    interval, gain = settings.get("evaluation_interval") or 1, without(share * (1 - 1 / rarer))
    advised = [advice.bounded({"evaluation_interval": rarer * interval}, gain / 1.05, gain * 1.05)]
    in_parallel = settings.get("evaluation_parallel_to_training")
    remark = (
        "It runs beside training, but outlasts it." if in_parallel else "Training waits meanwhile."
    )
    if not in_parallel and evidence.before.cores > evidence.before.samplers:
        hidden = min(share, (1 - share) / interval)
        changes = {
            "evaluation_parallel_to_training": True,
            "evaluation_num_env_runners": settings.get("evaluation_num_env_runners") or 1,
        }
        advised.append(advice.bounded(changes, without(0.7 * hidden), without(hidden)))
    return Finding(
        "evaluation-cost",
        f"evaluation takes {percent(share)} of the time",
        without(share),
        [f"It runs every {counted(interval, 'iteration').removeprefix('1 ')}. {remark}"],
        advised,
        evidence.training.process.name,
        phase=phases.EVALUATE,
    )
