"""Which settings `optimize` should try next."""

from collections.abc import Iterator
from typing import Any

from rltrace import phases, records
from rltrace.analysis import paths
from rltrace.analysis.prediction import layout, search
from rltrace.analysis.prediction.model import Model

BETTER_BY = 1.05  # A trial must beat the best so far by this much, or it may be noise.
WORTH_AN_EXPERIMENT = 0.25  # share of the iteration
MAX_ALTERNATIVES = 2

Settings = dict[str, Any]


def next_to_try(
    baseline: Model, best: Model, best_settings: Settings, tried: list[Settings]
) -> Settings | None:
    """Settings for the unchanged script, chosen from what the best run so far measured."""
    experiments = {
        key: value for key, value in best_settings.items() if key == records.TORCH_THREADS
    }
    ideas = [_from_baseline(baseline, best, wishes) | experiments for wishes in _predicted(best)]
    ideas += [best_settings | change for change in _unpredicted(best)]
    return next((settings for settings in ideas if settings not in tried), None)


def _predicted(model: Model) -> Iterator[search.Wishes]:
    ranked = [wishes for speedup, wishes in search.ranked(model) if speedup > BETTER_BY]
    if not ranked:
        return
    yield ranked[0]
    # The fastest with other numbers of runners, in case the model is wrong about those.
    seen = {ranked[0].get(layout.RUNNERS)}
    for wishes in ranked:
        if wishes.get(layout.RUNNERS) not in seen and len(seen) <= MAX_ALTERNATIVES:
            seen.add(wishes.get(layout.RUNNERS))
            yield wishes


def _from_baseline(baseline: Model, best: Model, wishes: search.Wishes) -> Settings:
    was, now = (
        {key: getattr(model.before, layout.FIELDS[key]) for key in search.SPREAD}
        for model in (baseline, best)
    )
    changed = {key: value for key, value in (now | wishes).items() if value != was[key]}
    return layout.plan(baseline.run, baseline.training, changed).settings


def _unpredicted(model: Model) -> Iterator[Settings]:
    budget, before = model.budget, model.before
    threads = model.learning_layers.threads
    if (
        not before.learners
        and budget.in_stage(paths.LEARNING) > WORTH_AN_EXPERIMENT * budget.seconds
    ):
        counts = (1, min(4, int(before.cores)), int(before.cores))
        yield from ({records.TORCH_THREADS: count} for count in counts if count not in (0, threads))
    gpus = model.run.cluster.get("GPU", 0) - layout.reserved(model.training, before)["GPU"]
    inference = budget.spent(lambda path: paths.phase_of(path) == phases.INFERENCE)
    if model.training.settings.get("num_gpus_per_env_runner"):
        yield {"num_gpus_per_env_runner": 0}
    elif gpus > 0 and inference > WORTH_AN_EXPERIMENT * budget.seconds:
        yield {"num_gpus_per_env_runner": min(int(100 * gpus / before.samplers) / 100, 1)}
