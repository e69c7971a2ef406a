"""`rltrace.span`: the user's own names on the timeline."""

import functools
import inspect
import sys
from collections.abc import Callable, Generator
from threading import get_ident
from typing import Any, TypeVar, cast

from rltrace import records
from rltrace.probe import timing
from rltrace.probe.lane import Untimed
from rltrace.probe.recorder import Recorder, this_thread
from rltrace.probe.sources import located
from rltrace.probe.timing import Call, Hook, Timer

F = TypeVar("F", bound=Callable[..., Any])

MAX_NAME_LENGTH = 200


class span:
    """Time a block or a function under a name of your choice.

        with rltrace.span("physics"):
            ...

        @rltrace.span("reward")
        def reward(state): ...

    Does nothing unless the process is being recorded.
    """

    __slots__ = ("_open", "name")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError('rltrace.span takes a name, as in @rltrace.span("physics")')
        self.name = name
        self._open: dict[int, list[tuple[Untimed, int]]] = {}  # by thread

    def __enter__(self) -> "span":
        if Recorder.current and not timing.is_compiling():
            node = _node(self.name, None)
            self._open.setdefault(get_ident(), []).append((node, node.enter()))
        return self

    def __exit__(self, *exception: object) -> None:
        if self._open and (spans := self._open.get(get_ident())):
            _close(*spans.pop())

    def __reduce__(self) -> tuple[Any, ...]:
        return span, (self.name,)

    def __call__(self, function: F) -> F:
        name = self.name
        if suspending := _suspending(name, function):
            return cast(F, functools.wraps(function)(suspending))

        # This travels to actors by value, so it may refer only to names that can be imported.
        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            if not Recorder.current or timing.is_compiling():
                return function(*args, **kwargs)
            node = _node(name, function)
            start = node.enter()
            try:
                return function(*args, **kwargs)
            except BaseException as error:
                timing.hide_frame(error)
                node = node.raised(error, start)
                raise
            finally:
                node.exit(start)

        return cast(F, timed)


def _suspending(name: str, function: Callable[..., Any]) -> Callable[..., Any] | None:
    """A coroutine is timed from start to end. A generator is timed only while it runs."""

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with span(name):
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        items = function(*args, **kwargs)
        resume, value = items.send, None
        while True:
            try:
                with span(name):
                    item = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = items.send, (yield item)
            except BaseException as error:
                resume, value = items.throw, error

    if inspect.iscoroutinefunction(function):
        return coroutine
    return generator if inspect.isgeneratorfunction(function) else None


def _describe(site: records.Site, call: Call) -> records.Site:
    name, function = call.args
    site = site._replace(phase=name[:MAX_NAME_LENGTH] or "unnamed")
    if function:
        return located(site, function)
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return site._replace(file=frame.f_code.co_filename, line=frame.f_lineno)


_timer = Timer(
    Hook("rltrace.span", "span", kind=records.USER, nests=True, describe=_describe,
         key=lambda call: call.args[0])
)  # fmt: skip


def _node(name: str, function: Callable[..., Any] | None) -> Untimed:
    lane = this_thread.lane
    return (lane and _timer.nodes.get((lane.node, name))) or _timer.node(Call((name, function), {}))


def _close(node: Untimed, start: int) -> None:
    """End a span that generators or coroutines may have interleaved with others."""
    if not node.timed:
        return
    lane = node.timed.lane
    innermost = lane.node
    node.exit(start)
    while innermost.index and not innermost.slot[records.OPENED]:
        innermost = innermost.parent
    lane.node = innermost
