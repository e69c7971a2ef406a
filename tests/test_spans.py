"""`rltrace.span`, and the recorder under threads and forks."""

import pytest
from harness import record

import rltrace

SCRIPT = """
import asyncio, os, threading, time
import rltrace

@rltrace.span("decorated")
def work(depth=0):
    if depth:
        work(depth - 1)

def many():
    for _ in range(5000):
        work()

work(depth=5)
threads = [threading.Thread(target=many) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]

for _ in range(200):
    (thread := threading.Thread(target=work)).start()
    thread.join()

with rltrace.span("forking"):
    child = os.fork()
    with rltrace.span("after the fork"):
        pass
if not child:
    os._exit(0)
os.wait()

async def task(name, before, inside):
    await asyncio.sleep(before)
    with rltrace.span(name):
        await asyncio.sleep(inside)

async def both():
    await asyncio.gather(task("first", 0, 0.1), task("second", 0.05, 0.1))

asyncio.run(both())

SHARED = rltrace.span("shared")
def share(before, inside):
    time.sleep(before)
    with SHARED:
        time.sleep(inside)
threads = [threading.Thread(target=share, args=times) for times in ((0, 0.1), (0.05, 0.3))]
[thread.start() for thread in threads], [thread.join() for thread in threads]

with rltrace.span("sample"):
    pass
with rltrace.span("[bold]\\x1b[31m é"):
    time.sleep(0.3)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spans")
    (folder / "train.py").write_text(SCRIPT, encoding="utf-8")
    return record(folder, "train.py")


def test_threads_lose_no_call_and_recursion_counts_once(run):
    assert run.total("decorated", "calls") == 1 + 4 * 5000 + 200


def test_short_lived_threads_share_files(run):
    assert len(list(run.directory.glob("raw/*/lane-*"))) <= 8


def test_a_fork_records_apart_from_its_parent(run):
    assert run.total("forking", "calls") == 1
    assert [p["phases"]["after the fork"]["calls"] for p in run.summary["processes"]] == [1, 1]


def test_interleaved_spans_keep_their_lengths_and_do_not_adopt_later_ones(run):
    for name in ("first", "second"):
        assert 0.1 <= run.total(name) < 0.3
    assert run.total("[bold]\x1b[31m é", "self_seconds") >= 0.3


def test_one_span_object_serves_several_threads(run):
    assert run.total("shared", "calls") == 2
    assert run.total("shared", "max_seconds") >= 0.3
    assert run.total("shared") >= 0.4


def test_a_span_does_not_pass_for_a_phase(run):
    assert (run.total("sample (yours)", "calls"), run.total("sample", "calls")) == (1, 0)


def test_a_name_stays_text_in_the_terminal(run):
    assert "[bold]?[31m é" in run.result.stderr
    assert "\x1b" not in run.result.stderr


def test_does_nothing_when_not_recording():
    @rltrace.span("double")
    def double(value):
        """Doubles."""
        return 2 * value

    with rltrace.span("outer"):
        assert (double(2), double.__name__, double.__doc__) == (4, "double", "Doubles.")


def test_a_decorator_without_a_name_is_explained():
    with pytest.raises(TypeError, match="takes a name"):
        rltrace.span(print)


UNSET = object()


def is_unset(value=UNSET):
    return value is UNSET


def test_a_decorated_function_travels_by_value_and_leaves_its_module_behind():
    from ray import cloudpickle

    for function, arguments in ((is_unset, ()), (lambda value: not value, (0,))):
        assert cloudpickle.loads(cloudpickle.dumps(rltrace.span("sent")(function)))(*arguments)
