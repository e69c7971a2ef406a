"""How long sampling takes under a layout."""

import math
from enum import IntEnum

import numpy as np

from rltrace.analysis.prediction import costs
from rltrace.analysis.prediction.costs import Layers, SamplingCosts
from rltrace.analysis.prediction.layout import ASYNC, Layout


class Luck(IntEnum):
    """What one run cannot tell has three values; this picks from all of them at once."""

    BAD, LIKELY, GOOD = range(3)


# Each triple is for bad, likely and good luck, where the change is towards more of a thing.
# docs/findings.md says where they come from.
LOOP_PER_ENV = (0.35, 0.24, 0.17)  # of RLlib's loop with one env: the share that repeats for each
MULTI_AGENT_PER_ENV = 0.1  # more, of the loop and of the batched pieces, which regroup by agent
BATCHED_PER_DOUBLING = (0.15, 0.1, 0.05)  # Work on a whole batch still grows a little with it.
COLD_ENV_SECONDS = 1e-5  # The first env of a step finds the caches full of other things.
OWN_CODE_PER_ENV = (1.0, 0.5, 0.0)  # of the user's connectors
OWN_MODULE_PER_ROW = (0.5, 0.0, 0.0)  # of the user's forward pass, beyond its layers
PIPE_SECONDS = (1.5e-4, 6e-5, 3e-5)  # to step one env in a process of its own
CROWDING = (0.4, 0.15, 0.0)  # how much slower RLlib's code is when all cores are busy
ENV_CROWDING = (0.2, 0.01, 0.0)  # and an env's, which usually fits the caches
SWITCHING = (0.5, 0.3, 0.0)  # and RLlib's code, when runners take turns on each
THREAD_YIELD = (0.9, 0.5, 0.1)  # of each further torch thread, in layers that are large enough
SMALL_LAYERS_SECONDS = 1e-4
MAX_USEFUL_THREADS = 8


def on_threads(layers: Layers, rows: float, threads: int, luck: Luck) -> float:
    def speed(count: int) -> float:
        return 1 + THREAD_YIELD[luck] * (min(count, MAX_USEFUL_THREADS) - 1)

    seconds = layers.seconds(rows)
    shared = max(seconds - SMALL_LAYERS_SECONDS, 0)
    return seconds - shared + shared * speed(layers.threads) / speed(threads)


def cycle_seconds(
    workers: int, alone: float, cpu: float, cores: float, luck: Luck, env_cpu: float = 0
) -> float:
    """One round of work when `workers` do the same, each needing `cpu` of its `alone` seconds."""
    busy = min(workers * cpu / alone, cores)
    when_full = (cpu - env_cpu) * CROWDING[luck] + env_cpu * ENV_CROWDING[luck]
    extra = when_full * max(busy - 1, 0) / max(cores - 1, 1)
    alone, cpu = alone + extra * min(alone / cpu, 1) if cpu else alone, cpu + extra
    in_perfect_turns = max(alone, workers * cpu / cores)
    if workers <= cores or not 0 < cpu < alone:
        return in_perfect_turns
    # With random arrivals instead: the finite-source queue.
    ready = np.arange(1, workers + 1)
    served = np.minimum(ready, cores) / cpu
    log_weights = np.cumsum(np.log((workers - ready + 1) / (alone - cpu) / served))
    weights = np.exp(np.append(0, log_weights) - max(log_weights.max(), 0))
    at_random = workers / float(weights[1:] @ served / weights.sum())
    return (at_random, (at_random + in_perfect_turns) / 2, in_perfect_turns)[luck]


def step_seconds(
    measured: SamplingCosts, layers: Layers, before: Layout, layout: Layout, luck: Luck
) -> float:
    """Per env step, for all runners together."""
    envs, ratio = layout.envs, layout.envs / before.envs
    per_call = [seconds * before.envs for seconds in measured.by_kind]

    def scaled(seconds: float, per_env: float) -> float:
        return seconds * (1 + per_env * (envs - 1)) / (1 + per_env * (before.envs - 1))

    def batched(seconds: float, per_env: float) -> float:
        now, then = (1 + BATCHED_PER_DOUBLING[luck] * math.log2(n) for n in (before.envs, envs))
        return scaled(seconds, per_env) * then / now

    by_agent = MULTI_AGENT_PER_ENV * measured.multi_agent
    threads = layers.threads
    if bool(layout.runners) != bool(before.runners):
        threads = 1 if layout.runners else math.ceil(layout.cores)  # Ray's default, and torch's.
    in_layers = min(layers.seconds(before.envs), per_call[costs.INFERENCE])
    growth = (
        on_threads(layers, envs, threads, luck) / layers.seconds(before.envs) if in_layers else 1
    )
    unknown = OWN_MODULE_PER_ROW[luck] if measured.own_module or not layers.timings else 0
    rest = (
        in_layers * growth
        + batched(per_call[costs.INFERENCE] - in_layers, unknown)
        + scaled(per_call[costs.OWN_CODE], OWN_CODE_PER_ENV[luck])
        + scaled(per_call[costs.LOOP], LOOP_PER_ENV[luck] + by_agent)
        + per_call[costs.PER_ENV] * ratio
        + batched(per_call[costs.BATCHED], by_agent)
    )
    cold = min(COLD_ENV_SECONDS, per_call[costs.ENV] / 2) * (1 / before.envs - 1 / envs)
    env = max(measured.env - cold, 0)
    env_cpu = max(measured.env_cpu - cold, 0)
    if luck == Luck.BAD:
        env_cpu = max(env_cpu, min(env_cpu + measured.unexplained_cpu, env))
    cpu = rest * measured.other_cpu_share + envs * env_cpu
    if layout.mode == ASYNC:
        pipes = envs * PIPE_SECONDS[luck]
        alone = rest + pipes + max(env, (envs * env_cpu + pipes) / layout.cores)
        cpu += 2 * pipes
    else:
        alone = rest + envs * env
    sharing = min(max(layout.samplers * cpu / alone / layout.cores - 1, 0), 1)
    switching = SWITCHING[luck] * sharing * rest * measured.other_cpu_share
    alone, cpu = alone + switching, cpu + switching
    cycle = cycle_seconds(layout.samplers, alone, cpu, layout.cores, luck, envs * env_cpu)
    return cycle / (layout.samplers * envs)
