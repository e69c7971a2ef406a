"""Each rule fires on a real run with its fault planted, and not on a healthy one."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import EXAMPLES, RLTRACE, SCRIPTS, Recording, offline_environment
from test_ways_to_train import ASYNCHRONOUS

pytestmark = pytest.mark.slow

FAULTS = (
    "SlowReset", "SlowInference", "SlowConnector", "SlowCallback", "SmallBatch", "LearnerBound",
    "SyncCost", "EvaluationCost", "Stall", "Timeout", "IdleCores", "Oversubscribed", "Healthy",
    "Balanced", "TooShort", "FillingBuffer",
)  # fmt: skip


@pytest.fixture
def findings(recorded):
    def get(name):
        if name.endswith(".py"):
            return recorded(EXAMPLES / name).summary["findings"]
        script, group = ("faults.py", FAULTS) if name in FAULTS else ("scenarios.py", ASYNCHRONOUS)
        return [
            each
            for each in recorded(script, *group).summary["findings"]
            if each["training"] == name
        ]

    return get


def source_line(finding):
    return Path(finding["file"]).read_text().splitlines()[finding["line"] - 1].strip()


@pytest.mark.parametrize(
    ("name", "rule", "source"),
    [
        ("slow_env.py", "slow-env", "def step("),
        ("SlowReset", "slow-reset", "def reset("),
        ("SlowInference", "slow-inference", "def _forward("),
        ("SlowConnector", "slow-connector", "def __call__("),
        ("SlowCallback", "slow-callback", "def on_episode_step("),
        ("SmallBatch", "small-inference-batch", None),
        ("LearnerBound", "learner-bound", "def compute_loss_for_module("),
        ("SyncCost", "sync-cost", None),
        ("EvaluationCost", "evaluation-cost", None),
        ("straggler.py", "straggler", "def step("),
        ("Timeout", "sample-timeout", "def step("),
        ("Stall", "stall", "def step("),
        ("IMPALA", "starved-learner", "def step("),
        ("APPO", "dropped-batches", "def compute_loss_for_module("),
    ],
)
def test_the_planted_fault_ranks_first(findings, name, rule, source):
    first = findings(name)[0]
    assert first["rule"] == rule
    assert first["evidence"]
    assert source_line(first).startswith(source or "algorithm = ")


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("IdleCores", "idle-cores"),
        ("Oversubscribed", "oversubscribed"),
        ("leaky_callback.py", "slowdown"),
        ("leaky_callback.py", "memory-growth"),
    ],
)
def test_the_planted_fault_is_found(findings, name, rule):
    assert rule in [finding["rule"] for finding in findings(name)]


@pytest.mark.parametrize("name", ["Healthy", "FillingBuffer", "Oversubscribed"])
def test_no_false_alarm(findings, name):
    rules = {rule for finding in findings(name) for rule in (finding["rule"], *finding["also"])}
    assert not rules & {"slowdown", "memory-growth", "straggler", "stall", "sample-timeout"}


def test_a_balanced_run_gets_no_alarm(findings):
    # Only how many cores this machine has decides whether more runners would help.
    assert {finding["rule"] for finding in findings("Balanced")} <= {"idle-cores", "oversubscribed"}


def test_findings_name_the_process_and_merge_by_cause(findings):
    (straggler,) = [each for each in findings("straggler.py") if each["rule"] != "oversubscribed"]
    assert (straggler["process"], straggler["also"][0]) == ("env runner 2", "slow-env")
    slowdown = next(each for each in findings("leaky_callback.py") if each["rule"] == "slowdown")
    assert source_line(slowdown).startswith("def on_sample_end(")


def test_a_short_run_says_so(recorded, findings):
    run = recorded("faults.py", *FAULTS)
    assert findings("TooShort") == []
    assert run.training("TooShort")["limits"] is None
    assert run.result.stderr.count("too short for advice") == 1


def test_what_will_not_help_is_said(recorded):
    limits = recorded("faults.py", *FAULTS).training("LearnerBound")["limits"]
    assert 1 < limits["more_runners"] < 1.3
    assert re.match(
        r"More runners can gain at most 1\.\d+×, as learning takes \d\d%", limits["remarks"][0]
    )
    assert limits["overlap"] == pytest.approx(limits["more_runners"])
    assert limits["idle_core_seconds"] > 0


def test_a_finding_starts_with_its_place_on_one_line(recorded):
    report = recorded(EXAMPLES / "slow_env.py").result.stderr
    place = re.escape(str(EXAMPLES / "slow_env.py"))
    assert re.search(rf"^{place}:\d+: warning: Reservoir.step takes .* \[slow-env\]$", report, re.M)


def test_all_advised_code_runs_and_sets_what_it_says(recorded, findings):
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.ppo import PPOConfig

    found = recorded("faults.py", *FAULTS).summary["findings"] + findings("slow_env.py")
    advised = [advice for finding in found for advice in finding["advice"]]
    assert len(advised) > 10
    for advice in advised:
        config, threads = DQNConfig() if "training_intensity" in advice["set"] else PPOConfig(), []
        exec(
            advice["code"],
            {"config": config, "torch": type("", (), {"set_num_threads": threads.append})},
        )
        values = vars(config) | {
            "train_batch_size_per_learner": config.train_batch_size_per_learner
        }
        assert advice["set"].items() <= (values | {"torch_threads": threads and threads[0]}).items()
        assert advice["changes_learning"] or not {"num_epochs"} & advice["set"].keys()


def test_an_unschedulable_job_is_told_while_it_waits(tmp_path):
    command = [*RLTRACE, "run", "-o", "run", SCRIPTS / "faults.py", "Unschedulable"]
    with offline_environment() as env:
        job = subprocess.Popen(
            ["timeout", "120", *command], cwd=tmp_path, env=env, text=True, stderr=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        )  # fmt: skip
        warning = next((line for line in job.stderr if "[unschedulable]" in line), "")
        job.terminate()
        job.communicate()
    assert "asks for 50 CPUs, but Ray has 8" in warning
    (finding,) = Recording(tmp_path / "run").summary["findings"]
    assert finding["advice"][0]["set"] == {"num_env_runners": 8}
