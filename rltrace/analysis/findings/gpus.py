"""Rules about GPUs. None rests on NVML's utilisation alone."""

from rltrace import phases
from rltrace.analysis import advice, gpu, paths
from rltrace.analysis.findings.evidence import AVOIDABLE_SHARE, Evidence, Finding, without
from rltrace.analysis.prediction import layout, learning
from rltrace.analysis.prediction.layout import ENVS, LEARNERS, MINIBATCH, RUNNERS
from rltrace.analysis.words import duration, percent, size

IDLE_SHARE = 0.5
LEARNING_SHARE = 0.3  # that makes a GPU that is merely present worth using
STARVED_SHARE = 0.8
COPYING = (phases.CONNECTOR, phases.LEARN_BATCH)
RUNNER_GPUS = "num_gpus_per_env_runner"


def _gpus_key(evidence: Evidence) -> str:
    return "num_gpus" if layout.is_old_stack(evidence.training) else "num_gpus_per_learner"


def gpu_idle(evidence: Evidence) -> Finding | None:
    uses = gpu.gpu_uses(evidence.run, evidence.budget)
    timed = [use for use in uses if use.busy is not None and not use.others_utilisation]
    use = min(timed, key=lambda each: each.busy or 0, default=None)
    if not use or 1 - (use.busy or 0) < IDLE_SHARE:
        return None
    sampling, learned = (evidence.stage_share(stage) for stage in (paths.SAMPLING, paths.LEARNING))
    # Idleness within learning is gpu-launch-bound's subject.
    if not evidence.training.asynchronous and sampling < AVOIDABLE_SHARE:
        return None
    return Finding(
        "gpu-idle",
        gpu.idleness(use),
        without(min(sampling, learned)),
        ["Idleness costs money, not time: only faster sampling, or overlap as in APPO, fills it."],
        evidence.spreading(RUNNERS),
        use.processes[0],
    )


def gpu_unused(evidence: Evidence) -> Finding | None:
    return _unused_by_learner(evidence) or _unused_by_runners(evidence)


def _unused_by_runners(evidence: Evidence) -> Finding | None:
    runners = [p for p in evidence.training.trainers if p.role == phases.ENV_RUNNER]
    devices = {p.models[phases.SAMPLE]["device"] for p in runners if phases.SAMPLE in p.models}
    if devices != {"cpu"} or not evidence.training.settings.get(RUNNER_GPUS):
        return None
    message = "GPUs are reserved for the env runners, but their parameters are on the CPU"
    facts = ["Unless the env itself uses them, free them."]
    advised = [advice.unpredicted({RUNNER_GPUS: 0})]
    return Finding("gpu-unused", message, 1.0, facts, advised, runners[0].name)


def _unused_by_learner(evidence: Evidence) -> Finding | None:
    training, run = evidence.training, evidence.run
    learners = [p for p in (training.process, *training.actors) if phases.LEARN in p.models]
    devices = {process.models[phases.LEARN]["device"] for process in learners}
    reserved = training.settings.get(_gpus_key(evidence)) or 0
    present = int(run.cluster.get("GPU", sum(len(node.gpus) for node in run.nodes)))
    share = evidence.share(learning.is_per_update)
    if devices != {"cpu"} or not (reserved or (present and share >= LEARNING_SHARE)):
        return None
    facts = [f"Updates take {evidence.of_iteration(share)}."]
    if reserved:
        message = "a GPU is reserved for the learner, but its parameters are on the CPU"
        facts.append("Check that torch.cuda.is_available() there; if no GPU is wanted, free it.")
        advised = [advice.unpredicted({_gpus_key(evidence): 0})]
    else:
        message = "there is a GPU, but the learner's parameters are on the CPU"
        in_layers = evidence.learning_layers.seconds(evidence.before.minibatch)
        facts.append(
            f"Its layers take {duration(in_layers)} a pass; under 1 ms a GPU gains little."
        )
        # NCCL refuses two learners on one GPU.
        fewer = {LEARNERS: present} if evidence.before.learners > present else {}
        (planned,) = advice.planned(run, training, fewer)
        advised = [advice.unpredicted(planned.set | {_gpus_key(evidence): 1})]
    return Finding("gpu-unused", message, without(share), facts, advised, learners[0].name)


def gpu_launch_bound(evidence: Evidence) -> Finding | None:
    processes, before = gpu.on_gpu(evidence.budget), evidence.before
    for stage, rows, cure in (
        (
            paths.LEARNING,
            before.minibatch,
            {MINIBATCH: int(min(4 * before.minibatch, before.batch))},
        ),
        (paths.SAMPLING, before.envs, {ENVS: 4 * before.envs}),
    ):
        timed = gpu.device_time(evidence.budget, processes, gpu.during(stage, gpu.is_compute))
        share = evidence.share(gpu.during(stage, lambda path: paths.phase_of(path) in gpu.COMPUTE))
        if timed and timed.starved >= STARVED_SHARE * timed.device and share >= AVOIDABLE_SHARE:
            key = _gpus_key(evidence) if stage == paths.LEARNING else RUNNER_GPUS
            return Finding(
                "gpu-launch-bound",
                f"in {stage}, batches of {rows:,.0f} rows are too small to gain from the GPU",
                without(share),
                [f"For {percent(timed.starved / timed.device)} of that time the GPU finishes each "
                 "kernel before the next is launched. Use larger batches, or try the CPU."],
                [*evidence.advise(cure), advice.unpredicted({key: 0})],
            )  # fmt: skip
    return None


def gpu_transfer(evidence: Evidence) -> Finding | None:
    shares = {}
    for stage in (paths.SAMPLING, paths.LEARNING):
        copies = gpu.during(stage, gpu.is_copy)
        found = [gpu.device_time(evidence.budget, [p], copies) for p in gpu.on_gpu(evidence.budget)]
        # A copy back also waits for the work before it, which is no cost of copying.
        seconds = max((each.host - each.waiting for each in found if each), default=0)
        # Loader threads copy off the critical path, unless they set the pace.
        on_path = evidence.share(gpu.during(stage, lambda path: paths.phase_of(path) in COPYING))
        shares[stage] = min(seconds / evidence.budget.seconds, on_path)
    stage, share = max(shares.items(), key=lambda item: item[1])
    if share < AVOIDABLE_SHARE:
        return None
    on_cpu = [advice.unpredicted({RUNNER_GPUS: 0})]
    aggregators = [advice.unpredicted({"num_aggregator_actors_per_learner": 1})]
    in_sampling = [*evidence.advise({ENVS: 4 * evidence.before.envs}), *on_cpu]
    return Finding(
        "gpu-transfer",
        f"copying to and from the GPU during {stage} takes about {evidence.of_iteration(share)}",
        without(share),
        [f"An observation has {size(evidence.inference_layers.observation_bytes)}. Keep images as "
         "uint8, and convert them in the module, on the GPU."],
        in_sampling if stage == paths.SAMPLING else aggregators * evidence.training.asynchronous,
    )  # fmt: skip


def gpu_contended(evidence: Evidence) -> Finding | None:
    for use in gpu.gpu_uses(evidence.run, evidence.budget):
        if use.others_utilisation:
            other = use.neighbours[0] if use.neighbours else "another program"
            message = f"{other} computes on {use.name} too"
            facts = [f"Others keep the GPU about {use.others_utilisation:.0f}% utilised."]
            if use.foreign_memory_bytes:
                facts.append(f"Other programs hold {size(use.foreign_memory_bytes)} of it.")
        elif len(use.processes) > 1 and use.backlogged >= 1:
            message = f"{len(use.processes)} of this training's processes queue for {use.name}"
            facts = ["Together they need more of its time than there is."]
        else:
            continue
        facts += [f"It is also throttled by {' and '.join(use.throttled_by)}."] * bool(
            use.throttled_by
        )
        facts.append("Choose a free GPU with CUDA_VISIBLE_DEVICES, or keep rollouts off this one.")
        shared = evidence.training.settings.get(RUNNER_GPUS)
        advised = [advice.unpredicted({RUNNER_GPUS: 0})] if shared else []
        if use.neighbours and 0 < (evidence.training.settings.get(_gpus_key(evidence)) or 0) < 1:
            advised.append(advice.unpredicted({_gpus_key(evidence): 1}))
        return Finding(
            "gpu-contended", message, without((use.busy or 0) / 2), facts, advised, use.processes[0]
        )
    return None
