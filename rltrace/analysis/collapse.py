"""Folds a stack down to phases and the user's own frames. Every output that shows one uses this."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import cache

from rltrace import phases
from rltrace.records import Frame, Site

# Frames that only pass a call along.
PLUMBING = re.compile(
    r"-packages/(ray(?!/rllib/examples/)|gymnasium(?!/envs/)|viztracer)/"
    r"|/rltrace/probe/|/torch/(nn/modules/module|utils/_contextlib|_dynamo/\w+)\.py$"
    r"|/(threading|contextlib|functools|runpy|concurrent/futures/\w+|multiprocessing/(process|popen\w+|context))\.py$"
    r"|^<frozen |^python/ray/"
)
INSTALLED = re.compile(
    r"-packages/(?!ray/rllib/examples/)|/lib/python3[.\d]*t?/(?!site-|dist-)|/Lib/(?!site-)|^<|^$"
)


class Origin(Enum):
    USER, LIBRARY, PLUMBING = range(3)


@cache
def origin(file: str) -> Origin:
    file = file.replace("\\", "/")
    if PLUMBING.search(file):
        return Origin.PLUMBING
    return Origin.LIBRARY if INSTALLED.search(file) else Origin.USER


def is_phase(frame: Frame) -> bool:
    return frame.line < 0


def phase_frame(phase: str) -> Frame:
    return Frame(phase, "", -1)


class Collapser:
    def __init__(self, landmarks: Mapping[str, str]) -> None:
        self._landmarks = landmarks
        self._phases: dict[tuple[str, str], str | None] = {}

    def _phase(self, frame: Frame) -> str | None:
        key = frame.file, frame.function
        if key not in self._phases:
            name, file = frame.function.rpartition(".")[2], frame.file.replace("\\", "/")
            ends = (
                file[match.start() + 1 :]
                for match in re.finditer("/(?=(ray|gymnasium|torch)/)", file)
            )
            self._phases[key] = next(
                filter(None, (self._landmarks.get(f"{end}:{name}") for end in ends)), None
            )
        return self._phases[key]

    def collapse(self, stack: Iterable[Frame]) -> tuple[Frame, ...]:
        """Outermost first, like the stack."""
        kept: list[Frame] = []
        for frame in stack:
            if phase := self._phase(frame):
                if phase != next(
                    (each.function for each in reversed(kept) if is_phase(each)), None
                ):
                    kept.append(phase_frame(phase))
            elif self.keeps(frame, kept[-1] if kept else None):
                kept.append(frame)
        return tuple(kept)

    @staticmethod
    def keeps(frame: Frame, caller: Frame | None) -> bool:
        """The user's frames, and the library call that each makes. An installed env counts too."""
        source = origin(frame.file)
        if source != Origin.LIBRARY or caller is None:
            return source == Origin.USER
        if is_phase(caller):
            return caller.function in (phases.ENV_STEP, phases.ENV_RESET)
        return origin(caller.file) == Origin.USER


def path_of(collapsed: Iterable[Frame]) -> tuple[Site, ...]:
    return tuple(Site(frame.function) for frame in collapsed if is_phase(frame))


def users_line(collapsed: tuple[Frame, ...]) -> Frame | None:
    """The user's deepest frame."""
    own = (
        frame
        for frame in reversed(collapsed)
        if not is_phase(frame) and origin(frame.file) == Origin.USER
    )
    return next(own, None)


def is_at_work(collapsed: tuple[Frame, ...]) -> bool:
    """Whether the user's deepest frame is doing the work, and has not just called into a phase."""
    return bool(collapsed) and not is_phase(collapsed[-1]) and users_line(collapsed) is not None
