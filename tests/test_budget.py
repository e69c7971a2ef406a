"""The critical path, on made-up runs whose right answer is known."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import run_directory, take_turns

from rltrace.analysis.budget import budget_of
from rltrace.analysis.summary import summarise
from rltrace.export import slices
from rltrace.model.read import read_run

numbers = itertools.count()


def iterations_of(directory, *arguments, **options):
    with run_directory(directory) as make:
        take_turns(make, *arguments, **options)
    run = read_run(directory)
    return summarise(run, [budget_of(run, run.trainings[0])]).trainings[0].iterations


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from([1e-5, 1e-3, 0.02, 0.5]), min_size=1, max_size=4),
    st.integers(1, 5),
    st.sampled_from([1e-3, 0.4]),
)
def test_a_wait_goes_to_the_slowest_runner(tmp_path_factory, step_seconds, rounds, learn_seconds):
    directory = tmp_path_factory.getbasetemp() / f"budget{next(numbers)}"
    iterations = iterations_of(directory, step_seconds, 4, rounds, learn_seconds=learn_seconds)

    assert [iteration.warmup for iteration in iterations] == [True, False, False, False]
    for iteration in iterations:
        assert sum(iteration.budget.values()) == pytest.approx(iteration.seconds, rel=1e-9)
        # Below the grain, a runner's block can straddle two iterations.
        assert iteration.budget["env.step"] == pytest.approx(
            rounds * 10 * max(step_seconds), abs=0.005
        )
        assert iteration.budget["learn.backward"] == pytest.approx(rounds * learn_seconds)


def test_waits_too_short_to_keep_are_still_explained(tmp_path):
    iterations = iterations_of(tmp_path, [1e-3, 2e-3], 8, rounds=500, steps=1, learn_seconds=2e-3)

    for iteration in iterations:
        assert iteration.budget["env.step"] == pytest.approx(1, rel=0.03)
        assert iteration.budget.get("wait", 0) < 0.03


def test_a_full_timeline_keeps_the_long_spans_of_every_process(tmp_path):
    with run_directory(tmp_path) as make:
        take_turns(make, [1e-3, 1e-3], iterations=5, steps=400)
    lanes = [lane for process in read_run(tmp_path).processes for lane in process.lanes]
    whole = {lane: slices.visible_spans(lane) for lane in lanes}

    shown = slices.within_limit(whole, 200)

    assert sum(map(len, whole.values())) > 1000
    assert 190 < sum(map(len, shown.values())) <= 200
    names = [lane.sites[node].phase for lane, spans in shown.items() for node in spans["node"]]
    assert [names.count(name) for name in ("iteration", "learn", "sample")] == [5, 5, 10]
