"""`--set` and `optimize`, on real Ray."""

import json

import pytest
from harness import EXAMPLES, SCRIPTS, record, rltrace

pytestmark = pytest.mark.slow

TUNED = """
import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPO, PPOConfig

ray.init(num_cpus=2)
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=30)
tune.Tuner(PPO, param_space=config).fit()
"""
SAVING_LIKE_TUNE = """
import os
from ray.rllib.algorithms.ppo import PPOConfig

config = PPOConfig().environment("CartPole-v1")
config.env_runners(num_env_runners=0, batch_mode="complete_episodes")
algorithm = config.offline_data(output=os.path.abspath("episodes")).build_algo()
assert "scratch" in algorithm.config.output and "scratch" not in config.output
algorithm.restore(algorithm.save())
print("restored")
"""


def test_a_prediction_holds_when_it_is_set(recorded, tmp_path):
    before = recorded(EXAMPLES / "slow_env.py")
    prediction = json.loads(
        rltrace("predict", before.directory, "num_env_runners=2", "--json").stdout
    )
    after = record(tmp_path, "--set", "Num-Env-Runners=2", EXAMPLES / "slow_env.py")

    found = json.loads(rltrace("compare", before.directory, after.directory, "--json").stdout)

    assert found["settings"] == {"num_env_runners": [1, 2]}
    assert found["speedup"] == pytest.approx(prediction["speedup"], rel=0.25)
    assert found["speedup"] > 1.4


def test_set_comes_before_tune_reserves_resources(tmp_path):
    (tmp_path / "train.py").write_text(TUNED)
    settings = [
        "num_env_runners=1",
        "train_batch_size_per_learner=2e2",
        "model_config.fcnet_hiddens=[8]",
        "torch_threads=1",
    ]
    options = [word for setting in settings for word in ("--set", setting)]

    training = record(tmp_path, "--iterations", "1", *options, "train.py").training()

    assert (training["env_runners"], training["iterations"][0]["env_steps"]) == (1, 200)
    assert training["settings"]["model_config.fcnet_hiddens"] == [8]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("num_env_runner=2", "did you mean num_env_runners?"),
        ("num_env_runners=two", "takes a whole number from 0 up"),
        ("minibatch_size=1e6", "RLlib rejects the settings given with --set: `minibatch_size`"),
    ],
)
def test_a_bad_setting_fails_before_training(tmp_path, setting, expected):
    run = record(tmp_path, "--set", setting, EXAMPLES / "ppo_cartpole.py", expect=2)
    assert expected in run.result.stderr.splitlines()[-1]
    assert "Traceback" not in run.result.stderr
    assert "Started a local Ray" not in run.result.stderr


def test_optimize_survives_a_crash_and_spares_the_checkpoint(tmp_path):
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "checkpoint" / "metadata.json").write_text("mine")

    result = rltrace(
        "optimize", "--yes", "--seconds", "110", "-o", "out", SCRIPTS / "saving.py", cwd=tmp_path
    )

    assert result.returncode == 0, result.stderr
    best = json.loads((tmp_path / "out" / "best.json").read_text())
    assert best["trials"][0]["failure"] == "it ended with status 1"
    assert best["speedup"] > 1.5
    assert best["set"].keys() <= {
        "num_env_runners", "num_envs_per_env_runner", "gym_env_vectorize_mode",
        "num_cpus_per_env_runner", "torch_threads",
    }  # fmt: skip
    assert "config.env_runners(" in result.stdout
    assert [file.read_text() for file in (tmp_path / "checkpoint").iterdir()] == ["mine"]
    assert not list((tmp_path / "out").glob("*/scratch"))


def test_tune_can_restore_what_it_saved_under_optimize(tmp_path):
    (tmp_path / "train.py").write_text(SAVING_LIKE_TUNE)

    rltrace("optimize", "--yes", "-o", "out", "train.py", cwd=tmp_path)

    assert "restored" in (tmp_path / "out" / "baseline" / "output.log").read_text().split()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "train.py"]
