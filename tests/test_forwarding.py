"""A wrapper with the function's own signature is called exactly as the function is."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltrace import records
from rltrace.probe.recorder import Recorder, this_thread
from rltrace.probe.timing import Hook, wrap

# The names are those of the wrapper's own variables.
NAMES = ("start", "node", "function", "timer", "lane")
SIGNATURES = (
    "", "start", "start, node=2", "start, /, node, *, function, timer=4", "**lane",
    "start, /, **lane", "start, node=2, *, function=3, **lane", "start, *node, timer=4, **lane",
)  # fmt: skip


@pytest.fixture(scope="module", autouse=True)
def recording():
    Recorder.current = Recorder(None, lambda on: None)
    yield
    Recorder.current = this_thread.lane = None


def timed(function):
    return wrap(function, Hook("test", "env.step", kind=records.PLAIN))


def outcome(function, args, kwargs):
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        return str(error)


def reading_locals(frame, event, argument):
    """As a debugger does; Python then writes them back by name."""
    assert frame.f_locals is not None
    return reading_locals


@pytest.mark.parametrize("tracer", [None, reading_locals])
@pytest.mark.parametrize("signature", SIGNATURES)
@given(st.lists(st.integers(), max_size=3), st.dictionaries(st.sampled_from(NAMES), st.integers()))
def test_results_and_errors_are_the_functions_own(signature, tracer, args, kwargs):
    function = eval(f"lambda {signature}: dict(locals())")
    wrapper, previous = timed(function), sys.gettrace()
    sys.settrace(tracer)
    try:
        result = outcome(wrapper, args, kwargs)
    finally:
        sys.settrace(previous)
    assert result == outcome(function, args, kwargs)


def test_closures_and_super_work_in_the_copy_and_the_call_is_counted():
    class Base:
        def step(self):
            return 1

    class Derived(Base):
        @timed
        def step(self, *, factor, **rest):
            return super().step() * offset, (lambda: (factor, rest))()

    offset, root = 7, Recorder.current.lane().root
    before = sum(node.slot[records.CALLS] for node in root.children.values())
    assert Derived().step(factor=2, other=3) == (7, (2, {"other": 3}))
    assert sum(node.slot[records.CALLS] for node in root.children.values()) == before + 1
