"""The hook tables: the only place in the probe that knows Ray's and RLlib's names."""

from rltrace import phases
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

TABLES = (injection, remote, algorithm, runners, envs, learners, old_stack)
ALWAYS = tuple(hook for table in TABLES for hook in table.HOOKS)

# Frames that stand for a phase in a sampled stack, though no row above names their file.
OTHER_LANDMARKS = {
    "ray/_private/worker.py:init": phases.STARTUP,
    "ray/_private/worker.py:wait": phases.WAIT,
    "ray/rllib/algorithms/impala/impala.py:training_step": phases.WAIT,
    "ray/rllib/callbacks/utils.py:make_callback": phases.CALLBACK,
    "ray/rllib/env/vector_env.py:send_actions": phases.ENV_STEP,
    "ray/rllib/env/vector_env.py:try_reset": phases.ENV_RESET,
    "torch/optim/optimizer.py:wrapper": phases.LEARN_OPTIMIZER,
    **{
        f"ray/rllib/utils/replay_buffers/{kind}_buffer.py:{method}": phases.REPLAY
        for kind in ("episode_replay", "prioritized_episode", "multi_agent_episode",
                     "multi_agent_prioritized_episode")
        for method in ("add", "sample")
    },
}  # fmt: skip


def install_all() -> None:
    install(ALWAYS)
    if Job.current.settings:
        install(overrides.HOOKS)
    if Job.current.scratch:
        install(scratch.HOOKS)
    when_imported("gymnasium.core", envs.adopt_new_env_classes)
