"""No execution starts before its call, whichever machines the two are on."""

import json
import shutil

import pytest
from synthetic import run_directory

from rltrace import records
from rltrace.model.read import read_run


def test_a_call_between_two_other_machines_puts_their_clocks_in_order(tmp_path):
    with run_directory(tmp_path / "run") as make:
        make(role="driver").step("wait", 5)
    for number, kind, start in ((1, records.CALL, 2), (2, records.TASK, 1.99)):
        with run_directory(tmp_path / str(number)) as make:
            process = make(role="worker", actor=str(number), class_name="Actor")
            process.spend(start)
            with process.span("other", kind, tag=7):
                process.spend(0.1)
        copy = shutil.copytree(tmp_path / str(number) / "raw", tmp_path / f"run/raw/node-{number}")
        notes = [{"node": f"machine {number}"}, {"clock": 0, "ours": 0, "round_trip": 10**8}]
        (copy / records.NOTES).write_text("".join(json.dumps(note) + "\n" for note in notes))

    starts = {p.node: p.lanes[0].spans["start"][0] for p in read_run(tmp_path / "run").processes}

    assert starts["machine 1"] < starts["machine 2"] == pytest.approx(2, abs=1e-4)
