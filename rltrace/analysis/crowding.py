"""How much of the machine other programs took from a training."""

from rltrace import records
from rltrace.analysis.budget import Budget
from rltrace.model.run import Run

NOTICEABLE_CORES = 0.5  # Ray's own services use less.
QUEUED_SHARE = 0.1


def outside_cores(run: Run, budget: Budget) -> float:
    """Kept busy by processes outside the run, on machines where the training lacked a core."""
    intervals = budget.intervals
    seconds, taken = intervals.seconds.sum(), 0.0
    for node in run.nodes:
        queued = (
            process.growth(records.PROCESS_RUN_QUEUE, intervals).sum()
            for process in budget.training.trainers
            if process.node == node.name
        )
        busy = run.busy_seconds(node, intervals)
        if busy is not None and max(queued, default=0) >= QUEUED_SHARE * seconds:
            own = sum(p.cpu_seconds(intervals) for p in run.processes if p.node == node.name)
            taken += max(busy.sum() - own, 0) / seconds
    return float(taken)
