"""RLlib's settings as the model sees them, and all that must change when some of them do."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rltrace import phases
from rltrace.model.run import Run, Training

RUNNERS, ENVS, MODE = "num_env_runners", "num_envs_per_env_runner", "gym_env_vectorize_mode"
LEARNERS, EPOCHS, MINIBATCH, CORES = "num_learners", "num_epochs", "minibatch_size", "cores"
FRAGMENT, BATCH = "rollout_fragment_length", "train_batch_size_per_learner"
FIELDS = {RUNNERS: "runners", ENVS: "envs", MODE: "mode", LEARNERS: "learners", EPOCHS: "epochs",
          MINIBATCH: "minibatch", CORES: "cores"}  # fmt: skip
SYNC, ASYNC = "sync", "async"
LARGEST = 100_000


class NotModelled(Exception):
    """The message says what, and what can be done instead."""


@dataclass(frozen=True)
class Layout:
    runners: int
    envs: int
    mode: str
    learners: int
    epochs: int
    minibatch: float  # rows in one learner's update
    batch: int  # of all learners together
    cores: float
    round_steps: float  # env steps sampled between two weight syncs
    faster: Mapping[str, float] = field(default_factory=dict)  # by phase

    @property
    def samplers(self) -> int:
        return max(self.runners, 1)


@dataclass(frozen=True)
class Plan:
    layout: Layout
    settings: dict[str, Any]  # those asked for, and those that must change with them
    changes_learning: bool


def is_old_stack(training: Training) -> bool:
    return training.settings.get("enable_env_runner_and_connector_v2") is False


def is_off_policy(training: Training) -> bool:
    return "DQN" in training.bases and not training.settings.get("is_offline")


def current_layout(run: Run, training: Training) -> Layout:
    settings = training.settings
    runners, envs = settings.get(RUNNERS) or 0, settings.get(ENVS) or 1
    learners = 0 if is_old_stack(training) else settings.get(LEARNERS) or 0
    batch = settings.get("total_train_batch_size") or 1
    fragment = _fragment(training)
    return Layout(
        runners=runners,
        envs=envs,
        mode=str(settings.get(MODE, SYNC)).lower(),
        learners=learners,
        epochs=settings.get(EPOCHS) or 1,
        minibatch=settings.get(MINIBATCH) or batch / max(learners, 1),
        batch=batch,
        cores=_cores(run, training),
        round_steps=fragment * envs * max(runners, 1) if is_off_policy(training) else batch,
    )


def _cores(run: Run, training: Training) -> float:
    """Its share of the machines', or of the script's own affinity, which actors inherit."""
    cores = sum(node.cores for node in run.nodes) or 1
    own = [facts["cpus"] for facts in training.process.models.values() if "cpus" in facts]
    cores = min([cores, *own]) if len(run.nodes) == 1 else cores
    return max(round(cores / run.rivals(training), 1), 0.1)


def _fragment(training: Training) -> int:
    for name in (FRAGMENT, "n_step"):  # Off-policy algorithms take "auto" to mean n_step.
        value = training.settings.get(name)
        if isinstance(value := value[-1] if isinstance(value, list) else value, int):
            return max(value, 1)
    return 1


def plan(run: Run, training: Training, wishes: Mapping[str, Any]) -> Plan:
    before = current_layout(run, training)
    faster = {key: _factor(value) for key, value in wishes.items() if _is_factor(value)}
    settings = {key: _checked(training, key, v) for key, v in wishes.items() if key not in faster}
    layout = replace(before, faster=faster, **{FIELDS[key]: v for key, v in settings.items()})
    settings.pop(CORES, None)
    changes_learning = (layout.epochs, layout.minibatch) != (before.epochs, before.minibatch)

    if (layout.runners, layout.envs) != (before.runners, before.envs):
        layout, companions, kept = _same_samples(training, before, layout)
        settings |= companions
        changes_learning |= not kept
    if (learners := max(layout.learners, 1)) != max(before.learners, 1):
        # Each learner takes its share, so that an update stays what it was.
        settings[BATCH] = max(before.batch // learners, 1)
        if MINIBATCH not in wishes:
            rows = max(before.minibatch * max(before.learners, 1) // learners, 1)
            layout = replace(layout, minibatch=rows)
            settings |= {MINIBATCH: int(rows)} if training.settings.get(MINIBATCH) else {}
    if RUNNERS in wishes or LEARNERS in wishes:
        settings |= _reservation(run, training, layout, wishes.get(CORES))
    return Plan(layout, settings, changes_learning)


def _is_factor(value: Any) -> bool:
    return isinstance(value, str) and value.lower().endswith(("x", "×"))


def _factor(text: str) -> float:
    try:
        factor = float(text[:-1])
    except ValueError:
        factor = math.nan
    if not 1 / LARGEST <= factor <= LARGEST:
        raise NotModelled(f"{text} is no factor; write it as in env.step=2x")
    return factor


def _checked(training: Training, key: str, value: Any) -> Any:
    if key in phases.BUILT_IN:
        raise NotModelled(f"{key} is a phase, which takes a factor; write it as in {key}=2x")
    if key not in FIELDS:
        known = [*FIELDS, *(f"{phase}=2x" for phase in (phases.ENV_STEP, phases.INFERENCE))]
        near = key not in training.settings and difflib.get_close_matches(key, known, 1, 0.75)
        remedy = f"did you mean {near[0]}?" if near else "measure it with `rltrace run --set`"
        raise NotModelled(f"{key} is not modelled; {remedy}")
    if reason := _out_of_reach(training, key):
        raise NotModelled(f"{key} is not modelled {reason}; measure it with `rltrace run --set`")
    if key == MODE:
        if str(value).lower() not in (SYNC, ASYNC):
            raise NotModelled(f"{key}={value} is not modelled; use sync or async")
        return value.lower()
    least = 0 if key in (RUNNERS, LEARNERS) and not training.asynchronous else 1
    if type(value) is not int or not least <= value <= LARGEST:
        raise NotModelled(
            f"{key}={value!r} is not valid; give a whole number from {least} to {LARGEST:,}"
        )
    return value


def _out_of_reach(training: Training, key: str) -> str | None:
    settings = training.settings
    if key in (RUNNERS, ENVS, MODE) and settings.get("is_offline"):
        return "for offline data"
    if key in (RUNNERS, ENVS, MODE) and "DreamerV3" in training.bases:
        return "for DreamerV3"
    if key in (ENVS, MODE) and (
        settings.get("remote_worker_envs")
        or str(settings.get(MODE, SYNC)).lower() not in (SYNC, ASYNC)
    ):
        return "for remote or natively vectorised envs"
    if key in (MODE, LEARNERS) and is_old_stack(training):
        return "on the old API stack"
    if key == MODE and settings.get("is_multi_agent"):
        return "for multi-agent envs, which RLlib steps in turn"
    if key in (EPOCHS, MINIBATCH) and (is_off_policy(training) or settings.get("is_offline")):
        return f"for {training.algorithm}"
    return None


def _same_samples(
    training: Training, before: Layout, layout: Layout
) -> tuple[Layout, dict[str, Any], bool]:
    """What keeps the batch, and the updates per env step, as they were; and whether it does."""
    settings, fragment = training.settings, _fragment(training)
    in_step = layout.samplers * layout.envs
    if training.asynchronous:
        return (
            layout,
            {},
            layout.envs == before.envs or before.batch % (fragment * layout.envs) == 0,
        )
    if not is_off_policy(training):
        kept = settings.get("batch_mode") != "complete_episodes" and in_step <= before.batch
        return layout, {} if settings.get(FRAGMENT, "auto") == "auto" else {FRAGMENT: "auto"}, kept

    def native_ratio(each: Layout) -> float:
        return each.batch / (fragment * each.envs * (each.runners + 1))

    # RLlib makes round(training_intensity / native ratio) updates a round, or one if it is unset.
    intensity = settings.get("training_intensity")
    updates = _whole_turns(intensity / native_ratio(before)) if intensity else 1
    layout = replace(layout, round_steps=fragment * in_step)
    wanted = updates * layout.round_steps / before.round_steps
    companions = {"training_intensity": round(_whole_turns(wanted) * native_ratio(layout), 4)}
    return layout, companions, math.isclose(wanted, _whole_turns(wanted))


def _whole_turns(updates: float) -> float:
    return round(updates) if updates >= 1 else 1 / round(1 / updates)


def reserved(training: Training, layout: Layout) -> dict[str, float]:
    """The CPUs and GPUs that Ray must find for the training's actors."""
    settings = training.settings
    evaluators = (settings.get("evaluation_num_env_runners") or 0) * bool(
        settings.get("evaluation_interval")
    )
    runners, learners = layout.runners + evaluators, layout.learners
    per_learner = settings.get("num_cpus_per_learner", 1)
    gpus = settings.get("num_gpus_per_learner") or 0
    cpus = learners * (per_learner if isinstance(per_learner, int | float) else not gpus)
    cpus += max(learners, 1) * (settings.get("num_aggregator_actors_per_learner") or 0)
    cpus += settings.get("num_cpus_for_main_process", 1) if training.trial else 0
    return {
        "CPU": cpus + runners * settings.get("num_cpus_per_env_runner", 1),
        "GPU": learners * gpus + runners * (settings.get("num_gpus_per_env_runner") or 0),
    }


def _reservation(
    run: Run, training: Training, layout: Layout, cores: int | None
) -> dict[str, float]:
    """Runners that mostly wait can share cores, but Ray starts only as many as it has CPUs for."""
    at_once = round(run.rivals(training))
    elsewhere = sum(node.ray_cpus or 0 for node in run.nodes)  # Nodes may have joined later.
    offered = cores or max(run.cluster.get("CPU", layout.cores * at_once), elsewhere) / at_once
    needed = reserved(training, layout)["CPU"]
    without_runners = reserved(training, replace(layout, runners=0))
    others = without_runners["CPU"]
    for kind, has in (("CPU", offered), ("GPU", run.cluster.get("GPU", math.inf))):
        if layout.learners > current_layout(run, training).learners and without_runners[kind] > has:
            raise NotModelled(
                f"{layout.learners} learners need {without_runners[kind]:g} {kind}s and Ray has "
                f"{has:g}; ask about fewer" + ", or add cores=N" * (kind == "CPU")
            )
    if needed <= offered or needed == others:
        return {}
    share = max(offered - others, 0) / layout.runners
    return {"num_cpus_per_env_runner": math.floor(100 * share) / 100}
