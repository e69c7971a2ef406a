"""Device timing against a simulated CUDA stream, and the GPU rules on what it records."""

import contextlib
import json
from unittest import mock

import pytest
from synthetic import run_directory

import rltrace
from rltrace import records
from rltrace.probe import device
from rltrace.probe.recorder import Recorder
from rltrace.probe.store import Log

UUID = "11111111-aaaa"
LAUNCH = 1e-4


class Driver:
    """One stream, in the shape of torch.cuda. It lacks `synchronize` on purpose."""

    def __init__(self, process):
        self.process, self.free_at, self.capturing, self.events = process, 0, False, 0
        driver = self

        class Event:
            def __init__(self, enable_timing):
                assert not driver.capturing
                driver.events += 1

            def record(self, stream):
                self.time = max(process.now, driver.free_at)

            def query(self):
                assert not driver.capturing
                return self.time <= process.now

            def elapsed_time(self, other):
                assert self.query() and other.query()
                return (other.time - self.time) / 1e6

        self.Event = Event

    def current_stream(self, device):
        return None

    def is_current_stream_capturing(self):
        return self.capturing

    def memory_stats_as_nested_dict(self, device):
        return {"allocated_bytes": {"all": {"peak": 3e9, "current": 1e9}}}

    def run(self, phase, kernel_seconds, blocking=False, **site):
        with self.process.span(phase, **site):
            self.free_at = max(self.free_at, self.process.now) + round(kernel_seconds * 1e9)
            self.process.spend(LAUNCH / 10 if site else LAUNCH)  # A copy is one call, not many.
            if blocking:
                self.process.now = max(self.process.now, self.free_at)


def write_monitor(raw, counters):
    folder = raw / "monitor-1"
    folder.mkdir()
    notes = [{"node": "box", "cpus": 8, "allowed_cpus": 8, "cpu_quota": None, "memory": 1e11}]
    notes += [
        {"gpu": 0, "name": "A", "uuid": "GPU-0000"},
        {"gpu": 1, "name": "B", "uuid": f"GPU-{UUID}"},
    ]
    log = Log(folder / records.COUNTERS, print)
    for number, (name, value) in enumerate(counters.items()):
        notes.append({"counter": number, "name": name, "of": 1})
        for tick in range(1000):
            log.append(records.VALUE, number, tick * 20_000_000, value, 0)
    (folder / records.NOTES).write_text("".join(json.dumps(note) + "\n" for note in notes))


def trained(
    folder,
    kernel=5e-3,
    sample=1.0,
    copy=1e-4,
    model=None,
    settings=None,
    counters=None,
    capturing=False,
    cluster=None,
    others=(),
):
    """Four iterations: sampling on the CPU, then 20 updates on `cuda:0`, NVML's GPU 1.

    `others` are more processes on that GPU, each given by what it notes of itself.
    """
    with run_directory(folder) as make, contextlib.ExitStack() as stack:
        process = make(role="driver", node="box")
        stack.enter_context(mock.patch.object(device, "clock", lambda: process.now))
        stack.enter_context(mock.patch.object(Recorder, "current", process.recorder))
        cuda = Driver(process)
        cuda.capturing = capturing
        model = {"device": "cuda:0", "uuid": UUID} | (model or {})
        if model["device"] != "cpu":
            process.lane.stopwatch = device.DeviceTimer(process.lane, cuda, None)
            process.lane.stopwatch.stages.add("learn")
        process.recorder.note(model="learn", **model)
        process.recorder.note(model="sample", device="cpu", layers=[[1, 1e-5], [4, 2e-5]])
        process.note_training(
            {"total_train_batch_size": 2560, "minibatch_size": 128} | (settings or {})
        )
        if cluster:
            process.recorder.note(cluster=cluster)
        for identity in others:
            other = make(node="box", **identity)
            other.recorder.note(model="learn", **model)
            other.step("learn", 5, records.STAGE)
        for _ in range(4):
            with process.span("iteration", records.CYCLE, 101, training=1):
                with process.span("sample", records.STAGE):
                    for _ in range(100):
                        process.step("env.step", 0.009 * sample)
                        process.step("inference", 0.001 * sample)
                with process.span("learn", records.STAGE):
                    for _ in range(20):
                        cuda.run("learn.batch", copy, blocking=True, detail="to device")
                        cuda.run("learn.forward", kernel)
                        cuda.run("learn.backward", 2 * kernel)
                        cuda.run("learn.optimizer", 0, blocking=True)
                process.step("sync", 1e-3, records.COARSE)
        write_monitor(folder / "raw", counters or {})
    return rltrace.load(folder).summary, cuda


def rules(summary):
    return {finding.rule: finding for finding in summary.findings if finding.rule.startswith("gpu")}


def test_device_time_goes_to_the_phase_that_queued_it(tmp_path):
    summary, _ = trained(tmp_path)
    learning = next(
        stage for stage in summary.trainings[0].typical.stages if stage.stage == "learning"
    )
    shares = {share.phase: share for share in learning.phases}

    assert shares["learn.backward"].seconds == pytest.approx(20 * LAUNCH)
    assert shares["learn.backward"].gpu_seconds == pytest.approx(20 * 0.010, rel=0.01)
    assert shares["learn.forward"].gpu_seconds == pytest.approx(20 * 0.005, rel=0.01)
    (waiting,) = shares["learn.optimizer"].parts
    assert (waiting.name, waiting.seconds) == (
        "waiting for the GPU",
        pytest.approx(0.296, rel=0.01),
    )
    assert summary.processes[0].torch_peak_bytes == {"learn": 3e9}


def test_idle_time_is_placed_and_the_gpu_found_by_uuid(tmp_path):
    summary, _ = trained(tmp_path, counters={records.GPU_UTILISATION: 99})
    assert rules(summary).keys() == {"gpu-idle"}
    assert rules(summary)["gpu-idle"].message.startswith("GPU 1 is idle for at least 7")
    assert rules(summary)["gpu-idle"].message.endswith("nearly all of it during sampling")
    assert "Rollouts on a GPU would not pay" in " ".join(summary.trainings[0].limits.remarks)
    page = (tmp_path / "report.html").read_text()
    assert "GPU time" in page
    assert "0% in sampling, 100% in learning. Tensors reach at least 3.0 GB in learning." in page


def test_a_mig_slice_is_timed_but_its_counters_are_unknown(tmp_path):
    summary, _ = trained(
        tmp_path, model={"uuid": "of-a-slice"}, counters={records.GPU_UTILISATION: 99}
    )
    (use,) = summary.trainings[0].typical.gpus
    assert (use.name, use.utilisation_during, use.foreign_memory_bytes) == (
        "the GPU of driver",
        {},
        None,
    )
    assert use.busy == pytest.approx(0.3 / 1.3, rel=0.05)


def test_nothing_is_recorded_during_graph_capture(tmp_path):
    summary, cuda = trained(tmp_path, capturing=True)
    assert (cuda.events, summary.notes) == (0, [])
    assert summary.trainings[0].typical.gpus[0].busy is None


@pytest.mark.parametrize(
    ("rule", "scenario", "advised"),
    [
        (None, {"sample": 0.01}, None),
        (
            "gpu-launch-bound",
            {"sample": 0.001, "kernel": 1e-5, "copy": 1e-6},
            "num_gpus_per_learner",
        ),
        ("gpu-transfer", {"sample": 0.01, "copy": 0.01}, None),
        ("gpu-unused", {"sample": 0.01, "model": {"device": "cpu"}}, "num_gpus_per_learner"),
        (
            "gpu-unused",
            {"model": {"device": "cpu"}, "settings": {"num_gpus_per_learner": 1}},
            "num_gpus_per_learner",
        ),
        (None, {"sample": 10, "model": {"device": "cpu"}}, None),
    ],
)
def test_each_rule_fires_on_its_fault_alone(tmp_path, rule, scenario, advised):
    found = rules(trained(tmp_path, **scenario)[0])
    assert list(found) == [rule] * bool(rule)
    assert not advised or found[rule].advice[-1].code.startswith(f"config.learners({advised}=")


def test_contention_takes_a_stranger_as_well_as_utilisation(tmp_path):
    counters = {records.GPU_UTILISATION: 90, records.GPU_THROTTLE: 4}
    alone, _ = trained(tmp_path / "alone", counters=counters | {records.GPU_FOREIGN_MEMORY: 0})
    shared, _ = trained(
        tmp_path / "shared", counters=counters | {records.GPU_FOREIGN_MEMORY: 10**9}
    )
    assert "gpu-contended" not in rules(alone)
    assert "It is also throttled by power cap." in rules(shared)["gpu-contended"].evidence
    assert "gpu-idle" not in rules(shared)
    assert "GPU 1 is shared, and this" in (tmp_path / "shared" / "report.html").read_text()


def test_another_trial_on_the_gpu_is_named(tmp_path):
    summary, _ = trained(
        tmp_path,
        counters={records.GPU_UTILISATION: 90},
        settings={"num_gpus_per_learner": 0.5},
        others=[{"role": "algorithm", "trial": "second"}],
    )
    finding = rules(summary)["gpu-contended"]
    assert finding.message == "trial second computes on GPU 1 too"
    assert finding.advice[0].set == {"num_gpus_per_learner": 1}


def test_only_work_that_has_queued_counts_towards_contention(tmp_path):
    for kernel, least, most in ((1e-5, 0, 0.01), (5e-3, 0.9, 1)):
        summary, _ = trained(tmp_path / str(kernel), kernel=kernel, sample=0.001, copy=1e-6)
        (use,) = summary.trainings[0].typical.gpus
        assert use.busy > 0.5
        assert least <= use.backlogged <= most


def test_the_advised_gpus_can_be_scheduled(tmp_path):
    def advised(gpus):
        on_cpu = {"sample": 0.01, "model": {"device": "cpu"}, "settings": {"num_learners": 3}}
        summary, _ = trained(tmp_path / str(gpus), cluster={"CPU": 8, "GPU": gpus}, **on_cpu)
        return [each.advice[0].set for each in rules(summary).values()]

    assert advised(0) == []
    assert advised(1)[0].items() >= {"num_learners": 1, "num_gpus_per_learner": 1}.items()
    assert advised(4) == [{"num_gpus_per_learner": 1}]
