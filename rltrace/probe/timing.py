"""Hooks, and the wrappers that turn a hooked call into a span."""

import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any, ClassVar

from rltrace import records
from rltrace.probe.forwarding import Function as Function
from rltrace.probe.forwarding import Template
from rltrace.probe.lane import UNTIMED, Lane, Node, Untimed
from rltrace.probe.recorder import Recorder, recorder, this_thread  # noqa: F401 (FAST uses them)
from rltrace.records import Site

MAX_KEYS = 50_000

# Becomes torch's own test once its compiler is loaded: a clock read would split compiled graphs.
is_compiling: Callable[[], bool] = bool


def stand_in(node: Untimed) -> Untimed:
    """Replaced when the job asks for close-ups."""
    return node


@dataclass(slots=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def replace(self, position: int, name: str, value: Any) -> None:
        if position < len(self.args):
            self.args = (*self.args[:position], value, *self.args[position + 1 :])
        else:
            self.kwargs[name] = value

    def argument(self, position: int, name: str) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    @property
    def owner(self) -> Any:
        return self.argument(0, "self")


@dataclass(frozen=True, eq=False)
class Hook:
    """A function to patch, as "module:Class.method"; "old|new" where its name has changed.

    Without a phase the call is not timed, and only the callbacks run.
    """

    target: str
    phase: str = ""
    detail: str = ""
    kind: str = records.COARSE
    rows: int = 1
    nests: bool = False  # timed even directly inside its own phase
    iterates: bool = False  # a generator: time each `next`
    is_landmark: bool = True  # whether its frame alone, in a sampled stack, means this phase
    key: Callable[[Call], object] | None = None  # calls with different keys get different sites
    describe: Callable[[Site, Call], Site | None] | None = None  # once a key; None: do not time
    before: Callable[[Call, Untimed], None] | None = None
    after: Callable[[Call, Untimed, Any], None] | None = None
    around: Callable[[Function], Function] | None = None  # may raise, unlike the other callbacks


def contain(what: str, action: Callable[..., Any], *args: Any, instead: Any = None) -> Any:
    """Run rltrace's own code inside the job. A fault is reported, never raised."""
    try:
        return action(*args)
    except Exception as error:
        _report(what, error)
        return instead


def _report(what: str, error: Exception) -> None:
    # The message is left out: it could quote the user's config.
    recorder().problem(f"the hook on {what} failed with {type(error).__name__}")


class Timer:
    """Finds the node for a hook's call on the current thread."""

    everyone: ClassVar[weakref.WeakSet["Timer"]] = weakref.WeakSet()

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.nodes: dict[object, Untimed] = {}
        Timer.everyone.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Timer, (self.hook,)

    def node(self, call: Call) -> Untimed:
        hook = self.hook
        if not hook.phase:
            return UNTIMED
        try:
            lane = recorder().lane()
            if lane.busy or (hook.kind == records.INSPECTED and not lane.inspecting):
                return UNTIMED
            key = (lane.node, hook.key(call)) if hook.key else lane.node
            return self.nodes.get(key) or self._remember(key, lane, call)
        except Exception as error:
            _report(hook.target, error)
            return UNTIMED

    def _remember(self, key: object, lane: Lane, call: Call) -> Untimed:
        lane.busy = True
        try:
            node = self._create(lane.node, call)
        finally:
            lane.busy = False
        if len(self.nodes) < MAX_KEYS:
            self.nodes[key] = node
        return node

    def _create(self, parent: Node, call: Call) -> Untimed:
        hook = self.hook
        if hook.phase == parent.site.phase and not hook.nests:
            return UNTIMED
        site = Site(hook.phase, hook.detail, hook.kind, rows=hook.rows)
        described = (
            contain(hook.target, hook.describe, site, call, instead=site) if hook.describe else site
        )
        return stand_in(recorder().node(parent, described)) if described else UNTIMED


# Not an attribute of the wrapper: Ray copies those into wrappers of its own, and pickles them.
_hooks: weakref.WeakKeyDictionary[Function, Hook] = weakref.WeakKeyDictionary()


def wrap(function: Function, hook: Hook) -> Function:
    inner = hook.around(function) if hook.around else function
    if hook.iterates:
        wrapper = _iterating(inner, Timer(hook))
    elif hook.key or hook.before or hook.after or hook.kind == records.INSPECTED:
        wrapper = _general(inner, Timer(hook))
    else:
        wrapper = FAST.around(inner, Timer(hook)) if hook.phase else inner
    functools.update_wrapper(wrapper, function)
    _hooks[wrapper] = hook
    return wrapper


def hooks_on(function: Any) -> list[Hook]:
    """Of every wrapper between this and the function underneath."""
    if isinstance(function, functools.partial):
        return hooks_on(function.func)
    if not isinstance(function, FunctionType):
        return []
    own = [_hooks[function]] if function in _hooks else []
    return own + hooks_on(getattr(function, "__wrapped__", None))


def hide_frame(error: BaseException) -> None:
    """Take the catching frame out of the traceback; a bare `raise` does not put it back."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next


timing = sys.modules[__name__]

# For calls on every step: one dictionary lookup finds the node.
# `rltrace.span` sends it to actors by value, so all that it names must pickle.
FAST = Template(
    """
    if not Recorder.current or timing.is_compiling():
        return function({all})
    lane = this_thread.lane
    node = (lane and timer.nodes.get(lane.node)) or timer.node(Call({known}))
    start = node.enter()
    try:
        return function({all})
    except BaseException as error:
        timing.hide_frame(error)
        node = node.raised(error, start)
        raise
    finally:
        node.exit(start)
    """,
    globals(),
)


def _general(function: Function, timer: Timer) -> Function:
    hook = timer.hook

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        call = Call(args, kwargs)
        node = timer.node(call)
        start = node.enter()
        try:
            if hook.before:
                contain(hook.target, hook.before, call, node)
            result = function(*call.args, **call.kwargs)
            if hook.after:
                contain(hook.target, hook.after, call, node, result)
            return result
        except BaseException as error:
            hide_frame(error)
            node = node.raised(error, start)
            raise
        finally:
            node.exit(start)

    return wrapper


def _iterating(function: Function, timer: Timer) -> Function:
    timed_next, exhausted = FAST.around(next, timer), object()

    def wrapper(*args: Any, **kwargs: Any) -> Iterator[Any]:
        items = function(*args, **kwargs)
        while (item := timed_next(items, exhausted)) is not exhausted:
            yield item

    return wrapper
