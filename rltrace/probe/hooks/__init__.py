"""The hook tables: the only place in the probe that knows Ray's and RLlib's names."""

from rltrace.probe.hooks import algorithm, envs, injection, learners, old_stack, remote, runners
from rltrace.probe.patching import install, when_imported


def install_all() -> None:
    for table in (injection, remote, algorithm, runners, envs, learners, old_stack):
        install(table.HOOKS)
    when_imported("gymnasium.core", envs.adopt_new_env_classes)
