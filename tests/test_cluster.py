"""Two real Ray nodes that share neither files nor clocks, with rltrace only on the first."""

import contextlib
import json
import secrets
import subprocess
import sys
import time

import psutil
import pytest
import two_nodes
from harness import RLTRACE, ROOT, Recording, offline_environment, record, wait_until
from test_stacks import HOT, SCRIPT, STUCK

from rltrace.model.read import read_run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not two_nodes.is_possible(), reason="user namespaces are not allowed here"),
]


class Cluster:
    def __init__(self, folder, head, env):
        self.folder, self.work, self._head = folder, folder / "work", head
        self.env = env | {"RAY_ADDRESS": head.stdout.readline().strip()}

    def tell(self, line):
        print(line, file=self._head.stdin, flush=True)

    @contextlib.contextmanager
    def training(self, name, *command):
        (self.work / name).mkdir()
        with (self.work / name / "output").open("w") as output:
            job = subprocess.Popen(
                command, cwd=self.work / name, env=self.env, stdout=output, stderr=output
            )
        try:
            yield job
        finally:
            job.terminate()
            job.wait()

    def await_iteration(self, name, number):
        wait_until((self.work / name / f"iteration-{number}").exists, 180)
        assert (self.work / name / f"iteration-{number}").exists(), (
            self.work / name / "output"
        ).read_text()

    def rltrace(self, *arguments):
        command = [*RLTRACE, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.work, env=self.env, capture_output=True, text=True, timeout=120
        )

    def leftovers(self):
        collectors = [
            p
            for p in psutil.process_iter(["cmdline"])
            if "RltraceCollector" in str(p.info["cmdline"])
        ]
        return [*collectors, *(self.folder / "second-tmp").glob("rltrace-*")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "work").mkdir(), (folder / "second-tmp").mkdir()
    with offline_environment() as env:
        env |= {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "HANG": str(folder / "hang"),
        }
        command = [sys.executable, ROOT / "tests" / "two_nodes.py", folder]
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as head:
            yield Cluster(folder, head, env)


@pytest.fixture(scope="module")
def run(cluster):
    """The second node joins only once the job is waiting for it."""
    with cluster.training(
        "whole", *RLTRACE, "run", "-o", "run", "--stacks", SCRIPT, "5", "2"
    ) as job:
        wait_until((cluster.work / "whole" / "run" / "raw" / "address").exists, 60)
        cluster.tell("join")
        assert job.wait(240) == 0, (cluster.work / "whole" / "output").read_text()
    return Recording(cluster.work / "whole" / "run")


def test_counts_are_exact_and_samples_arrive(run):
    assert run.total("env.step", "calls", node=two_nodes.HOST) == 500
    assert run.summary["notes"] == []
    assert run.summary["hot_lines"][0]["line"] == HOT
    assert run.process("env runner 2")["cpu_seconds"] > 0


def test_all_is_on_one_clock(run, perfetto):
    recorded = read_run(run.directory)
    (training,) = recorded.trainings
    for runner in training.with_role("env_runner"):
        (lane,) = runner.lanes
        rollouts = lane.spans_of(lane.nodes(lambda path: path[-1].phase == "sample"))
        assert (rollouts["start"] > training.iterations.starts - 0.002).all()
        assert (rollouts["end"] < training.iterations.ends + 0.002).all()
    assert 0 < recorded.nodes[1].clock_uncertainty < 0.05
    assert perfetto.open(run.trace).import_errors() == []
    arrows = (
        "select count(*) from flow join slice on slice.id = flow.slice_in where name = 'sample'"
    )
    assert perfetto.rows(arrows) == [[10]]


def test_the_report_groups_by_node(run):
    typical = run.training()["typical"]
    head, second = typical["nodes"]
    assert (head["roles"], second["roles"]) == ({"driver": 1}, {"env_runner": 2})
    assert head["busy_during"]["sampling"] < 0.2 < 0.6 < second["busy_during"]["sampling"]
    assert typical["transfers"]["samples"]["bytes"] > 100 * 16
    assert typical["transfers"]["weights"]["bytes"] > 4 * 100
    assert head["sent_bytes"]["weights"] == typical["transfers"]["weights"]["bytes"]
    assert second["sent_bytes"]["samples"] > 100 * 16
    (idle,) = [each for each in run.summary["findings"] if each["rule"] == "idle-node"]
    assert idle["message"].startswith(f"node {head['node']} is idle")


def test_top_and_attach_reach_the_other_node(cluster, run):
    wait_until(lambda: not cluster.leftovers(), 5)
    assert cluster.leftovers() == []
    with cluster.training("untraced", sys.executable, SCRIPT, "100000"):
        cluster.await_iteration("untraced", 1)
        (cluster.folder / "hang").touch()
        top = cluster.rltrace("top", "--json")
        cluster.rltrace("attach", "env_runner", "--duration", "2", "-o", "attached")
        (cluster.folder / "hang").unlink()
    assert top.returncode == 0, top.stderr
    rows = json.loads(top.stdout)
    assert [(row["name"], row["node"], row["phase"]) for row in rows[1:]] == [
        ("env runner 1", two_nodes.HOST, "env.step")
    ]
    assert Recording(cluster.work / "attached").summary["hot_lines"][0]["line"] == STUCK


def test_nothing_is_left_when_all_of_rltrace_is_killed(cluster, run):
    with cluster.training("killed", *RLTRACE, "run", "-o", "run", SCRIPT, "100000") as job:
        cluster.await_iteration("killed", 2)
        assert cluster.leftovers()
        for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]:
            process.kill()
    wait_until(lambda: not cluster.leftovers(), 60)
    assert cluster.leftovers() == []


def test_a_collector_that_dies_is_replaced(cluster, run):
    with cluster.training("replaced", *RLTRACE, "run", "-o", "run", SCRIPT, "8") as job:
        cluster.await_iteration("replaced", 2)
        (collector,) = [each for each in cluster.leftovers() if isinstance(each, psutil.Process)]
        collector.kill()
        assert job.wait(120) == 0
    replaced = Recording(cluster.work / "replaced" / "run")
    assert (replaced.total("env.step", "calls"), replaced.summary["notes"]) == (800, [])


def test_a_lost_node_keeps_what_was_pulled(cluster, run, perfetto):
    with cluster.training("lost", *RLTRACE, "run", "-o", "run", SCRIPT, "100000"):
        cluster.await_iteration("lost", 10)
        cluster.tell("kill")
        time.sleep(2)
    lost = Recording(cluster.work / "lost" / "run")
    assert lost.total("env.step", "calls") >= 300
    assert any(f"node {two_nodes.HOST} was lost" in note for note in lost.summary["notes"])
    assert perfetto.open(lost.trace).import_errors() == []


def test_ray_client_is_refused_with_the_alternative(tmp_path):
    (tmp_path / "train.py").write_text("import ray\nray.init('ray://127.0.0.1:9')")
    last_line = record(tmp_path, "train.py", expect=2).result.stderr.splitlines()[-1]
    assert "ray job submit" in last_line
