"""Rules about who waits for whom, and about cores."""

import math

import numpy as np

from rltrace import phases, records
from rltrace.analysis import advice, crowding, paths, pipeline, totals
from rltrace.analysis.breakdown import calls_of
from rltrace.analysis.findings.evidence import MAX_GAIN, Evidence, Finding, name_of, place, without
from rltrace.analysis.prediction import costs, search
from rltrace.analysis.prediction.layout import RUNNERS, is_old_stack
from rltrace.analysis.words import counted, duration, percent
from rltrace.model.run import CallPath, Floats, Process
from rltrace.records import Site

STRAGGLER_RATIO = 1.5
STRAGGLER_SHARE = 0.15
LOST_SHARE = 0.2
LEARNING_SHARE = 0.1  # Below this, torch's threads are not worth changing.
QUEUED_SHARE = 0.25
IDLE_CORES_GAIN = 1.3
STARVED_SHARE = 0.5


def straggler(evidence: Evidence) -> Finding | None:
    training, intervals = evidence.training, evidence.budget.intervals
    runners = [p for p in training.with_role(phases.ENV_RUNNER) if _sampling(evidence, p).all()]
    if len(runners) < 2 or training.asynchronous:
        return None
    # Waiting for a core makes any runner late; that is `oversubscribed`.
    busy = np.array([_sampling(evidence, p) - evidence.queued(p) for p in runners])
    slowest = busy.max(axis=0)
    others = np.maximum((busy.sum(axis=0) - slowest) / (len(runners) - 1), 1e-9)
    share = float((slowest - others).sum() / intervals.seconds.sum())
    if np.median(slowest / others) < STRAGGLER_RATIO or share < STRAGGLER_SHARE:
        return None
    times_last = np.bincount(busy.argmax(axis=0))
    last = runners[times_last.argmax()]
    whom = last.name if times_last.max() >= 0.75 * len(intervals) else "the slowest runner"
    site = _where_it_loses(evidence, last, runners)
    return Finding(
        "straggler",
        f"all wait for {whom}, for {percent(share)} of each iteration",
        without(share),
        [
            f"It samples for {duration(slowest.mean())}; the others for {duration(others.mean())}.",
            f"The difference is in {name_of(site)}.",
            "Even out the envs' work, or use APPO, which does not wait.",
        ],
        process=last.name,
        phase=site.phase,
        **place(site),
    )


def _sampling(evidence: Evidence, runner: Process) -> Floats:
    columns = (
        (lane, lane.own[:, lane.nodes(costs.in_sample)].sum(axis=1)) for lane in runner.lanes
    )
    intervals = evidence.budget.intervals
    return sum(
        (lane.during(column, intervals) for lane, column in columns), np.zeros(len(intervals))
    )


def _where_it_loses(evidence: Evidence, last: Process, runners: list[Process]) -> Site:
    def excess(site: Site) -> float:
        seconds = {
            runner: totals.during(
                runner.lanes, evidence.budget.intervals, lambda p: p[-1] == site
            ).self_seconds
            for runner in runners
        }
        return seconds[last] - min(seconds.values())

    return max(
        {lane.sites[n] for lane in last.lanes for n in lane.nodes(costs.in_sample)}, key=excess
    )


def sample_timeout(evidence: Evidence) -> Finding | None:
    training, budget = evidence.training, evidence.budget
    timeout = training.settings.get("sample_timeout_s")
    if not timeout or training.asynchronous or not training.remote_runners:
        return None

    def is_sample(path: CallPath) -> bool:
        return path[-1].phase == phases.SAMPLE and not paths.whole_phase(path)

    spans = [
        lane.spans_of(lane.nodes(is_sample)) for p in costs.samplers(budget) for lane in p.lanes
    ]
    longest = max((float((e["end"] - e["start"]).max(initial=0)) for e in spans), default=0)
    made, received = (
        calls_of(budget, paths.SAMPLING, phases.ENV_STEP).calls / len(budget.intervals),
        evidence.steps,
    )
    if longest < timeout or received > (1 - LOST_SHARE) * made:
        return None
    site, _ = evidence.heaviest(phases.ENV_STEP) or (None, 0)
    lost = percent(1 - received / made) if made else "all"
    changes = {"sample_timeout_s": math.ceil(3 * longest)}
    return Finding(
        "sample-timeout",
        f"sampling times out, and {lost} of the env steps are thrown away",
        min(made / received, MAX_GAIN) if received else MAX_GAIN,
        [f"A sample call takes up to {duration(longest)}, but sample_timeout_s is {timeout:g}.",
         f"Of {made:,.0f} steps made in an iteration, {received:,.0f} arrive."],
        [advice.unpredicted(changes)],
        evidence.host(site).name if site else None,
        phase=phases.ENV_STEP,
        **place(site),
    )  # fmt: skip


def oversubscribed(evidence: Evidence) -> Finding | None:
    training, before = evidence.training, evidence.before
    workers = training.trainers
    queued = {process: float(evidence.queued(process).sum()) for process in workers}
    worst = max(workers, key=queued.__getitem__)
    share = queued[worst] / evidence.budget.intervals.seconds.sum()
    learner = max(workers, key=lambda p: p.models.get(phases.LEARN, {}).get("torch_threads", 0))
    threads = learner.models.get(phases.LEARN, {}).get("torch_threads", 0)
    learning = evidence.stage_share(paths.LEARNING)
    too_many_threads = threads > math.ceil(before.cores) and learning >= LEARNING_SHARE
    if share < QUEUED_SHARE and not too_many_threads:
        return None
    facts = [
        f"The job may use {counted(node.cores, 'core')} of the machine's {node.cpus}, by its "
        + ("cgroup's quota." if node.cores < node.allowed_cpus else "CPU affinity.")
        for node in evidence.run.nodes if node.cores < node.cpus
    ]  # fmt: skip
    pinned = min((each.get("cpus", math.inf) for each in worst.models.values()), default=math.inf)
    if pinned < before.cores:
        facts.append(f"Its CPU affinity holds it to {counted(pinned, 'core')}.")
    facts.append(
        f"{counted(before.runners, 'env runner')} and a learner with "
        f"{counted(threads, 'torch thread')} share {counted(before.cores, 'core')}; "
        f"Ray counts {evidence.run.cluster.get('CPU', before.cores):g}."
    )
    if too_many_threads:
        message = f"torch runs {threads} threads on {counted(before.cores, 'core')}"
        key = records.TORCH_THREADS if learner is training.process else "num_cpus_per_learner"
        advised = [advice.unpredicted({key: max(int(before.cores), 1)})]
        if training.trial and key == records.TORCH_THREADS:
            facts.append("Under Tune, make this call in the trial, as in on_algorithm_init.")
        worst, share = learner, max(share, learning * (1 - before.cores / threads))
    elif (
        taken := crowding.outside_cores(evidence.run, evidence.budget)
    ) >= crowding.NOTICEABLE_CORES:
        message = f"other programs take {taken:.1f} of {counted(before.cores, 'core')}"
        facts = [
            f"So {worst.name} waits for a free core {percent(share)} of the time, which inflates "
            "the figures above. If they need not run, stop them and record again."
        ]
        # Threads that share an operation all wait for the one that has no core.
        is_threaded = threads > 1 and learning >= LEARNING_SHARE and learner is training.process
        advised = [advice.unpredicted({records.TORCH_THREADS: 1})] * is_threaded
    else:
        message = f"{worst.name} waits for a free core {percent(share)} of the time"
        fewer = search.best(evidence, (RUNNERS,)) if evidence.usable else None
        enough = (
            {RUNNERS: math.ceil(before.cores)} if before.runners > math.ceil(before.cores) else None
        )
        is_fewer = fewer and fewer[RUNNERS] < before.runners
        advised = evidence.advise(fewer if is_fewer else enough, at_least=0.95)
    return Finding("oversubscribed", message, without(share), facts, advised, worst.name)


def idle_cores(evidence: Evidence) -> Finding | None:
    if (
        not evidence.usable
        or evidence.node_cpu
        > (evidence.before.cores - 0.5) * evidence.budget.intervals.seconds.sum()
    ):
        return None
    found = evidence.advise(search.best(evidence, (RUNNERS,)), IDLE_CORES_GAIN)
    if not found or found[0].set[RUNNERS] < evidence.before.runners:
        return None
    share = evidence.stage_share(paths.SAMPLING)
    return Finding(
        "idle-cores",
        f"sampling takes {evidence.of_iteration(share)}, and leaves cores unused",
        found[0].speedup or 1,
        [evidence.cpu_use()],
        evidence.spreading(RUNNERS),
    )


def _learner_stage(evidence: Evidence) -> pipeline.Stage | None:
    return next((s for s in evidence.budget.pipeline if s.name == pipeline.LEARNER), None)


def starved_learner(evidence: Evidence) -> Finding | None:
    learner = _learner_stage(evidence)
    if not learner or learner.busy > STARVED_SHARE:
        return None
    limiting = pipeline.limiting(evidence.budget.pipeline)
    aggregators = "num_aggregator_actors_per_learner"
    more = advice.unpredicted(
        {aggregators: 2 * (evidence.training.settings.get(aggregators) or 0) or 1}
    )
    return Finding(
        "starved-learner",
        f"the learner waits for batches {percent(1 - learner.busy)} of the time",
        without(1 - learner.busy),
        [
            f"The pace is set by the {limiting.name}, busy {percent(limiting.busy)}.",
            evidence.cpu_use(),
        ],
        evidence.spreading(RUNNERS)
        if limiting.name == pipeline.RUNNERS or not evidence.before.runners
        else [more] * (not is_old_stack(evidence.training)),
        learner.lanes[0][0].name,
    )


def dropped_batches(evidence: Evidence) -> Finding | None:
    learner, budget = _learner_stage(evidence), evidence.budget
    sampled = calls_of(budget, paths.SAMPLING, phases.ENV_STEP).calls / len(budget.intervals)
    trained = float(budget.useful_steps[budget.typical].mean())
    # A learner with time to spare drops nothing; steps are then merely on their way to it.
    if not learner or learner.busy < STARVED_SHARE or trained >= (1 - LOST_SHARE) * sampled:
        return None
    enough = max(math.ceil(evidence.before.runners * trained / sampled), 1)
    fewer = {RUNNERS: enough} if enough < evidence.before.runners else None
    return Finding(
        "dropped-batches",
        f"{percent(1 - trained / sampled)} of the sampled steps are never learned from",
        min(sampled / trained, MAX_GAIN) if trained else MAX_GAIN,
        [f"Runners sample {sampled:,.0f} steps an iteration; the learner, "
         f"busy {percent(learner.busy)}, gets through {trained:,.0f}."],
        evidence.advise(fewer, at_least=0.95),
        learner.lanes[0][0].name,
    )  # fmt: skip
