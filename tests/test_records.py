"""What is written is what is read, whatever the spans and wherever the file ends."""

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import run_directory

from rltrace import records
from rltrace.analysis.totals import whole_run
from rltrace.model.read import read_run

SPANS = st.recursive(
    st.just([]),
    lambda inner: st.lists(
        st.tuples(
            st.sampled_from(["a", "b", "c"]),
            st.sampled_from([records.PLAIN, records.COARSE, records.STAGE]),
            st.sampled_from([1e-6, 1e-3, 0.3]),
            st.sampled_from([1, 2, 40]),
            inner,
        ),
        max_size=3,
    ),
    max_leaves=4,
).filter(bool)
numbers = itertools.count()


class Truth:
    def __init__(self):
        self.calls, self.seconds, self.own, self.worst = Counter(), Counter(), Counter(), Counter()

    def play(self, process, spans, callers=()):
        for phase, kind, seconds, repeats, inner in spans:
            for _ in range(repeats if len(callers) < 2 else 1):
                start = process.now
                with process.span(phase, kind):
                    process.spend(seconds)
                    self.play(process, inner, (*callers, phase))
                self.own[phase] += seconds
                if phase not in callers:
                    self.calls[phase] += 1
                    self.seconds[phase] += (process.now - start) / 1e9
                    self.worst[phase] = max(self.worst[phase], (process.now - start) / 1e9)


@given(SPANS)
def test_totals_are_exact(tmp_path_factory, spans):
    directory, truth = tmp_path_factory.getbasetemp() / f"exact{next(numbers)}", Truth()
    with run_directory(directory) as make:
        truth.play(make(role="driver"), spans)

    totals = whole_run(read_run(directory).processes[0])

    assert {phase: each.calls for phase, each in totals.items()} == truth.calls
    for field, expected in (
        ("seconds", truth.seconds),
        ("self_seconds", truth.own),
        ("max_seconds", truth.worst),
    ):
        found = {phase: getattr(each, field) for phase, each in totals.items()}
        assert found == pytest.approx(dict(expected), abs=1e-8)


@given(SPANS, st.integers(0, 3000))
def test_a_cut_log_loses_no_totals(tmp_path_factory, spans, kept_bytes):
    directory, truth = tmp_path_factory.getbasetemp() / f"cut{next(numbers)}", Truth()
    with run_directory(directory) as make:
        truth.play(make(role="driver"), spans)
    (lane,) = directory.glob("raw/*/lane-0.bin")
    lane.write_bytes(lane.read_bytes()[: records.TABLE_BYTES + records.RECORD.size + kept_bytes])

    totals = whole_run(read_run(directory).processes[0])

    assert {phase: each.seconds for phase, each in totals.items()} == pytest.approx(
        dict(truth.seconds)
    )


def test_a_day_of_sampling_stays_small_and_exact(tmp_path):
    with run_directory(tmp_path) as make:
        runner = make(role="env_runner")
        for _ in range(28_800):
            with runner.span("sample", records.STAGE):
                for phase in ("env.step", "inference", "connector"):
                    runner.step(phase, 1)

    totals = whole_run(read_run(tmp_path).processes[0])

    assert totals["env.step"].calls == 28_800
    assert totals["sample"].seconds == pytest.approx(86_400)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.bin")) < 4e6


def test_an_outlier_is_kept_long_after_the_windows(tmp_path):
    with run_directory(tmp_path) as make:
        runner = make(role="env_runner")
        with runner.span("sample", records.STAGE):
            for step in range(5000):
                runner.step("env.step", 0.05 if step == 4321 else 1e-4)

    (lane,) = read_run(tmp_path).processes[0].lanes
    steps = lane.spans_of(lane.nodes(lambda path: path[-1].phase == "env.step"))

    assert len(steps) < 1100
    assert (steps["end"] - steps["start"]).max() == pytest.approx(0.05)
