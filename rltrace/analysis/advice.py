"""A change of settings, with what it should gain and the code that makes it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import orjson

from rltrace import records
from rltrace.analysis.prediction.layout import NotModelled, plan
from rltrace.analysis.prediction.model import Prediction
from rltrace.model.run import Run, Training

MAX_CODE_WIDTH = 72

# The AlgorithmConfig method that takes each setting; `training` takes the rest.
METHOD_OF_WORD = {
    "evaluation": "evaluation",
    "env_runner": "env_runners",
    "vectorize": "env_runners",
    "rollout_fragment": "env_runners",
    "sample_timeout": "env_runners",
    "num_learners": "learners",
    "pus_per_learner": "learners",
    "aggregator": "learners",
    "num_gpus": "resources",
}


@dataclass(frozen=True)
class Advice:
    set: dict[str, Any]
    speedup: float | None  # None where the gain is not predicted
    low: float | None
    high: float | None
    changes_learning: bool
    code: str


def predicted(prediction: Prediction) -> Advice:
    changes = prediction.set
    return Advice(changes, prediction.speedup, prediction.low, prediction.high,
                  prediction.changes_learning, code_for(changes))  # fmt: skip


def unpredicted(changes: dict[str, Any]) -> Advice:
    return Advice(changes, None, None, None, False, code_for(changes))


def planned(run: Run, training: Training, wishes: dict[str, Any]) -> list[Advice]:
    """Without a prediction, but with the settings that must change along."""
    try:
        found = plan(run, training, wishes)
    except NotModelled:
        return [unpredicted(wishes)]
    return [replace(unpredicted(found.settings), changes_learning=found.changes_learning)]


def bounded(changes: dict[str, Any], low: float, high: float) -> Advice:
    return Advice(changes, (low * high) ** 0.5, low, high, False, code_for(changes))


def code_for(changes: Mapping[str, Any]) -> str:
    calls: dict[str, list[str]] = defaultdict(list)
    for key, value in changes.items():
        literal = orjson.dumps(value).decode() if isinstance(value, str) else repr(value)
        if key == records.TORCH_THREADS:
            calls["torch.set_num_threads"].append(literal)
        else:
            method = next((m for word, m in METHOD_OF_WORD.items() if word in key), "training")
            calls[f"config.{method}"].append(f"{key}={literal}")
    return "\n".join(_call(name, arguments) for name, arguments in calls.items())


def _call(name: str, arguments: list[str]) -> str:
    line = f"{name}({', '.join(arguments)})"
    if len(line) <= MAX_CODE_WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {argument}," for argument in arguments), ")"])
