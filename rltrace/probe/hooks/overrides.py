"""`--set`: changes an unchanged script's AlgorithmConfig, before anything is reserved or built."""

import copy
import difflib
import sys
from enum import Enum
from typing import Any

from rltrace import records
from rltrace.probe.hooks.targets import ALGORITHM
from rltrace.probe.job import Job
from rltrace.probe.lane import Untimed
from rltrace.probe.recorder import recorder
from rltrace.probe.timing import Call, Hook


def _checked(key: str, value: Any, current: Any) -> Any:
    """The value, as the type that the setting has now."""
    if isinstance(current, Enum):
        current = current.value
    if isinstance(current, bool):
        wanted, fits = "true or false", isinstance(value, bool)
    elif (
        key.startswith("num_")
        or key.endswith(("batch_size", "_per_learner"))
        or key == records.TORCH_THREADS
    ):
        is_share = "cpus" in key or "gpus" in key
        least = (
            1
            if key in ("num_envs_per_env_runner", "num_epochs", records.TORCH_THREADS)
            or "batch_size" in key
            else 0
        )
        wanted = f"a {'' if is_share else 'whole '}number from {least} up"
        fits = type(value) in ((int, float) if is_share else (int,)) and value >= least
        fits |= value == current or (value is None and key == "minibatch_size")
    elif isinstance(current, int | float):
        wanted, fits = "a number", value in (None, "auto") or isinstance(value, int | float | list)
    else:
        return value
    if not fits:
        recorder().refuse(f"--set {key}={value} is not valid; {key} takes {wanted}")
    return value


def _changes(algorithm_class: Any, values: dict[str, Any]) -> dict[str, Any]:
    """New values for the config's attributes, given the present ones."""
    names = {name.lstrip("_"): name for name in sorted(values)}  # A public name wins.
    changes: dict[str, Any] = {}
    for key, value in Job.current.settings.items():
        name, _, member = key.partition(".")
        if name == records.TORCH_THREADS:
            _checked(name, value, 1)
        elif name not in names:
            nearest = difflib.get_close_matches(name, [*names, records.TORCH_THREADS], 1, 0)[0]
            algorithm = algorithm_class.__name__
            recorder().refuse(
                f"--set {name}: {algorithm} has no such setting; did you mean {nearest}?"
            )
        elif member:
            members = changes.get(names[name], values[names[name]])
            members = members if isinstance(members, dict) else getattr(members, "__dict__", None)
            if members is None:
                recorder().refuse(f"--set {key}: {name} has no members; set it as a whole")
            changes[names[name]] = {**members, member: value}
        else:
            changes[names[name]] = _checked(name, value, values[names[name]])
    return changes


def _overridden(algorithm_class: Any, config: Any) -> Any:
    """A changed copy of an AlgorithmConfig, or of the dict that stands for one."""
    if isinstance(config, dict) or config is None:
        config = config or {}
        before = algorithm_class.get_default_config().update_from_dict(copy.copy(config))
    else:
        before = config.copy(copy_frozen=False)
    changes = _changes(algorithm_class, vars(before))
    after = before.copy(copy_frozen=False)
    vars(after).update(changes)
    if (objection := _objection(after)) and not _objection(before):
        recorder().refuse(f"RLlib rejects the settings given with --set: {objection}")
    if not isinstance(config, dict):
        return after
    # A dict may spell a setting without its underscore, which would then win.
    public = {name.lstrip("_") for name in changes}
    return {key: value for key, value in config.items() if key not in public} | changes


def _objection(config: Any) -> str | None:
    try:
        config.copy(copy_frozen=False).validate()
    except Exception as error:
        return " ".join(str(error).split()) or type(error).__name__
    return None


def _override_algorithm(call: Call, _: Untimed) -> None:
    config = _overridden(type(call.owner), call.argument(1, "config"))
    call.replace(1, "config", config)
    if threads := Job.current.settings.get(records.TORCH_THREADS):
        import torch

        torch.set_num_threads(threads)


def _override_trial(call: Call, _: Untimed) -> None:
    trial = call.owner
    trainable = trial.get_trainable_cls()
    algorithms = sys.modules.get("ray.rllib.algorithms.algorithm")
    if algorithms and trainable and issubclass(trainable, algorithms.Algorithm):
        trial.config = _overridden(trainable, trial.config)


HOOKS = (
    Hook(f"{ALGORITHM}.__init__", before=_override_algorithm),
    Hook("ray.tune.experiment.trial:Trial.create_placement_group_factory", before=_override_trial),
)
