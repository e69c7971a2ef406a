"""For `optimize`: sends checkpoints and Tune's results to a scratch folder, sparing the user's."""

import copy
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rltrace.probe.hooks.targets import ALGORITHM, CHECKPOINTABLE, TRAINABLE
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


def _redirecting(
    target: str, name: str, only_if_saved: bool = False, default: Callable[[], str] | None = None
) -> Hook:
    def redirect(call: Call, _: Untimed) -> None:
        path = call.argument(1, name) or (default and default())
        if isinstance(path, str | os.PathLike) and (
            not only_if_saved or _in_scratch(path).exists()
        ):
            call.replace(1, name, str(_in_scratch(path)))
            call.kwargs.pop("filesystem", None)
            call.kwargs.pop("storage_filesystem", None)
            _in_scratch(path).mkdir(parents=True, exist_ok=True)  # Last, as it may fail.

    return Hook(target, before=redirect)


def _redirect_output(call: Call, _: Untimed) -> None:
    config = call.argument(1, "config")
    output = config.get("output") if config else None
    if isinstance(output, str) and output != "logdir":
        config = copy.copy(config)
        values = config if isinstance(config, dict) else vars(config)
        values |= {"output": str(_in_scratch(output)), "output_filesystem": None}
        call.replace(1, "config", config)


HOOKS = (
    _redirecting(f"{CHECKPOINTABLE}.save_to_path", "path"),
    # Tune saves to a temporary folder and then reads it, so it must be one that stays put.
    _redirecting(f"{TRAINABLE}.save", "checkpoint_dir", default=lambda: secrets.token_hex(8)),
    Hook(f"{ALGORITHM}.__init__", before=_redirect_output),
    _redirecting("ray.rllib.policy.policy:Policy.export_checkpoint", "export_dir"),
    _redirecting("ray.rllib.policy.torch_policy_v2:TorchPolicyV2.export_model", "export_dir"),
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
