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
from rltrace.records import Site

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
            node = _node(self.name)
            self._open.setdefault(get_ident(), []).append((node, node.enter()))
        return self

    def __exit__(self, *exception: object) -> None:
        if self._open and (spans := self._open.get(get_ident())):
            _close(*spans.pop())

    def __reduce__(self) -> tuple[Any, ...]:
        return span, (self.name,)

    def __call__(self, function: F) -> F:
        timer = _timer(functools.partial(_at_function, self.name, function))
        wrapper = _suspending(self.name, function) or timing.FAST.portably_around(function, timer)
        return cast(F, functools.wraps(function)(wrapper))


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


def _site(name: str) -> Site:
    return Site(name[:MAX_NAME_LENGTH] or "unnamed", kind=records.USER)


def _at_function(name: str, function: Callable[..., Any], *_: object) -> Site:
    return located(_site(name), function)


def _at_caller(_: Site, call: Call) -> Site:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return _site(call.args[0])._replace(file=frame.f_code.co_filename, line=frame.f_lineno)


def _timer(describe: Callable[[Site, Call], Site], **options: Any) -> Timer:
    return Timer(Hook("rltrace.span", "span", nests=True, describe=describe, **options))


_blocks = _timer(_at_caller, key=lambda call: call.args[0])


def _node(name: str) -> Untimed:
    lane = this_thread.lane
    return (lane and _blocks.nodes.get((lane.node, name))) or _blocks.node(Call((name,), {}))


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
