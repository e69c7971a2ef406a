"""Looks through the layouts that spread the same work differently."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from rltrace import phases, records
from rltrace.analysis.prediction import layout as settings
from rltrace.analysis.prediction.layout import ASYNC, ENVS, MODE, RUNNERS, SYNC, NotModelled, Plan
from rltrace.analysis.prediction.model import Model

SPREAD = (RUNNERS, ENVS, MODE)
RUNNER_COUNTS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
ENV_COUNTS = (1, 2, 4, 8, 16, 32, 64)
PROCESSES_PER_CORE = 4
SHORTEST_FRAGMENT = 32  # Shorter ones lean more on the value function at their cut ends.
MOST_STEPS_PER_ROUND = 16  # times the present: off-policy runners act on older weights meanwhile
MEMORY_SHARE = 0.8
AS_GOOD = 0.93  # A simpler layout wins if it gives this share of the best speed.

Wishes = dict[str, Any]


def ranked(
    model: Model, vary: tuple[str, ...] = SPREAD, **fixed: Any
) -> list[tuple[float, Wishes]]:
    """Layouts that leave learning as it is, fastest first, with their likely speed-ups."""
    found = [(model.speedup(plan), wishes) for wishes, plan in _plans(model, vary, fixed)]
    return sorted(found, key=lambda each: -each[0])


def best(model: Model, vary: tuple[str, ...] = SPREAD, **fixed: Any) -> Wishes | None:
    """The simplest layout that is about as fast as any."""
    found = ranked(model, vary, **fixed)
    good = [wishes for speedup, wishes in found if speedup >= AS_GOOD * found[0][0]]
    return min(good, key=lambda wishes: _complexity(model, wishes), default=None)


def _complexity(model: Model, wishes: Wishes) -> tuple[int, int, int]:
    layout = settings.plan(model.run, model.training, wishes).layout
    return len(wishes), _processes(layout), layout.envs


def _processes(layout: settings.Layout) -> int:
    return layout.runners + layout.samplers * layout.envs * (layout.mode == ASYNC)


def _plans(model: Model, vary: tuple[str, ...], fixed: Wishes) -> Iterator[tuple[Wishes, Plan]]:
    before = model.before
    now: Wishes = {RUNNERS: before.runners, ENVS: before.envs, MODE: before.mode}
    cores = int(fixed.get(settings.CORES, before.cores))
    choices: dict[str, set[Any]] = {
        RUNNERS: {*RUNNER_COUNTS, cores, max(cores - 1, 1)},
        ENVS: set(ENV_COUNTS),
        MODE: {SYNC, ASYNC},
    }
    for values in (
        itertools.product(*(sorted({*choices[key], now[key]}) for key in vary))
        if model.sampling
        else ()
    ):
        wishes = {key: value for key, value in zip(vary, values, strict=True) if value != now[key]}
        with contextlib.suppress(NotModelled):
            plan = settings.plan(model.run, model.training, wishes | fixed)
            if not plan.changes_learning and (not wishes or _is_sensible(model, plan.layout)):
                yield wishes | fixed, plan


def _is_sensible(model: Model, layout: settings.Layout) -> bool:
    before, training = model.before, model.training
    if settings.is_off_policy(training):
        fits = layout.round_steps <= MOST_STEPS_PER_ROUND * before.round_steps
    else:
        in_step = layout.samplers * layout.envs
        fits = training.asynchronous or in_step <= max(
            layout.batch / SHORTEST_FRAGMENT, 4, before.samplers * before.envs
        )
    few_enough = _processes(layout) <= max(PROCESSES_PER_CORE * layout.cores, _processes(before))
    own_gpu = training.settings.get("num_gpus_per_env_runner") and layout.runners != before.runners
    return fits and few_enough and not own_gpu and _fits_in_memory(model, layout)


def _fits_in_memory(model: Model, layout: settings.Layout) -> bool:
    added = layout.runners - model.before.runners
    if added <= 0 or layout.cores != model.before.cores:
        return True
    like = model.training.with_role(phases.ENV_RUNNER) or [model.training.process]
    each = max(
        (
            p.counters[records.PROCESS_MEMORY].values.max()
            for p in like
            if records.PROCESS_MEMORY in p.counters
        ),
        default=0,
    )
    free = sum(
        MEMORY_SHARE * node.memory - node.counters[records.NODE_MEMORY].values.max()
        for node in model.run.nodes if records.NODE_MEMORY in node.counters
    )  # fmt: skip
    return bool(added * each <= free)
