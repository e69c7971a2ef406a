import pytest

from rltrace.analysis.collapse import Collapser, users_line
from rltrace.capture.landmarks import landmarks
from rltrace.capture.pyspy import refusal
from rltrace.records import Frame

SITE = "/env/lib/python3.12/site-packages"
RUNNER = [
    ("<module>", f"{SITE}/ray/_private/workers/default_worker.py"),
    ("FaultAwareApply.apply", f"{SITE}/ray/rllib/utils/actor_manager.py"),
    ("_general.<locals>.wrapper", f"{SITE}/rltrace/probe/timing.py"),
    ("SingleAgentEnvRunner.sample", f"{SITE}/ray/rllib/env/single_agent_env_runner.py"),
]
ENV = [
    ("SyncVectorEnv.step", f"{SITE}/gymnasium/vector/sync_vector_env.py"),
    ("OrderEnforcing.step", f"{SITE}/gymnasium/wrappers/common.py"),
    ("Wrapper.step", f"{SITE}/gymnasium/core.py"),
]
MODULE = [("forward_exploration", f"{SITE}/ray/rllib/core/rl_module/torch/torch_rl_module.py")]
LAYER = [
    ("Module._call_impl", f"{SITE}/torch/nn/modules/module.py"),
    ("Linear.forward", f"{SITE}/torch/nn/modules/linear.py"),
]
NUMPY = [("sum", f"{SITE}/numpy/fromnumeric.py"), ("_reduce", f"{SITE}/numpy/fromnumeric.py")]
OWN = [("own", "/home/me/ray/project.py")]


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        (RUNNER + NUMPY, "sample"),
        (RUNNER + ENV + OWN + NUMPY, "sample env.step own sum"),
        (
            RUNNER + ENV + [("Ant.step", f"{SITE}/gymnasium/envs/ant.py"), *NUMPY],
            "sample env.step Ant.step",
        ),
        (RUNNER + MODULE + LAYER, "sample inference"),
        (RUNNER + MODULE + MODULE + OWN + LAYER, "sample inference own Linear.forward"),
    ],
)
def test_only_phases_the_users_frames_and_their_calls_remain(stack, expected):
    collapsed = Collapser(landmarks()).collapse(Frame(name, file, 7) for name, file in stack)
    assert " ".join(frame.function for frame in collapsed) == expected
    assert bool(users_line(collapsed)) == ("own" in expected)


@pytest.mark.parametrize(
    ("platform", "same_user", "yama", "root", "remedy"),
    [
        ("darwin", True, 0, False, "macOS lets only root"),
        ("linux", False, 1, False, "run rltrace as that user"),
        (
            "linux",
            True,
            1,
            False,
            "`rltrace run --stacks`, set `sudo sysctl kernel.yama.ptrace_scope=0`",
        ),
        ("linux", True, 3, True, "reboot"),
        ("linux", True, 1, True, "--cap-add SYS_PTRACE"),
    ],
)
def test_each_refusal_has_its_remedy(platform, same_user, yama, root, remedy):
    assert remedy in refusal(platform, same_user, yama, root)
