"""For `optimize`: sends checkpoints and Tune's results to a scratch folder, sparing the user's."""

import os
from pathlib import Path
from typing import Any

from rltrace.probe.job import Job
from rltrace.probe.lane import Untimed
from rltrace.probe.timing import Call, Hook


def _in_scratch(path: Any) -> Path:
    scratch = Path(Job.current.scratch or "")
    text = os.fspath(path)
    given = Path(text.replace("://", "/")) if "://" in text else Path(text).expanduser().resolve()
    if given.is_relative_to(scratch):
        return given
    return scratch.joinpath(*(part for part in given.parts if part not in (given.anchor, "..")))


def _redirecting(target: str, name: str, only_if_saved: bool = False) -> Hook:
    def redirect(call: Call, _: Untimed) -> None:
        path = call.argument(1, name)
        if isinstance(path, str | os.PathLike) and (
            not only_if_saved or _in_scratch(path).exists()
        ):
            _in_scratch(path).mkdir(parents=True, exist_ok=True)
            call.replace(1, name, str(_in_scratch(path)))
            call.kwargs.pop("filesystem", None)
            call.kwargs.pop("storage_filesystem", None)

    return Hook(target, before=redirect)


ALGORITHM = "ray.rllib.algorithms.algorithm:Algorithm"
CHECKPOINTABLE = "ray.rllib.utils.checkpoints:Checkpointable"
TRAINABLE = "ray.tune.trainable.trainable:Trainable"

HOOKS = (
    _redirecting(f"{CHECKPOINTABLE}.save_to_path", "path"),
    _redirecting(f"{TRAINABLE}.save", "checkpoint_dir"),
    _redirecting(f"{ALGORITHM}.save_checkpoint", "checkpoint_dir"),
    _redirecting(f"{ALGORITHM}.export_policy_model", "export_dir"),
    _redirecting(f"{ALGORITHM}.export_policy_checkpoint", "export_dir"),
    _redirecting("ray.train._internal.storage:StorageContext.__init__", "storage_path"),
    # A script that loads what it has just saved must find it.
    _redirecting(f"{CHECKPOINTABLE}.restore_from_path", "path", only_if_saved=True),
    _redirecting(f"{CHECKPOINTABLE}.from_checkpoint", "path", only_if_saved=True),
    _redirecting(f"{ALGORITHM}.from_checkpoint", "path", only_if_saved=True),
    _redirecting(f"{TRAINABLE}.restore", "checkpoint_path", only_if_saved=True),
)
