"""How long learning takes under a layout."""

import math
from dataclasses import dataclass

from rltrace import phases, records
from rltrace.analysis import paths, totals
from rltrace.analysis.budget import Budget
from rltrace.analysis.prediction.costs import Layers
from rltrace.analysis.prediction.layout import Layout
from rltrace.analysis.prediction.sampling import Luck, cycle_seconds, on_threads
from rltrace.model.run import CallPath

PASSES_PER_UPDATE = (6.5, 4.0, 2.8)  # forward, backward and activations, in units of the layers
OWN_LOSS_PER_ROW = (1.0, 0.0, 0.0)  # of the user's own forward pass and loss
EXCHANGE_SECONDS = (6e-3, 2e-3, 5e-4)  # for learners to average their gradients once
EXCHANGE_BYTES_PER_SECOND = (3e8, 1e9, 5e9)
UPDATE_PHASES = (
    phases.LEARN_FORWARD,
    phases.LEARN_LOSS,
    phases.LEARN_BACKWARD,
    phases.LEARN_OPTIMIZER,
)


@dataclass(frozen=True)
class UpdateCosts:
    """Of one gradient step."""

    seconds: float
    own_code_share: float
    cpu_share: float


def is_per_update(path: CallPath) -> bool:
    """As opposed to once per batch."""
    if paths.passes_through(path, *UPDATE_PHASES):
        return True
    if path[-1].phase == phases.LEARN:
        return path[-1].kind == records.STAGE
    return path[-1].kind == records.PLAIN and path[-1].phase in (phases.METRICS, phases.LEARN_BATCH)


def update_count(budget: Budget) -> float:
    """Gradient steps in a typical iteration."""

    def is_loss(path: CallPath) -> bool:
        is_one = path[-1].phase == phases.LEARN_LOSS and paths.is_outermost(path)
        return is_one and not paths.whole_phase(path) and budget.training.owns(path)

    learners = max(len(budget.training.with_role(phases.LEARNER)), 1)
    return (
        totals.during(budget.lanes, budget.intervals, is_loss).calls
        / learners
        / len(budget.intervals)
    )


def update_seconds(
    measured: UpdateCosts, layers: Layers, before: Layout, layout: Layout, luck: Luck
) -> float:
    # More rows at a high cost per row and fewer rows at a low one are both bad luck.
    row_luck = luck if layout.minibatch >= before.minibatch else Luck(2 - luck)
    threads = layers.threads
    if bool(layout.learners) != bool(before.learners):
        threads = 1 if layout.learners else math.ceil(layout.cores)
    rows = layout.minibatch / before.minibatch
    alone = (
        measured.seconds - _exchange(layers, before, Luck.LIKELY)
        if before.learners > 1
        else measured.seconds
    )
    alone = max(alone, measured.seconds / 2)
    if layers.timings:
        in_layers = min(
            PASSES_PER_UPDATE[row_luck] * layers.seconds(before.minibatch), 0.95 * alone
        )
        growth = on_threads(layers, layout.minibatch, threads, luck) / layers.seconds(
            before.minibatch
        )
    else:  # On a GPU, where the layers are not measured.
        in_layers, growth = alone * (0.9, 0.3, 0.0)[row_luck], rows
    own = min(measured.own_code_share * alone, alone - in_layers) * OWN_LOSS_PER_ROW[row_luck]
    seconds = alone - in_layers - own + in_layers * growth + own * rows
    crowded = cycle_seconds(
        max(layout.learners, 1), seconds, seconds * measured.cpu_share, layout.cores, luck
    )
    return crowded + _exchange(layers, layout, luck)


def _exchange(layers: Layers, layout: Layout, luck: Luck) -> float:
    if layout.learners < 2:
        return 0.0
    return EXCHANGE_SECONDS[luck] + 4 * layers.parameters / EXCHANGE_BYTES_PER_SECOND[luck]


def updates_ratio(before: Layout, layout: Layout) -> float:
    def updates(each: Layout) -> float:
        return each.epochs * max(each.batch / max(each.learners, 1) / each.minibatch, 1)

    return updates(layout) / updates(before)
