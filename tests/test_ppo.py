"""The main job, on real Ray: planted delays, exact counts, unchanged training."""

import json
import pickletools
import re

import pytest
from harness import SCRIPTS, budget_total, python, rltrace, steady_share

pytestmark = pytest.mark.slow

REMOTE, LOCAL = ("1", "1"), ("0", "0")

LOAD_WITHOUT_RLTRACE = """
import pickle, sys
from pathlib import Path

sys.modules["rltrace"] = None
from ray.rllib.core.rl_module.rl_module import RLModule

files = list(Path("checkpoint").rglob("*.pkl"))
for file in files:
    pickle.loads(file.read_bytes())
policy = Path("checkpoint/learner_group/learner/rl_module/default_policy")
module = RLModule.from_checkpoint(policy.resolve())
print(len(files), type(module).__name__)
"""


@pytest.fixture(params=[REMOTE, LOCAL], ids=["remote", "local"])
def layout(request):
    return request.param


@pytest.fixture
def run(recorded, layout):
    return recorded("ppo_planted.py", *layout)


@pytest.mark.parametrize("phase", ["env.step", "env.reset", "inference", "callback", "learn.loss"])
def test_planted_delay_comes_back(run, phase):
    assert run.total(phase) == pytest.approx(sum(run.planted(phase)), rel=0.05)
    assert run.total(phase, "calls") == len(run.planted(phase))


def test_a_users_connector_is_timed_on_every_call(run):
    (piece,) = filter(
        None, (p["details"].get("connector", {}).get("Piece") for p in run.summary["processes"])
    )
    assert piece["seconds"] == pytest.approx(sum(run.planted("connector")), rel=0.05)
    assert piece["calls"] == len(run.planted("connector"))


@pytest.mark.parametrize("phase", ["env.step", "env.reset", "inference", "callback"])
def test_the_budget_follows_the_wait_into_the_runner(run, phase):
    training = run.training()
    assert budget_total(training, phase) == pytest.approx(
        sum(run.planted(phase, training)), rel=0.05
    )


def test_budgets_sum_to_their_iterations(run):
    iterations = run.training()["iterations"]
    assert [(i["warmup"], i["env_steps"]) for i in iterations] == [
        (True, 48),
        (False, 48),
        (False, 48),
    ]
    for iteration in iterations:
        assert sum(iteration["budget"].values()) == pytest.approx(iteration["seconds"], rel=1e-6)
    assert steady_share(run.training(), "other") < 0.03
    assert steady_share(run.training(), "wait") < 0.05


def test_every_phase_of_the_design_is_seen(run):
    seen = {phase for process in run.summary["processes"] for phase in process["phases"]}
    assert seen >= {
        "startup", "iteration", "sync", "checkpoint", "sample", "episode", "connector", "metrics",
        "learn", "learn.batch", "learn.forward", "learn.backward", "learn.optimizer", "gc",
    }  # fmt: skip
    assert run.summary["notes"] == []


def test_processes_are_named_by_role(run, layout):
    names = {(process["name"], process["role"]) for process in run.summary["processes"]}
    actors = {("env runner 1", "env_runner"), ("learner", "learner")} if layout == REMOTE else set()
    assert names == {("driver", "driver"), *actors}


def test_losses_are_bit_identical(run, layout, tmp_path):
    plain = python(SCRIPTS / "ppo_planted.py", *layout, cwd=tmp_path)
    losses = [re.findall(r"^loss .*", output, re.M) for output in (plain.stdout, run.result.stdout)]
    assert len(losses[0]) == 3
    assert losses[0] == losses[1]


def test_the_checkpoint_loads_without_rltrace(run):
    folder = run.directory.parent
    for file in (folder / "checkpoint").rglob("*.pkl"):
        names = {str(argument) for _, argument, _ in pickletools.genops(file.read_bytes())}
        assert not [name for name in names if re.match(r"rltrace[._]", name)]
    result = python("-c", LOAD_WITHOUT_RLTRACE, cwd=folder, env={"PYTHONPATH": str(SCRIPTS)})
    count, name = result.stdout.split()
    assert (int(count) > 10, name) == (True, "Module")


def test_no_secret_is_stored(run):
    for file in run.directory.rglob("*.*"):
        assert b"hunter2" not in file.read_bytes()


def test_report_says_the_same_again(run):
    assert json.loads(rltrace("report", run.directory, "--json").stdout) == run.summary


def test_perfetto_holds_what_was_written(recorded, perfetto):
    run = recorded("ppo_planted.py", *REMOTE)
    perfetto.open(run.trace)
    written = [event for event in run.events if event["ph"] == "X"]

    assert perfetto.import_errors() == []
    assert perfetto.rows("select count(*), sum(dur) from thread_slice") == [
        [len(written), sum(round(event["dur"] * 1000) for event in written)]
    ]
    assert perfetto.rows("select count(*) from slice where dur < 0") == [[0]]
    assert perfetto.rows("select count(*) from counter") == [
        [sum(e["ph"] == "C" for e in run.events)]
    ]
    for phase in ("env.step", "inference"):
        ((calls, seconds),) = perfetto.rows(
            "select sum(extract_arg(arg_set_id, 'args.calls')), sum(dur) / 1e9 from slice"
            f" where name = '{phase} (summed)'"
        )
        assert calls == run.total(phase, "calls")
        assert seconds == pytest.approx(run.total(phase, "self_seconds"), rel=1e-4)

    arrows = perfetto.rows(
        "select target.process_name, target.name, count(*) from flow"
        " join thread_slice target on target.id = flow.slice_in group by 1, 2"
    )
    assert ["env runner 1", "sample", 3] in arrows
    assert ["learner", "learn", 3] in arrows

    overview = perfetto.rows(
        "select name from slice where category = 'overview' order by ts, depth"
    )
    assert [name for (name,) in overview] == ["overview", *["sampling", "learning", "sync"] * 3]

    names = {name for (name,) in perfetto.rows("select distinct name from slice")}
    assert "connector: GetActions" in names
    assert not [name for name in names if re.search("apply|EnvRunner|Learner$|RLModule|V2", name)]
