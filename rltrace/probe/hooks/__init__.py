"""The hook tables: the only place in the probe that knows Ray's and RLlib's names."""

from rltrace.probe.hooks import (
    algorithm,
    envs,
    injection,
    learners,
    old_stack,
    overrides,
    remote,
    runners,
    scratch,
)
from rltrace.probe.job import Job
from rltrace.probe.patching import install, when_imported


def install_all() -> None:
    for table in (injection, remote, algorithm, runners, envs, learners, old_stack):
        install(table.HOOKS)
    if Job.current.settings:
        install(overrides.HOOKS)
    if Job.current.scratch:
        install(scratch.HOOKS)
    when_imported("gymnasium.core", envs.adopt_new_env_classes)
