"""The part of an AlgorithmConfig that is safe to store: numbers, flags and RLlib's own choices."""

import contextlib
import math
from enum import Enum
from typing import Any

# Any other text could be a path, an address or a key.
CHOICES = (
    "batch_mode",
    "count_steps_by",
    "evaluation_duration",
    "evaluation_duration_unit",
    "framework_str",
    "gym_env_vectorize_mode",
    "num_cpus_per_learner",
    "rollout_fragment_length",
)
PROPERTIES = (
    "train_batch_size_per_learner",
    "total_train_batch_size",
    "is_offline",
    "is_multi_agent",
)


def _is_numeric(value: object) -> bool:
    if isinstance(value, list | tuple):
        return 0 < len(value) <= 16 and all(map(_is_numeric, value))
    return value is None or (isinstance(value, int | float) and math.isfinite(value))


def storable_settings(config: Any) -> dict[str, Any]:
    values = {name: value for name, value in vars(config).items() if not name.startswith("_")}
    for name in PROPERTIES:
        with contextlib.suppress(Exception):  # Some algorithms refuse those they have no use for.
            values[name] = getattr(config, name)
    for group in ("_model_config", "replay_buffer_config"):
        members = getattr(config, group, None) or {}
        members = members if isinstance(members, dict) else vars(members)
        values |= {f"{group.lstrip('_')}.{name}": value for name, value in members.items()}
    settings = {}
    for name, value in values.items():
        plain = value.value if isinstance(value, Enum) else value
        if _is_numeric(plain) or (name in CHOICES and isinstance(plain, str)):
            settings[name] = plain
    return settings
