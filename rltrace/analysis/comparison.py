"""What changed between two runs, and whether it is more than their iterations vary by."""

import math
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit

from rltrace.analysis import crowding, paths
from rltrace.analysis.budget import Budget
from rltrace.analysis.prediction.learning import update_count
from rltrace.model.run import Run

CONFIDENCE = 0.95
SMALLEST_CHANGE = 0.03  # Iterations of one run agree better than two identical runs do.
SAME_LEARNING_WITHIN = 0.1


@dataclass(frozen=True)
class PhaseChange:
    """Seconds for the env steps of one iteration of the first run."""

    before: float
    after: float
    change: float


@dataclass(frozen=True)
class Comparison:
    speedup: float
    low: float | None  # None with fewer than two steady iterations on either side
    high: float | None
    significant: bool
    steps_per_second: tuple[float, float]
    iterations: tuple[int, int]
    updates_per_step: tuple[float, float]
    changes_learning: bool
    phases: dict[str, PhaseChange]  # largest change first
    settings: dict[str, tuple[Any, Any]]
    outside_cores: tuple[float, float]  # what other programs took from each run

    @property
    def is_fair(self) -> bool:
        return abs(self.outside_cores[0] - self.outside_cores[1]) < crowding.NOTICEABLE_CORES


def compare(first: tuple[Run, Budget], second: tuple[Run, Budget]) -> Comparison:
    """Both must have a typical iteration with env steps."""
    before, after = first[1], second[1]
    speedup = after.steps_per_second / before.steps_per_second
    margin = _margin(before, after)
    steps = [float(each.useful_steps[each.typical].mean()) for each in (before, after)]
    updates = update_count(before) / steps[0], update_count(after) / steps[1]
    old, new = (
        {
            phase: float(part[each.typical].mean()) * steps[0] / count
            for phase, part in each.grouped(paths.phase_of).items()
        }
        for each, count in zip((before, after), steps, strict=True)
    )
    changes = {
        p: PhaseChange(old.get(p, 0), new.get(p, 0), new.get(p, 0) - old.get(p, 0))
        for p in old | new
    }
    was, now = before.training.settings, after.training.settings
    return Comparison(
        speedup=speedup,
        low=None if margin is None else speedup * math.exp(-margin),
        high=None if margin is None else speedup * math.exp(margin),
        significant=margin is not None and abs(math.log(speedup)) > max(margin, SMALLEST_CHANGE),
        steps_per_second=(before.steps_per_second, after.steps_per_second),
        iterations=(len(before.intervals), len(after.intervals)),
        updates_per_step=updates,
        changes_learning=not math.isclose(*updates, rel_tol=SAME_LEARNING_WITHIN),
        phases=dict(sorted(changes.items(), key=lambda item: -abs(item[1].change))),
        settings={
            key: (was.get(key), now.get(key))
            for key in sorted({*was, *now})
            if was.get(key) != now.get(key)
        },
        outside_cores=(crowding.outside_cores(*first), crowding.outside_cores(*second)),
    )


def _margin(before: Budget, after: Budget) -> float | None:
    """Half the confidence interval of the logarithm of the speed-up, by Welch's method."""
    samples = before.log_paces, after.log_paces
    if min(map(len, samples)) < 2 or before.warmup.all() or after.warmup.all():
        return None
    variances = [max(each.var(ddof=1), 1e-12) / len(each) for each in samples]
    freedom = sum(variances) ** 2 / sum(
        v**2 / (len(s) - 1) for v, s in zip(variances, samples, strict=True)
    )
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * math.sqrt(sum(variances)))
