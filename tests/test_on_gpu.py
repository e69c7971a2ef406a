"""On a real GPU, with torch and NVML alone: pytest tests/test_on_gpu.py"""

import json
import statistics
import subprocess
import sys

import numpy as np
import pynvml
import pytest
from harness import RLTRACE, SCRIPTS, record

from rltrace.model.read import read_run

SCRIPT = SCRIPTS / "on_gpu.py"


def gpu_count():
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return 0


pytestmark = [pytest.mark.slow, pytest.mark.skipif(not gpu_count(), reason="no NVIDIA GPU here")]


@pytest.fixture(scope="module")
def timing(recorded):
    run = recorded("on_gpu.py", "timing")
    return json.loads(run.result.stdout), read_run(run.directory)


def test_device_time_matches_synchronised_timing(timing):
    own, run = timing
    (lane,) = [lane for lane in run.processes[0].lanes if len(lane.device_spans)]
    spans = lane.device_spans[
        np.isin(lane.device_spans["node"], lane.nodes(lambda p: p[-1].phase == "forward"))
    ]
    assert np.median(spans["end"] - spans["start"]) == pytest.approx(own["forward"], rel=0.1)


def test_no_synchronise_is_added(timing):
    own, run = timing
    assert own["queueing"] < own["update"] / 2
    assert run.problems == () or all("NVML" in problem for problem in run.problems)


def test_the_device_is_matched_by_uuid(timing):
    own, run = timing
    assert run.processes[0].models["learn"]["uuid"] == own["uuid"]
    assert f"GPU-{own['uuid']}" in [gpu.uuid for gpu in run.nodes[0].gpus]


def test_graph_capture_still_works(tmp_path):
    assert record(tmp_path, SCRIPT, "graph").result.stdout == "true\n"


def test_cuda_is_not_started(tmp_path):
    assert record(tmp_path, SCRIPT, "untouched").result.stdout == "false\n"


def test_overhead_is_at_most_two_percent(tmp_path):
    """Timed, unlike the other tests, because it can run only where a GPU is to be had."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with (
        subprocess.Popen([*RLTRACE, "run", SCRIPT, "turns"], **pipes) as traced,
        subprocess.Popen([sys.executable, SCRIPT, "turns"], **pipes) as plain,
    ):

        def turn(process):
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        ratios = [turn(traced) / turn(plain) for _ in range(100)][5:]
        traced.communicate(), plain.communicate()
    assert statistics.median(ratios) <= 1.02
