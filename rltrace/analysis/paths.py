"""What a chain of spans means for the budget: its stage and its phase."""

from functools import cache

from rltrace import phases, records
from rltrace.model.roster import ROLE_NAMES
from rltrace.model.run import CallPath

SAMPLING, LEARNING, SYNC, REST = "sampling", "learning", "sync", "rest"

# All that happens inside these counts as them: evaluation's env steps are not training's.
WHOLE = {
    phases.EVALUATE: "evaluation",
    phases.CHECKPOINT: "checkpoint",
    phases.STARTUP: "start-up",
    phases.DATA: "data",
}
STAGE_OF_PHASE = {
    phases.SAMPLE: SAMPLING,
    phases.LEARN: LEARNING,
    phases.LEARN_BATCH: LEARNING,
    phases.SYNC: SYNC,
    phases.REPLAY: "replay",
}
STAGE_OF_PEER = {ROLE_NAMES[phases.ENV_RUNNER]: SAMPLING, ROLE_NAMES[phases.LEARNER]: LEARNING}
ENV_PEERS = (ROLE_NAMES[phases.ENV], phases.ENV_PROCESSES)
OWN_TIME_COUNTS_AS = {phases.SAMPLE: phases.EPISODE, phases.ITERATION: phases.OTHER}


def whole_phase(path: CallPath) -> str | None:
    return next((site.phase for site in path if site.phase in WHOLE), None)


@cache
def phase_of(path: CallPath) -> str:
    """The phase that the innermost span's own time counts as."""
    return whole_phase(path) or OWN_TIME_COUNTS_AS.get(path[-1].phase, path[-1].phase)


@cache
def stage_of(path: CallPath) -> str:
    if whole := whole_phase(path):
        return WHOLE[whole]
    by_phase = (STAGE_OF_PHASE.get(site.phase) for site in reversed(path))
    by_peer = (STAGE_OF_PEER.get(site.detail) for site in path if site.peer)
    return next(filter(None, (*by_phase, *by_peer)), REST)


def is_outermost(path: CallPath) -> bool:
    """False for a phase nested in itself. A polling loop encloses work but is no caller of it."""
    phase = path[-1].phase
    return all(site.phase != phase or site.kind == records.POLL for site in path[:-1])


def is_idle(path: CallPath) -> bool:
    """Waiting for work to arrive or for colleagues to catch up, not for help with its own."""
    return path[-1].phase == phases.WAIT and not path[-1].peer


def passes_through(path: CallPath, *wanted: str) -> bool:
    return any(site.phase in wanted for site in path)
