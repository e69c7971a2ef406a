"""The algorithm's own process: iterations, weight sync, replay, data, evaluation, checkpoints."""

import itertools
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rltrace import phases, records
from rltrace.probe.hooks.components import callback_hook, now_and_then
from rltrace.probe.hooks.remote import base_names
from rltrace.probe.hooks.settings import storable_settings
from rltrace.probe.hooks.targets import ALGORITHM, CHECKPOINTABLE, TRAINABLE
from rltrace.probe.job import STEADY_FILE, STOP_FILE, Job
from rltrace.probe.lane import Untimed
from rltrace.probe.patching import adopt, adopt_overrides
from rltrace.probe.recorder import recorder
from rltrace.probe.sources import users_caller
from rltrace.probe.timing import Call, Function, Hook, hide_frame
from rltrace.records import Site


@dataclass
class _Training:
    number: int
    iterations: int = 0


_numbers = itertools.count(1)
_trainings: weakref.WeakKeyDictionary[Any, _Training] = weakref.WeakKeyDictionary()
_stopped = threading.Event()
_trial: dict[str, str | None] = {"name": None}


def _training_number(call: Call) -> int:
    """0 for a Tune trainable that is no Algorithm."""
    algorithm = call.owner
    if "Algorithm" not in base_names(algorithm):
        return 0
    if algorithm not in _trainings:
        _trainings[algorithm] = _Training(next(_numbers))
    return _trainings[algorithm].number


def _of_training(site: Site, call: Call) -> Site | None:
    number = _training_number(call)
    return site._replace(training=number) if number else None


def _per_training(target: str, phase: str, kind: str, **options: Any) -> Hook:
    options = {"key": _training_number, "describe": _of_training} | options
    return Hook(target, phase, kind=kind, **options)


def _note_trial(call: Call, _: Untimed) -> None:
    # Read from the argument: Algorithm drops it, and then calls every trial "default".
    config = call.argument(1, "config") or call.kwargs.get("new_config")
    if isinstance(config, dict) and (info := config.get("__trial_info__")):
        _trial["name"] = info.trial_name
        recorder().note(trial=info.trial_name)


def _note_request(call: Call, *_: object) -> None:
    wanted = call.owner.placement_group_factory.required_resources
    recorder().note(trial_needs={kind: wanted.get(kind, 0) for kind in ("CPU", "GPU")})
    if recorder().is_news("tuned"):
        recorder().note(tuned_at=users_caller())


def _is_asynchronous(algorithm: Any) -> bool:
    return "IMPALA" in base_names(algorithm)


def _note_training(call: Call, _: Untimed) -> None:
    """When it is built; or at its next iteration, if that was before recording began."""
    algorithm, number = call.owner, _training_number(call)
    if not number or not recorder().is_news(("training", number)):
        return
    storage = algorithm._storage
    is_local = storage and storage.storage_filesystem.type_name == "local"
    recorder().note(
        training=number,
        built_at=users_caller(),
        results_folder=storage.trial_fs_path if is_local and Job.current.tensorboard else None,
        algorithm=type(algorithm).__name__,
        bases=base_names(algorithm),
        of_trial=_trial["name"],
        asynchronous=_is_asynchronous(algorithm),
        settings=storable_settings(algorithm.config),
    )
    adopt_overrides(algorithm)


REPLAY_HOOKS = {
    name: Hook("the replay buffer", phases.REPLAY, name)
    for name in ("add", "sample", "update_priorities")
}


def _prepare(algorithm: Any) -> None:
    for holder in ("local_replay_buffer", "replay_buffer"):
        if (buffer := getattr(algorithm, holder, None)) is not None:
            for name, hook in REPLAY_HOOKS.items():
                adopt(type(buffer), name, hook)


def _has_enough(training: _Training) -> bool:
    job = Job.current
    told = job.scratch is not None and Path(job.raw, STOP_FILE).exists()
    return told or training.iterations == job.iterations


def _stop_if_enough(call: Call, _: Untimed) -> None:
    # Tune would take an exit for a crash; a trial ends through its result instead.
    if _training_number(call) and not call.owner._storage and _has_enough(_trainings[call.owner]):
        recorder().note(stopped=True)
        _stopped.set()
        raise SystemExit(0)


def _ending_trial_if_stopped(step: Function) -> Function:
    """Tune takes the exit of a function trainable for a fault, unless it is told of the end."""

    def stepping(*args: Any, **kwargs: Any) -> Any:
        try:
            return step(*args, **kwargs)
        except RuntimeError as error:
            if not _stopped.is_set():
                hide_frame(error)
                raise
            _stopped.clear()
            return {"__duplicate__": True}

    return stepping


def _iterated(call: Call, node: Untimed, result: dict[str, Any]) -> None:
    if not _training_number(call):
        return
    algorithm = call.owner
    training = _trainings[algorithm]
    training.iterations += 1
    if training.iterations == 1 and algorithm.iteration > 1:
        steps_before = result.get("timesteps_total", 0) - _env_steps(algorithm, result)
        recorder().note(resumed=training.number, at=max(steps_before, 0) or algorithm.iteration - 1)
    node.tag(1)  # Succeeded, even if the steps cannot be read.
    if (Job.current.calls or Job.current.torch) and _has_learned(node):
        Path(Job.current.raw, STEADY_FILE).touch()
    if algorithm._storage and _has_enough(training):
        result["done"] = True  # Tune ends this trial, and goes on with the others.
    node.tag(1 + int(_env_steps(algorithm, result)))


def _has_learned(iteration: Untimed) -> bool:
    lane = iteration.timed.lane if iteration.timed else None
    seen = {node.site.phase for node in lane.nodes} if lane else set()
    return phases.REPLAY not in seen or phases.LEARN in seen


def _env_steps(algorithm: Any, result: dict[str, Any]) -> float:
    steps: float
    if not algorithm.config.enable_env_runner_and_connector_v2:
        steps = result.get("num_env_steps_sampled_this_iter", 0)
    elif algorithm.config.is_offline:
        learned = result.get("learners", {}).get("__all_modules__", {})
        steps = learned.get("num_env_steps_trained", 0)
    else:
        steps = result.get("env_runners", {}).get("num_env_steps_sampled", 0)
    return steps if steps > 0 else 0


def _if_asynchronous(site: Site, call: Call) -> Site | None:
    return site if _is_asynchronous(call.owner) else None


def _if_offloaded(site: Site, call: Call) -> Site | None:
    return None if recorder().lane().node.index else _of_training(site, call)


def _unless_empty(site: Site, call: Call) -> Site | None:
    return site if _has_results(call) else None


def _has_results(call: Call) -> bool:
    return bool(call.argument(1, "stats_dicts"))


GROUP = "ray.rllib.env.env_runner_group:EnvRunnerGroup"
LOGGER = "ray.rllib.utils.metrics.metrics_logger:MetricsLogger"
REPLAY = "ray.rllib.utils.replay_buffers.utils"
LOOPS = ("_run_one_training_iteration", "_run_one_training_iteration_old_api_stack")

HOOKS = (
    Hook("ray.tune.experiment.trial:Trial.create_placement_group_factory", after=_note_request),
    Hook(f"{TRAINABLE}.__init__", before=_note_trial),
    Hook(f"{TRAINABLE}.reset", before=_note_trial),
    _per_training(f"{ALGORITHM}.__init__", phases.STARTUP, records.COARSE, before=_note_trial,
                  nests=True),
    Hook(f"{ALGORITHM}.setup", before=_note_training),
    _per_training(f"{TRAINABLE}.train", phases.ITERATION, records.CYCLE, nests=True,
                  before=now_and_then(_prepare), after=_iterated),
    Hook(f"{TRAINABLE}.train", before=_note_training),
    Hook(f"{TRAINABLE}.train", before=_stop_if_enough),
    Hook("ray.tune.trainable.function_trainable:FunctionTrainable.step",
         around=_ending_trial_if_stopped),
    *(_per_training(f"{ALGORITHM}.{loop}", phases.WAIT, records.POLL, detail="samples",
                    describe=_if_asynchronous, is_landmark=False) for loop in LOOPS),
    *(_per_training(f"{ALGORITHM}.{loop}", phases.OTHER, records.OFFLOADED, detail="training",
                    describe=_if_offloaded, is_landmark=False) for loop in LOOPS),
    Hook(f"{ALGORITHM}._run_one_training_iteration_and_evaluation_in_parallel", phases.WAIT,
         "training thread", records.OVERLAP),

    Hook(f"{GROUP}.sync_weights", phases.SYNC, "weights"),
    Hook(f"{GROUP}.sync_env_runner_states", phases.SYNC, "connector states"),
    Hook("ray.rllib.env.env_runner_state_server:EnvRunnerStateServer.push", phases.SYNC),
    Hook("ray.rllib.env.env_runner_state_server:EnvRunnerStateServer.pull_if_newer", phases.SYNC),

    Hook(f"{REPLAY}:update_priorities_in_episode_replay_buffer", phases.REPLAY, "priorities"),
    Hook("ray.rllib.offline.offline_data:OfflineData.sample", phases.DATA),
    Hook("ray.rllib.offline.offline_prelearner:OfflinePreLearner.__call__", phases.DATA),

    Hook(f"{ALGORITHM}.evaluate", phases.EVALUATE),
    Hook(f"{ALGORITHM}._run_one_evaluation", phases.EVALUATE),
    Hook(f"{ALGORITHM}.evaluate_offline", phases.EVALUATE),

    Hook(f"{TRAINABLE}.save", phases.CHECKPOINT, "save"),
    Hook(f"{TRAINABLE}.restore", phases.CHECKPOINT, "restore"),
    Hook(f"{CHECKPOINTABLE}.save_to_path", phases.CHECKPOINT, "save"),
    Hook(f"{CHECKPOINTABLE}.restore_from_path", phases.CHECKPOINT, "restore"),

    callback_hook("ray.rllib.algorithms.algorithm"),
    Hook(f"{TRAINABLE}.log_result", phases.METRICS),
    Hook(f"{ALGORITHM}._compile_iteration_results", phases.METRICS),
    Hook(f"{LOGGER}.aggregate", phases.METRICS, key=_has_results, describe=_unless_empty),
    Hook(f"{LOGGER}.reduce", phases.METRICS),
    Hook(f"{LOGGER}.compile", phases.METRICS),
    *(Hook(target, phases.METRICS, kind=records.INSPECTED) for target in (
        f"{LOGGER}.log_value",
        f"{LOGGER}.log_time",
        "ray.rllib.utils.metrics.stats.base:StatsBase.__enter__",
        "ray.rllib.utils.metrics.stats.base:StatsBase.__exit__",
    )),
)  # fmt: skip
