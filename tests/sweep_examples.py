"""Runs RLlib's own examples with and without rltrace: python tests/sweep_examples.py [NAME...]

Each must exit as it does untraced, import cleanly into Perfetto, and leave `other` under 5%.
"""

import importlib.util
import sys
import tempfile
from pathlib import Path

from harness import python, record, steady_share
from perfetto_ui import chromium, perfetto_in

EXAMPLES = Path(importlib.util.find_spec("ray").origin).parent / "rllib" / "examples"
SHORT = "--stop-iters 2 --num-cpus 8 --num-env-runners 1"
DIRECT = "--stop-iters 2 --num-cpus 8 --num-env-runners 0 --no-tune"
SCRIPTS = {
    "algorithms/appo_custom_algorithm_w_shared_data_actor": SHORT,
    "algorithms/vpg_custom_algorithm": DIRECT,
    "connectors/flatten_observations_dict_space": DIRECT,
    "connectors/mean_std_filtering": SHORT,
    "connectors/multi_agent_observation_preprocessor": DIRECT,
    "connectors/prev_actions_prev_rewards": DIRECT,
    "connectors/single_agent_observation_preprocessor": DIRECT,
    "envs/agents_act_in_sequence": DIRECT,
    "envs/agents_act_simultaneously": DIRECT,
    "envs/async_gym_env_vectorization": f"{DIRECT} --vectorize-mode async",
    "envs/custom_gym_env": SHORT,
    "learners/ppo_with_custom_loss_fn": f"{DIRECT} --num-learners 1",
    "learners/ppo_with_torch_lr_schedulers": DIRECT,
    "learners/separate_vf_lr_and_optimizer": DIRECT,
    "multi_agent/custom_heuristic_policy": f"{DIRECT} --num-agents 2",
    "multi_agent/different_spaces_for_agents": DIRECT,
    "multi_agent/multi_agent_cartpole": f"{DIRECT} --num-agents 2 --evaluation-interval 1",
    "multi_agent/multi_agent_pendulum": f"{DIRECT} --num-agents 2",
    "multi_agent/shared_encoder_cartpole": DIRECT,
    "multi_agent/two_step_game_with_grouped_agents": f"{DIRECT} --num-agents 2",
    "rl_modules/action_masking_rl_module": DIRECT,
    "rl_modules/custom_lstm_rl_module": DIRECT,
}


def check(name, perfetto):
    command = [EXAMPLES / f"{name}.py", *SCRIPTS[name].split()]
    with tempfile.TemporaryDirectory() as folder:
        plain = python(*command, cwd=folder).returncode
        run = record(Path(folder), *command, expect=None)
        trained = [training for training in run.summary["trainings"] if training["iterations"]]
        other = max((steady_share(training, "other") for training in trained), default=1)
        errors = perfetto.open(run.trace).import_errors()
        faults = [note for note in run.summary["notes"] if "failed" in note]
    passed = plain == run.result.returncode and other < 0.05 and not errors and not faults
    status = f"exit {plain}/{run.result.returncode}"
    print(
        f"{'ok' if passed else 'FAILED':7}{name:56}{status}  other {other:.1%}",
        *errors,
        *faults,
        flush=True,
    )
    return passed


if __name__ == "__main__":
    names = [name for name in SCRIPTS if not sys.argv[1:] or any(w in name for w in sys.argv[1:])]
    with chromium() as browser, perfetto_in(browser) as ui:
        results = [check(name, ui) for name in names]
    print(f"{sum(results)} of {len(results)} passed")
    sys.exit(not all(results))
