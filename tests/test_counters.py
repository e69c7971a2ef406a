import itertools
import statistics
import subprocess

import pytest
from harness import ROOT, record

from rltrace.capture.machine import cpu_quota

BUSY = """
import os, time
open("pid", "w").write(str(os.getpid()))
ballast = b"x" * 200_000_000
while time.process_time() < 0.5: pass
time.sleep(0.7)
open("lost", "w")
time.sleep(0.7)
"""


@pytest.fixture(scope="module")
def fake_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source, library = ROOT / "tests" / "fake_nvml.c", folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture(scope="module")
def run(tmp_path_factory, fake_driver):
    folder = tmp_path_factory.mktemp("busy")
    (folder / "train.py").write_text(BUSY)
    files = {"FAKE_PID_FILE": str(folder / "pid"), "FAKE_LOST_FILE": str(folder / "lost")}
    return record(folder, "train.py", env=fake_driver | files)


def counter_values(run, name):
    events = [e for e in run.events if e["ph"] == "C" and e["name"] == name]
    return {value for event in events for value in event["args"].values()}


def test_gpu_counters_reach_the_trace_in_their_units(run):
    assert counter_values(run, "GPU 0 utilisation") == {42}
    assert counter_values(run, "GPU 0 memory") == {6000}
    assert counter_values(run, "GPU 1 memory") == {5000}
    assert counter_values(run, "GPU 0 power") == {150}
    assert "GPU 0 (Fake GPU A): 42% utilised, 6.0 GB at most, 150 W." in run.result.stderr


def test_an_unsupported_counter_is_unknown_not_zero(run):
    assert counter_values(run, "GPU 1 utilisation") == set()
    assert run.summary["nodes"][0]["gpus"][1]["mean_utilisation"] is None
    assert 'GPU 1 utilisation is unknown: NVML says "Not Supported"' in run.result.stderr


def times_of(run, name):
    return [
        event["ts"] / 1e6 for event in run.events if event["ph"] == "C" and event["name"] == name
    ]


def test_the_drivers_own_samples_are_used_where_it_has_them(run):
    times = times_of(run, "GPU 0 utilisation")
    assert statistics.median(b - a for a, b in itertools.pairwise(times)) == pytest.approx(
        0.02, abs=0.002
    )
    assert 0 < times[0] < times[-1] < run.summary["seconds"] + 1
    assert counter_values(run, "GPU 2 utilisation") == {77}
    assert counter_values(run, "GPU 0 clock") == {1410}
    assert counter_values(run, "GPU 0 throttle reasons") == {4}


def test_memory_by_process_is_known_only_where_pids_match(run):
    assert run.process("driver")["peak_gpu_memory_bytes"] == 2e9
    assert counter_values(run, "GPU 0 memory of other programs") == {3000}
    for mig_or_foreign_pids in (1, 2):
        assert counter_values(run, f"GPU {mig_or_foreign_pids} memory of other programs") == set()


def test_a_lost_gpu_is_told_and_the_others_go_on(run):
    assert "GPU 2 was lost during the run" in run.result.stderr
    assert "GPU 2 (unnamed): 77% utilised" in run.result.stderr
    assert times_of(run, "GPU 2 power")[-1] < times_of(run, "GPU 0 power")[-1]


def test_cpu_and_memory_of_the_process(run):
    assert run.process("driver")["cpu_seconds"] == pytest.approx(0.5, abs=0.15)
    assert 200e6 < run.process("driver")["peak_memory_bytes"] < 260e6
    assert max(counter_values(run, "memory")) > 200


def test_no_gpu_takes_one_line(tmp_path, fake_driver):
    (tmp_path / "train.py").touch()
    run = record(tmp_path, "train.py", env=fake_driver | {"NO_DRIVER": "1"})
    lines = [line for line in run.result.stderr.splitlines() if "GPU" in line]
    assert lines == ['No GPU counters: NVML says "Driver Not Loaded".']


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu,cpuacct:/job\n2:memory:/job", {"cpu,cpuacct/job/cpu.cfs_quota_us": "400000\n",
                                               "cpu,cpuacct/job/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)  # fmt: skip
def test_cgroup_quota(tmp_path, membership, files, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path, membership) == cores
