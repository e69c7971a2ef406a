"""Reaches every worker of the job, through a setup hook added where the driver connects."""

import copy
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rltrace import phases
from rltrace.probe import shipping
from rltrace.probe.job import ADDRESS_FILE, Job
from rltrace.probe.lane import Untimed
from rltrace.probe.recorder import recorder
from rltrace.probe.timing import Call, Hook

HOOK_FIELD = "worker_process_setup_hook"
HOOK_VARIABLE = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"


def _worker_setup(
    users_hook: Callable[[], Any] | str | None, shared_cluster: bool
) -> Callable[[], None]:
    job = Job.current.encode()
    load = shipping.loader(Job.current.raw, Job.current.token, to_other_machines=shared_cluster)

    # Pickled by value. Ray retires a worker whose hook raises, so only the user's own may.
    def rltrace_setup() -> None:
        import contextlib
        import importlib

        with contextlib.suppress(Exception):
            if raw := load():
                importlib.import_module("rltrace.probe.start").start(job, "worker", raw)
        if isinstance(users_hook, str):
            module, _, name = users_hook.rpartition(".")
            getattr(importlib.import_module(module), name)()
        elif users_hook:
            users_hook()

    return rltrace_setup


def _add_setup_hook(call: Call, _: Untimed) -> None:
    job_config = call.kwargs.get("job_config")
    if job_config is None or not recorder().raw:  # Only drivers pass one.
        return
    node = call.argument(0, "node")
    if shared_cluster := not node.is_head():
        address = Path(Job.current.raw, ADDRESS_FILE)
        address.with_suffix(".partial").write_text(node.gcs_address)
        address.with_suffix(".partial").replace(address)
    runtime_env = dict(job_config.runtime_env or {})
    variables = dict(runtime_env.pop("env_vars", None) or {})
    users_hook = variables.pop(HOOK_VARIABLE, None) or runtime_env.get(HOOK_FIELD)
    runtime_env |= {"env_vars": variables, HOOK_FIELD: _worker_setup(users_hook, shared_cluster)}
    job_config = copy.copy(job_config)
    job_config.set_runtime_env(runtime_env)
    call.kwargs["job_config"] = job_config


def _refuse_client(call: Call, _: Untimed) -> None:
    address = str(call.argument(0, "address") or os.environ.get("RAY_ADDRESS"))
    if recorder().raw and address.startswith("ray://"):
        recorder().refuse(
            "actors cannot be traced through Ray Client; run rltrace on a node of the cluster, "
            "or submit it: ray job submit -- rltrace run -o DIR train.py"
        )


def _note_resources(*_: object) -> None:
    offered = sys.modules["ray"].cluster_resources()
    recorder().note(cluster={kind: offered.get(kind, 0) for kind in ("CPU", "GPU")})


HOOKS = (
    Hook("ray._private.worker:connect", before=_add_setup_hook),
    Hook("ray:init", phases.STARTUP, "ray.init", before=_refuse_client, after=_note_resources),
)
