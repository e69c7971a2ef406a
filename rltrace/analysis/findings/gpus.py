"""Rules about GPUs. None rests on NVML's utilisation alone."""

from rltrace import phases
from rltrace.analysis import advice, gpu, paths
from rltrace.analysis.findings.evidence import AVOIDABLE_SHARE, Evidence, Finding, Test, without
from rltrace.analysis.prediction import layout, learning
from rltrace.analysis.prediction.layout import ENVS, MINIBATCH, RUNNERS
from rltrace.analysis.words import duration, percent, size

IDLE_SHARE = 0.5
LEARNING_SHARE = 0.3  # that makes a GPU that is merely present worth using
STARVED_SHARE = 0.8
FOREIGN_UTILISATION = 25  # points above what this training's own work explains


def _gpus_key(evidence: Evidence) -> str:
    return "num_gpus" if layout.is_old_stack(evidence.training) else "num_gpus_per_learner"


def gpu_idle(evidence: Evidence) -> Finding | None:
    timed = [use for use in gpu.gpu_uses(evidence.run, evidence.budget) if use.busy is not None]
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
    training, run = evidence.training, evidence.run
    learners = [p for p in (training.process, *training.actors) if phases.LEARN in p.models]
    devices = {process.models[phases.LEARN]["device"] for process in learners}
    reserved = training.settings.get(_gpus_key(evidence)) or 0
    present = run.cluster.get("GPU", 0) or sum(len(node.gpus) for node in run.nodes)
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
        advised = [
            advice.unpredicted(
                {_gpus_key(evidence): min(present / max(evidence.before.learners, 1), 1)}
            )
        ]
    return Finding("gpu-unused", message, without(share), facts, advised, learners[0].name)


def _during(stage: str, test: Test) -> Test:
    return lambda path: paths.stage_of(path) == stage and test(path)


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
        timed = gpu.device_time(evidence.budget, processes, _during(stage, gpu.is_compute))
        share = evidence.share(_during(stage, lambda path: paths.phase_of(path) in gpu.COMPUTE))
        if timed and timed.starved >= STARVED_SHARE * timed.device and share >= AVOIDABLE_SHARE:
            key = _gpus_key(evidence) if stage == paths.LEARNING else "num_gpus_per_env_runner"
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
        copies = _during(stage, gpu.is_copy)
        found = [gpu.device_time(evidence.budget, [p], copies) for p in gpu.on_gpu(evidence.budget)]
        # A copy back also waits for the work before it, which is no cost of copying.
        seconds = max((each.host - each.waiting for each in found if each), default=0)
        shares[stage] = seconds / evidence.budget.seconds
    stage, share = max(shares.items(), key=lambda item: item[1])
    if share < AVOIDABLE_SHARE:
        return None
    on_cpu = [advice.unpredicted({"num_gpus_per_env_runner": 0})]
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
        # In stages that give the GPU no work, any utilisation is someone else's.
        quiet = [
            use.utilisation_during.get(stage, 0)
            for stage, busy in use.busy_during.items()
            if busy < 0.01 and evidence.stage_share(stage) > AVOIDABLE_SHARE
        ]
        overall = use.utilisation_during.get(phases.ITERATION, 0) - 100 * (use.busy or 0)
        foreign = max(quiet, default=overall)
        if use.foreign_memory_bytes and foreign >= FOREIGN_UTILISATION:
            message = f"another program computes on {use.name}"
            held = size(use.foreign_memory_bytes)
            facts = [f"It holds {held}, and keeps the GPU about {foreign:.0f}% utilised."]
        elif len(use.processes) > 1 and use.busy == 1:
            message = f"{len(use.processes)} of this training's processes queue for {use.name}"
            facts = ["Together they need more of its time than there is."]
        else:
            continue
        facts += [f"It is also throttled by {' and '.join(use.throttled_by)}."] * bool(
            use.throttled_by
        )
        facts.append("Choose a free GPU with CUDA_VISIBLE_DEVICES, or keep rollouts off this one.")
        shared = evidence.training.settings.get("num_gpus_per_env_runner")
        advised = [advice.unpredicted({"num_gpus_per_env_runner": 0})] if shared else []
        return Finding(
            "gpu-contended", message, without((use.busy or 0) / 2), facts, advised, use.processes[0]
        )
    return None
