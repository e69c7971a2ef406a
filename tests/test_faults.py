"""Whatever goes wrong around it, the script runs on, the record survives, and it is told."""

import json
import os
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import RLTRACE, ROOT, Recording, call, record, rltrace

from rltrace.capture import keeper, launcher, rundir
from rltrace.capture.collector import Collector
from rltrace.probe.job import Job

PRELUDE = """
import os, sys, time, rltrace

def work(calls=100, name="work"):
    for _ in range(calls):
        with rltrace.span(name):
            pass
"""

needs_namespaces = pytest.mark.skipif(
    subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0,
    reason="user namespaces are not allowed here",
)


def write(folder, code):
    (folder / "train.py").write_text(
        PRELUDE + textwrap.dedent(code) + "\nprint('unharmed')", "utf-8"
    )


def survives(folder, code, *options, **settings):
    write(folder, code)
    run = record(folder, *options, "train.py", **settings)
    assert run.result.stdout.endswith("unharmed\n")
    assert "Traceback" not in run.result.stderr
    return run


def flat(text):
    return " ".join(text.split())


@needs_namespaces
def test_a_full_disk(tmp_path):
    write(tmp_path, """
        work()
        with open("small/filler", "wb", 0) as filler:
            filler.write(bytes(10_000_000))
        for _ in range(40):
            work(2000)
            with rltrace.span(str(_) + " slow" * 30):
                time.sleep(0.001)
        if not os.fork():
            work(name="child"), os._exit(0)
        assert os.wait()[1] == 0
    """)  # fmt: skip
    (tmp_path / "small").mkdir()
    commands = "mount -t tmpfs -o size=1m none small && "
    commands += '"$@" run -o small/run train.py && cp -r small/run .'
    result = call("unshare", "-rm", "sh", "-c", commands, "sh", *RLTRACE, cwd=tmp_path)

    assert (result.returncode, result.stdout) == (0, "unharmed\n")
    assert "No space left on device" in flat(result.stderr)
    summary = json.loads(rltrace("report", "--json", tmp_path / "run").stdout)
    assert summary["processes"][0]["phases"]["work"]["calls"] == 80_100
    assert summary["exit_code"] == 0
    assert "driver: part of the timeline could not be written" in flat(" ".join(summary["notes"]))
    assert "the records of 1 of the processes could not be written" in summary["notes"]


@needs_namespaces
def test_a_directory_that_turns_read_only(tmp_path):
    write(tmp_path, 'work(); os.system("chmod -R a-w run"); work(); work(name="later")')
    # In a namespace that maps no user, not even root overrides permissions.
    result = call("unshare", "--user", *RLTRACE, "run", "-o", "run", "train.py", cwd=tmp_path)
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)

    assert (result.returncode, result.stdout) == (0, "unharmed\n")
    assert "200 × " in result.stderr
    assert "could not be written (Permission denied)" in flat(result.stderr)


@pytest.mark.slow
def test_a_directory_that_vanishes(tmp_path):
    run = survives(tmp_path, """
        import shutil
        work(), time.sleep(2.5), shutil.rmtree("run"), work(), time.sleep(2.5), work(name="later")
    """)  # fmt: skip
    assert (run.total("work", "calls"), run.total("later", "calls")) == (200, 100)


def test_a_network_file_system_is_never_mapped(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(PRELUDE + "work(); print(open('/proc/self/maps').read())")
    mount = type("Mount", (), {"mountpoint": str(tmp_path), "fstype": "nfs4"})
    monkeypatch.setattr(keeper.psutil, "disk_partitions", lambda all: [mount])
    directory = rundir.create(tmp_path / "run")

    with (tmp_path / "maps").open("wb") as log:
        program = launcher.Program((str(tmp_path / "train.py"),), ())
        launcher.launch(program, Job(str(directory / "raw")), lambda *_: None, log)

    (mapped,) = {
        line.split()[-1] for line in (tmp_path / "maps").read_text().splitlines() if "lane-" in line
    }
    assert not mapped.startswith(str(tmp_path))
    assert not os.path.lexists(mapped)
    summary = json.loads(rltrace("report", "--json", directory).stdout)
    assert (summary["complete"], summary["processes"][0]["phases"]["work"]["calls"]) == (True, 100)


def test_a_fault_inside_a_hook(tmp_path):
    run = survives(tmp_path, """
        import gymnasium
        class Odd(gymnasium.vector.VectorEnv, gymnasium.Env):
            num_envs = "secret-token"
            def step(self, action): return action
        assert [Odd().step(n) for n in range(3)] == [0, 1, 2]
    """)  # fmt: skip
    assert run.total("env.step", "calls") == 3
    assert run.summary["notes"] == ["driver: the hook on envs failed with ValueError"]


@pytest.mark.slow
def test_py_spy_dying(tmp_path):
    run = survives(tmp_path, """
        import psutil
        work()
        launcher = psutil.Process().parent()
        while not (spies := [p for p in launcher.children() if p.name() == "py-spy"]):
            time.sleep(0.05)
        time.sleep(0.3), spies[0].kill(), time.sleep(0.5)
    """, "--stacks")  # fmt: skip
    assert run.total("work", "calls") == 100
    assert "no stacks: py-spy could not read" in run.summary["notes"][0]


def test_processes_killed_at_random_moments(tmp_path):
    run = survives(tmp_path, """
        import mmap, random
        counts = memoryview(mmap.mmap(-1, 8 * 20)).cast("q")
        random.seed(1)
        for number in range(20):
            if not (child := os.fork()):
                while True:
                    work(1, f"child {number}")
                    counts[number] += 1
            while not counts[number]: time.sleep(0.001)
            time.sleep(random.random() / 50), os.kill(child, 9), os.wait()
        print(counts.tolist())
    """)  # fmt: skip
    for number, count in enumerate(json.loads(run.result.stdout.splitlines()[0])):
        assert run.total(f"child {number}", "calls") in (count, count + 1)


@pytest.mark.slow
def test_sampling_in_a_fork_does_not_hang(tmp_path):
    run = survives(tmp_path, """
        import signal, torch
        from ray.rllib.algorithms.ppo import PPOConfig
        from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
        torch.set_num_threads(2)
        config = PPOConfig().environment("CartPole-v1")
        runner = SingleAgentEnvRunner(config=config.rl_module(model_config={"fcnet_hiddens": [64]}))
        torch.ones(1000, 256) @ torch.ones(256, 256)
        if not os.fork():
            signal.alarm(20)
            runner.sample(num_timesteps=10)
            os._exit(0)
        assert os.wait()[1] == 0
    """)  # fmt: skip
    assert run.total("env.step", "calls") == 10


@pytest.mark.slow
def test_the_pid_of_a_killed_process_is_used_again(tmp_path):
    own_pids = "unshare", "-rpf", "--mount-proc"
    if call(*own_pids, "sh", "-c", "echo 9 > /proc/sys/kernel/ns_last_pid").returncode:
        pytest.skip("the next pid cannot be chosen here")
    write(tmp_path, """
        for name, megabytes in (("first", 0), ("second", 200)):
            with open("/proc/sys/kernel/ns_last_pid", "w") as last:
                last.write("999")
            if not os.fork():
                held = b"x" * (megabytes << 20)
                work(name=name), time.sleep(1), os.kill(os.getpid(), 9)
            os.wait()
    """)  # fmt: skip
    result = call(*own_pids, *RLTRACE, "run", "-o", "run", "train.py", cwd=tmp_path)

    assert (result.returncode, result.stdout) == (0, "unharmed\n")
    run = Recording(tmp_path / "run")
    first, second = (each for each in run.summary["processes"] if each["role"] != "driver")
    assert first["pid"] == second["pid"]
    assert first["phases"]["first"]["calls"] == second["phases"]["second"]["calls"] == 100
    assert first["peak_memory_bytes"] < 100e6 < second["peak_memory_bytes"]
    assert len({e["pid"] for e in run.events if e["name"] in ("first", "second")}) == 2


def test_a_jump_of_the_wall_clock(tmp_path):
    library = tmp_path / "jump.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", ROOT / "tests" / "clock_jump.c", "-o", library], check=True
    )
    run = survives(tmp_path, """
        with rltrace.span("across"):
            before = time.time(); open("jumped", "w"); time.sleep(0.2)
        assert time.time() < before
    """, env={"LD_PRELOAD": str(library), "JUMPED": str(tmp_path / "jumped")})  # fmt: skip
    assert 0.2 <= run.total("across") < run.summary["seconds"] < 60


@pytest.mark.slow
def test_thousands_of_threads_and_names(tmp_path):
    run = survives(tmp_path, """
        import psutil, threading
        together = threading.Barrier(2000)
        threads = [threading.Thread(target=lambda: (work(1), together.wait())) for _ in range(2000)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        for number in range(30_000):
            work(1, f"name {number}")
        assert psutil.Process().memory_info().rss < 150e6
    """)  # fmt: skip
    assert run.total("work", "calls") == 127
    assert run.total("name 2000", "calls") == 1
    assert [note.split(";")[0] for note in run.summary["notes"]] == [
        "driver: more than 128 threads at once", "driver: too many distinct or nested spans",
    ]  # fmt: skip


def test_spans_left_open_or_on_generators_and_coroutines(tmp_path):
    run = survives(tmp_path, """
        import asyncio, inspect

        @rltrace.span("generator")
        def numbers():
            time.sleep(0.05)
            received = yield 1
            time.sleep(0.05)
            return received

        @rltrace.span("coroutine")
        async def later():
            await asyncio.sleep(0.1)
            return 7

        def outer():
            assert (yield from numbers()) == "sent"

        each = outer(); next(each); time.sleep(0.5)
        try: each.send("sent")
        except StopIteration: pass
        assert asyncio.run(later()) == 7
        assert inspect.iscoroutinefunction(later) and inspect.isgeneratorfunction(numbers)
        rltrace.span("left open").__enter__(), work()
    """)  # fmt: skip
    assert 0.1 <= run.total("generator") < 0.45
    assert 0.1 <= run.total("coroutine") < 0.45
    assert run.total("work", "calls") == 100
    assert [span["phase"] for span in run.process("driver")["unfinished"]] == ["left open"]


def test_two_runs_at_once_under_an_odd_path(tmp_path):
    folder = tmp_path / "mes expériences: 100%"
    folder.mkdir()
    write(folder, "os.chdir('/'); work(int(sys.argv[1])); time.sleep(0.3)")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda calls: rltrace("run", "train.py", calls, cwd=folder), (3, 5)))
    runs = [Recording(directory) for directory in (folder / "rltrace-runs").iterdir()]
    assert sorted(run.total("work", "calls") for run in runs) == [3, 5]


def test_rltrace_inside_rltrace(tmp_path):
    write(tmp_path, "with rltrace.record('never'): work()")
    outer = record(tmp_path, "-m", "rltrace", "run", "-o", "inner", "train.py")
    assert (outer.result.stdout, outer.summary["complete"]) == ("unharmed\n", True)
    assert Recording(tmp_path / "inner").total("work", "calls") == 100
    assert not (tmp_path / "never").exists()


def test_a_script_that_spawns_and_leaves_abruptly(tmp_path):
    (tmp_path / "train.py").write_text(PRELUDE + textwrap.dedent("""
        if __name__ == "__main__":
            import multiprocessing
            child = multiprocessing.get_context("spawn").Process(target=work)
            child.start(), child.join(), work(7)
            os._exit(child.exitcode)
    """))  # fmt: skip
    assert record(tmp_path, "train.py").process("driver")["phases"]["work"]["calls"] == 7


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "2>&1 | true"])
def test_closed_or_piped_output(tmp_path, redirection):
    (tmp_path / "train.py").write_text(
        PRELUDE + "work(); import ctypes; ctypes.CDLL(None).write(1, b'x' * 99, 99); work(5000)"
    )
    result = call(
        "bash",
        "-c",
        f'set -o pipefail; "$@" {redirection}',
        "bash",
        *RLTRACE,
        "run",
        "-o",
        "run",
        "train.py",
        cwd=tmp_path,
    )
    assert (result.returncode, "Traceback" in result.stderr) == (0, False)
    run = Recording(tmp_path / "run")
    assert (run.total("work", "calls"), run.summary["notes"]) == (5100, [])


def test_no_secret_reaches_a_file(tmp_path):
    write(tmp_path, "work(); time.sleep(0.8)")
    words = ["--stacks", "--set", "env_config.key=hunter1", "train.py", "--token", "hunter2"]
    run = record(tmp_path, *words, env={"API_KEY": "hunter3"})
    files = [file for file in run.directory.rglob("*") if file.is_file()]
    assert len(files) > 8
    assert not [file for file in files if b"hunter" in file.read_bytes()]
    assert "hunter" not in json.dumps(run.events)


@pytest.mark.slow
def test_a_script_that_starts_ray_twice(tmp_path):
    run = survives(tmp_path, """
        import ray
        for _ in range(2):
            ray.init(num_cpus=1)
            ray.get(ray.remote(work).remote())
            ray.shutdown()
    """)  # fmt: skip
    assert run.total("work", "calls", role="worker") == 200


@pytest.mark.slow
def test_hooked_functions_travel_and_the_users_patches_stay(tmp_path):
    survives(tmp_path, """
        from ray import cloudpickle, wait
        from ray.rllib.algorithms.ppo import PPOConfig
        from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
        from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

        assert b"rltrace" not in cloudpickle.dumps(lambda: wait)
        theirs = MetricsLogger.log_value
        mine = MetricsLogger.log_value = lambda *args, **kwargs: theirs(*args, **kwargs)
        runner = SingleAgentEnvRunner(config=PPOConfig().environment("CartPole-v1"))
        runner.sample(num_timesteps=500)
        assert MetricsLogger.log_value is mine
    """)  # fmt: skip


def test_a_collector_deletes_no_folder_but_its_own(tmp_path):
    (tmp_path / "project").mkdir()
    Collector(tmp_path / "project").clean_up()
    assert (tmp_path / "project").exists()
