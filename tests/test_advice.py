"""Findings, predict and compare, on stored real runs."""

import json
import re

import pytest
from harness import rltrace as command

import rltrace
from rltrace.analysis.prediction.model import Model
from rltrace.cli import trials
from rltrace.cli.results import one_training


@pytest.fixture
def speedup(stored):
    return lambda name, **settings: rltrace.load(stored(name)).predict(settings).speedup


def test_default_cartpole_is_told_to_add_envs(stored):
    finding = rltrace.load(stored("cartpole")).summary.findings[0]
    assert (finding.rule, finding.file) == (
        "small-inference-batch",
        "/project/examples/ppo_cartpole.py",
    )
    advice = finding.advice[0]
    assert advice.set.keys() == {"num_envs_per_env_runner"}
    assert 2 < advice.low < advice.speedup < advice.high < 5
    assert not advice.changes_learning


def test_a_prediction_matches_the_rerun(stored):
    asked = command("predict", stored("slow-env"), "num_env_runners=4", "--json")
    compared = command("compare", stored("slow-env"), stored("slow-env-4"), "--json")
    prediction, comparison = json.loads(asked.stdout), json.loads(compared.stdout)

    assert prediction["speedup"] == pytest.approx(comparison["speedup"], rel=0.15)
    assert prediction["set"] == {"num_env_runners": 4, "num_cpus_per_env_runner": 0.5}
    assert comparison["significant"]
    assert not comparison["changes_learning"]
    assert next(iter(comparison["phases"])) == "simulator"
    assert comparison["settings"]["num_env_runners"] == [1, 4]


def test_waiting_scales_past_the_cores_and_computing_does_not(speedup):
    assert speedup("slow-env", num_env_runners=4) > 3
    assert speedup("cartpole", num_env_runners=4) < 1.7
    assert speedup("cartpole", num_env_runners=4, cores=60) > 2
    assert speedup("slow-env", num_envs_per_env_runner=4) < 1.2
    assert speedup("slow-env", num_envs_per_env_runner=4, gym_env_vectorize_mode="async") > 3


def test_a_faster_phase_gains_its_share(stored, speedup):
    typical = rltrace.load(stored("slow-env")).iterations.query("not warmup")
    share = typical["simulator"].sum() / typical["seconds"].sum()
    assert speedup("slow-env", simulator="2x") == pytest.approx(1 / (1 - share / 2), rel=0.01)


def test_a_stage_may_be_named_as_the_report_names_it(speedup):
    assert speedup("slow-env", sampling="2x") == pytest.approx(
        speedup("slow-env", sample="2x"), 0.03
    )


def test_a_resets_cpu_time_is_not_put_on_the_step(stored):
    findings = {each.rule: each for each in rltrace.load(stored("busy-reset")).summary.findings}
    assert "slow-reset" in findings
    assert re.search(r"It mostly waits: \d(\.\d)?% ", " ".join(findings["slow-env"].evidence))


def test_other_programs_are_named_as_the_cause(stored):
    findings = rltrace.load(stored("slow-env-crowded")).summary.findings
    (crowded,) = [each for each in findings if each.rule == "oversubscribed"]
    assert crowded.message.startswith("other programs take")
    assert not any("num_env_runners" in each.set for each in crowded.advice)
    assert (
        "Other programs"
        in command("compare", stored("slow-env-crowded"), stored("slow-env")).stdout
    )


def test_optimize_measures_a_crowded_baseline_again(stored, tmp_path, monkeypatch):
    runs = {"baseline": "slow-env-crowded", "baseline-again": "slow-env"}

    def replay(program, directory, settings, deadline):
        model = Model(*one_training(stored(runs.get(directory.name, "slow-env-4")), None))
        return trials.Trial(directory.name, settings, model)

    monkeypatch.setattr(trials, "_try", replay)
    trials.optimize(None, tmp_path, 1000)

    slow, fast = (one_training(stored(name), None)[1] for name in ("slow-env", "slow-env-4"))
    best = json.loads((tmp_path / "best.json").read_text())
    assert best["speedup"] == pytest.approx(fast.steps_per_second / slow.steps_per_second)


def test_no_change_is_no_gain(speedup):
    for name in ("cartpole", "appo"):
        assert speedup(name, num_env_runners=1) == pytest.approx(1)


def test_a_limiting_learner_is_not_helped_by_runners(speedup):
    assert speedup("appo", num_env_runners=4) == pytest.approx(1)
    assert speedup("appo", **{"learn.loss": "2x"}) > 1.5


def test_only_a_change_of_learning_is_marked(stored):
    results = rltrace.load(stored("cartpole"))
    assert results.predict({"num_epochs": 2}).changes_learning
    split = results.predict({"num_learners": 2})
    assert not split.changes_learning
    assert split.set.items() >= {"train_batch_size_per_learner": 2000, "minibatch_size": 64}.items()


@pytest.mark.parametrize(
    ("name", "words", "expected"),
    [
        ("cartpole", "lr=0.1", "lr is not modelled; measure it"),
        ("cartpole", "num_env_runner=2", "did you mean num_env_runners?"),
        ("cartpole", "num_env_runners=-1", "whole number from 0"),
        ("cartpole", "env.stepp=2x", "did you mean env.step?"),
        ("cartpole", "env.step=0x", "no factor"),
        ("cartpole", "Env.Step=2", "as in env.step=2x"),
        ("cartpole", "num_env_runners", "write KEY=VALUE"),
        ("tune", "num_env_runners=2", "choose one with --training"),
    ],
)
def test_what_is_not_modelled_is_refused(stored, name, words, expected):
    result = command("predict", stored(name), words)
    (line,) = result.stderr.splitlines()
    assert expected in line
    assert result.returncode == 2


def test_values_may_be_typed_loosely(stored):
    loose = command("predict", stored("cartpole"), "Num-Envs-Per-Env-Runner = 1.6e1", "--json")
    assert json.loads(loose.stdout)["set"] == {"num_envs_per_env_runner": 16}


@pytest.mark.parametrize(
    ("margin", "before", "after", "status"),
    [
        ("5", "slow-env-4", "slow-env", 1),
        ("5%", "slow-env-4", "slow-env", 1),
        ("5", "slow-env", "slow-env-4", 0),
        ("5", "slow-env", "slow-env", 0),
    ],
)
def test_only_a_regression_fails(stored, margin, before, after, status):
    result = command("compare", "--fail-if-slower", margin, stored(before), stored(after))
    assert result.returncode == status
    assert "Other programs" not in result.stdout
    assert ("within the noise" in result.stdout) == (before == after)


def test_dropped_steps_count_towards_what_a_faster_learner_can_gain(stored):
    assert rltrace.load(stored("appo")).summary.trainings[0].limits.faster_learner > 2
