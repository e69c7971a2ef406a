"""Damaged and foreign run directories: what can be read is reported, and nothing else happens.

python tests/test_damaged_runs.py 5000   fuzzes the reader for that many rounds
"""

import io
import random
import shutil
import sys
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from harness import rltrace as command
from stored import unpack

import rltrace
from rltrace.analysis.budget import budget_of
from rltrace.analysis.call_tree import trees_by_role
from rltrace.analysis.summary import summarise
from rltrace.export import terminal
from rltrace.export.outputs import as_json
from rltrace.export.page.charts import all_charts
from rltrace.export.perfetto import write_trace
from rltrace.model.read import read_run

NAMES = ("format-1", "appo")


def damage(content, chance):
    used = len(content.rstrip(b"\0")) or len(content)
    # A lane is mostly zeros; aim at what matters.
    places = [
        n for n in (chance.randrange(used or 1) for _ in range(300)) if any(content[n : n + 8])
    ] or [0]
    kind = chance.choice(["cut", "flip", "flip", "garbage", "empty"])
    if kind in ("cut", "empty") or not content:
        return content[: places[0] * (kind == "cut")]
    changed = bytearray(content)
    for place in places[: chance.choice([1, 5, 40])]:
        if kind == "flip":
            changed[place] ^= 1 << chance.randrange(8)
        else:
            changed[place : place + 8] = chance.randbytes(8)
    return bytes(changed)


def report_damaged(directory, seed):
    chance = random.Random(seed)
    files = sorted(file for file in directory.glob("raw/**/*") if file.is_file())
    originals = {file: file.read_bytes() for file in chance.sample(files, chance.choice([1, 1, 3]))}
    try:
        for file, content in originals.items():
            file.write_bytes(damage(content, chance))
        run = read_run(directory)
        budgets = [budget_of(run, training) for training in run.trainings]
        summary = summarise(run, budgets)
        list(terminal.report(summary, "run", run.command))
        as_json(summary), all_charts(run, budgets, summary), trees_by_role(run)
        write_trace(run, budgets, io.BytesIO())
    except rltrace.UserError:
        assert any(file.name == "run.json" for file in originals)
    else:
        assert run.processes
    finally:
        for file, content in originals.items():
            file.write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_damage_never_crashes_the_reader(tmp_path, name):
    directory = unpack(name, tmp_path)
    for seed in range(40):
        report_damaged(directory, seed)
    tracemalloc.start()
    for seed in range(40, 45):
        report_damaged(directory, seed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


def test_the_readable_part_is_reported(tmp_path):
    directory = unpack("format-1", tmp_path)
    (notes,) = [
        file for file in directory.glob("raw/*/notes.jsonl") if b'"env_runner"' in file.read_bytes()
    ]
    notes.write_bytes(notes.read_bytes().replace(b'"phase": "inference"', b'"phase": [broken'))

    summary = rltrace.load(directory).summary

    assert summary.processes[1].phases["env.step"].calls == 1024
    assert "env runner 1: 1 of its notes are damaged, and were left out" in summary.notes


def test_a_huge_file_is_refused_at_once(tmp_path):
    directory = unpack("format-1", tmp_path)
    with next(directory.glob("raw/*/lane-0.bin")).open("r+b") as lane:
        lane.truncate(50 << 30)
    assert "is over 1 GB" in command("report", directory, timeout=30).stderr


def test_a_foreign_run_executes_nothing_and_writes_only_inside_itself(tmp_path):
    directory, outside = unpack("format-1", tmp_path), tmp_path / "outside"
    outside.mkdir()
    (outside / "precious").write_text("mine")
    for name in ("sitecustomize.py", "numpy.py", "raw/sitecustomize.py"):
        (directory / name).write_text("open('executed', 'w')")
    (directory / "summary.json").symlink_to(outside / "precious")
    (directory / "profiles").symlink_to(outside)

    assert "slow-env" in command("report", directory, cwd=tmp_path).stdout
    assert [file.read_text() for file in outside.iterdir()] == ["mine"]
    assert not list(tmp_path.rglob("executed"))


def test_format_1_opens_whole(tmp_path):
    """This run is never recorded again: every later release must open it."""
    results = rltrace.load(unpack("format-1", tmp_path))
    summary = results.summary
    assert (summary.complete, summary.notes) == (True, [])
    assert [process.name for process in summary.processes] == ["driver", "env runner 1"]
    assert [iteration.env_steps for iteration in summary.trainings[0].iterations] == [256] * 4
    assert summary.processes[1].phases["simulator"].calls == 1024
    assert summary.processes[1].cpu_seconds > 0
    assert (summary.findings[0].rule, summary.hot_lines[0].function) == (
        "slow-env",
        "Reservoir.step",
    )
    assert all((results.directory / name).exists() for name in ("trace.json.gz", "report.html"))


if __name__ == "__main__":
    folder = Path(tempfile.mkdtemp())
    runs = [unpack(name, folder) for name in NAMES]
    for number in range(int(sys.argv[1])):
        print(number, end="\r", flush=True)
        report_damaged(runs[number % len(runs)], 1000 + number)
    shutil.rmtree(folder)
