"""Each way to train recovers its planted delay, on real Ray. Scenarios share clusters."""

import pytest
from harness import SCRIPTS, budget_total, python, steady_share

pytestmark = pytest.mark.slow

LOCAL = (
    "DQN", "SAC", "TQC", "DreamerV3", "MultiAgent", "Recurrent", "SyncVector", "NativeVector",
    "External", "Evaluation", "Checkpoints", "Compiled",
)  # fmt: skip
REMOTE = (
    "RemoteDQN", "OwnAlgorithm", "AsyncVector", "TwoLearners", "ParallelEvaluation", "Restart",
    "OldStack", "OldRemoteEnvs",
)  # fmt: skip
ASYNCHRONOUS = ("APPO", "IMPALA", "OldIMPALA")
OFFLINE = ("BC", "MARWIL", "CQL", "IQL")
TUNED = ("--iterations", "3", "--tensorboard")
GROUPS = (LOCAL, REMOTE, ASYNCHRONOUS, OFFLINE)

# The phase, the script's name for the delay, and how many run side by side.
PLANTED = dict.fromkeys(sum(GROUPS, ()), ("env.step", "env.step", 1)) | {
    "DQN": ("replay", "replay", 1),
    "Recurrent": ("inference", "inference", 1),
    "External": ("env.step", "simulator", 1),
    "Checkpoints": ("checkpoint", "checkpoint", 1),
    "AsyncVector": ("env.step", "async step", 2),
    "OldRemoteEnvs": ("env.step", "remote step", 2),
    **dict.fromkeys(("TwoLearners", "APPO", *OFFLINE), ("learn.loss", "learn.loss", 1)),
}


@pytest.fixture
def scenario(recorded):
    def get(name):
        run = recorded("scenarios.py", *next(group for group in GROUPS if name in group))
        return run, run.training(name)

    return get


@pytest.mark.parametrize("name", PLANTED)
def test_planted_delay_comes_back(scenario, name):
    run, training = scenario(name)
    phase, planted, side_by_side = PLANTED[name]
    expected = sum(run.planted(planted, training)) / side_by_side
    assert expected > 0.2
    assert budget_total(training, phase) == pytest.approx(expected, rel=0.05)
    assert steady_share(training, "other") < 0.05
    assert training["typical"]["steps_per_second"] > 0
    for iteration in training["iterations"]:
        assert sum(iteration["budget"].values()) == pytest.approx(iteration["seconds"], rel=1e-6)


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group[0])
def test_several_algorithms_in_one_script(recorded, perfetto, group):
    run = recorded("scenarios.py", *group)
    assert [training["label"] for training in run.summary["trainings"]] == list(group)
    assert [note for note in run.summary["notes"] if "not traced" not in note] == []
    assert perfetto.open(run.trace).import_errors() == []
    report = run.result.stderr[run.result.stderr.index(f"\n{group[0]} · ") :]
    assert max(len(line) for line in report.splitlines() if "/" not in line) <= 80


def test_policies_are_timed_apart(scenario):
    run, training = scenario("MultiAgent")
    details = run.process("driver")["details"]
    for phase, slow, fast in (
        ("inference", "worker", "manager"),
        ("learn.loss", "manager", "worker"),
    ):
        planted = run.planted(phase, training)
        assert details[phase][slow]["seconds"] == pytest.approx(sum(planted), rel=0.05)
        assert details[phase][slow]["calls"] == len(planted)
        assert 0 < details[phase][fast]["seconds"] < sum(planted) / 2
    assert {"manager", "worker"} <= details["learn.forward"].keys()


def test_a_native_vector_step_counts_its_rows(scenario):
    run, training = scenario("NativeVector")
    calls = run.process("driver")["details"]["env.step"]["Native"]["calls"]
    assert calls == 4 * len(run.planted("env.step", training)) == 120


@pytest.mark.parametrize(
    ("name", "planted"), [("AsyncVector", "async step"), ("OldRemoteEnvs", "remote step")]
)
def test_env_processes_have_their_own_exact_counts(scenario, name, planted):
    run, _ = scenario(name)
    assert run.total("env.step", "calls", role="env", training=name) == len(run.planted(planted))


def test_the_wait_for_a_slow_learner_is_not_compute(scenario):
    run, training = scenario("TwoLearners")
    prompt = run.process("learner 0 (TwoLearners)")["phases"]
    delay = sum(run.planted("learn.loss", training))
    assert prompt["wait"]["seconds"] > 0.8 * delay
    assert prompt["learn.backward"]["self_seconds"] < 0.2 * delay


def test_evaluation_in_turn_costs_all_its_time(scenario):
    run, training = scenario("Evaluation")
    steps = sum(run.planted("evaluation step", training))
    assert budget_total(training, "evaluate") == pytest.approx(steps, rel=0.05)


def test_evaluation_in_parallel_costs_only_its_overhang(scenario):
    run, training = scenario("ParallelEvaluation")
    steps = sum(run.planted("evaluation step", training))
    assert run.total("env.step", role="eval_runner") == pytest.approx(steps, rel=0.05)
    assert 0.1 * steps < budget_total(training, "evaluate") < 0.7 * steps


def test_a_restarted_runner_keeps_both_lives(scenario):
    run, _ = scenario("Restart")
    first, second = (run.process(f"env runner 1 (Restart{life})") for life in ("", ", restart 1"))
    assert first["phases"]["env.step"]["calls"] == 59
    assert [span["phase"] for span in first["unfinished"]] == ["sample", "env.step"]
    assert second["phases"]["env.step"]["calls"] > 0


def test_the_old_stack_splits_its_update(scenario):
    _, training = scenario("OldStack")
    for phase in (
        "inference",
        "connector",
        "sync",
        "learn.forward",
        "learn.loss",
        "learn.backward",
    ):
        assert budget_total(training, phase) > 0


@pytest.mark.parametrize(
    ("name", "limiting", "starved"),
    [("APPO", "learner thread", "aggregators"), ("IMPALA", "env runners", "learner thread")],
)
def test_the_limiting_stage_is_named(scenario, name, limiting, starved):
    _, training = scenario(name)
    pipeline = training["typical"]["pipeline"]
    stages = {stage["name"]: stage for stage in pipeline["stages"]}
    assert pipeline["limiting"] == limiting
    assert stages[limiting]["busy"] > 0.85
    assert stages[starved]["waiting"] > 0.6
    assert (pipeline["queue_depth"] > 1) == bool(pipeline["steps_dropped"]) == (name == "APPO")


def test_empty_polls_merge_into_one_wait(scenario):
    run, _ = scenario("IMPALA")
    driver = run.process("driver")["pid"]
    waits = [e for e in run.events if e["name"] == "wait" and e["pid"] == driver]
    work = [
        e for e in run.events if e["ph"] == "X" and e["pid"] == driver and "wait" not in e["name"]
    ]
    assert len(waits) < len(work)
    assert sum(wait["dur"] > 100_000 for wait in waits) > 20


def test_compiling_adds_no_graph_break_and_stays_out_of_the_steady_state(scenario, tmp_path):
    run, training = scenario("Compiled")
    assert (
        python(SCRIPTS / "scenarios.py", "Compiled", cwd=tmp_path).stdout.split()[-2:]
        == (run.result.stdout.split()[-2:])
    )
    assert budget_total(training, "startup") > 0.1
    assert steady_share(training, "startup") == 0


@pytest.fixture
def tuned(recorded):
    return recorded("tuned.py", options=TUNED)


def test_each_tune_trial_is_a_training_of_n_iterations(tuned):
    trainings = tuned.summary["trainings"]
    assert "tuned" in tuned.result.stdout
    assert len({training["trial"] for training in trainings} - {None}) == len(trainings) == 4
    for training in trainings:
        assert len(training["iterations"]) == 3
        planted = sum(tuned.planted("env.step", training))
        assert budget_total(training, "env.step") == pytest.approx(planted, rel=0.05)
        assert steady_share(training, "other") < 0.05
        assert training["typical"]["seconds_between"] > 0


def test_actors_are_grouped_under_their_trial(tuned):
    first, second = (training["trial"] for training in tuned.summary["trainings"][:2])
    names = [process["name"] for process in tuned.summary["processes"]]
    assert names[1:3] == [f"trial {first}", f"env runner 1 ({first})"]
    assert names[3:5] == [f"trial {second}", f"env runner 1 ({second})"]


def test_a_script_without_rllib(recorded):
    run = recorded("plain_torch.py")
    for phase in ("env.step", "env.reset", "learn.backward", "learn.optimizer"):
        assert run.total(phase) >= sum(run.planted(phase))
    details = run.process("driver")["details"]
    for phase in ("env.step", "env.reset"):
        assert details[phase]["Own"]["seconds"] == pytest.approx(sum(run.planted(phase)), rel=0.05)
    for phase in ("learn.backward", "learn.optimizer"):
        spans = [event["dur"] / 1e6 for event in run.events if event["name"] == phase][:20]
        assert sum(spans) == pytest.approx(sum(run.planted(phase)), rel=0.05)
    assert run.total("env.step", "calls") == 20 + 1 + 8
    assert run.total("rollout", "calls") == 20
    assert run.process("driver")["cpu_seconds"] > 0
    assert run.result.stdout == python(SCRIPTS / "plain_torch.py").stdout
