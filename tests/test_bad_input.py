"""Bad input gets one line with cause and remedy, before any training starts."""

import json

import pytest
from harness import rltrace


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.py").write_text("open('trained', 'w')")
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "notes.txt").write_text("mine")
    (tmp_path / "future" / "raw").mkdir(parents=True)
    (tmp_path / "future" / "raw" / "run.json").write_text(json.dumps({"format": 99}))
    return tmp_path


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("train.py", "`rltrace run train.py`"),
        ("run", "name a script"),
        ("run --set num_env_runners 2 train.py", "write KEY=VALUE"),
        ("attach env runner 1", "in quotes"),
        ("report .", "a folder of runs; name one, as future"),
        ("run missing.py", "missing.py does not exist"),
        ("run used", "without __main__.py"),
        ("run python train.py", "leave out `python`"),
        ("run -m no_such_module", "no module named"),
        ("run --iteration 3 train.py", "--iteration"),
        ("run --iterations 0 train.py", "whole number"),
        ("run --iterations many train.py", "whole number"),
        ("run -o used train.py", "already in use"),
        ("run -o train.py train.py", "is a file"),
        ("run -o train.py/below train.py", "cannot write"),
        ("compare used used --fail-if-slower nan", "not a number"),
        ("report", "no run in rltrace-runs"),
        ("report used", "holds no rltrace run"),
        ("report nowhere", "does not exist"),
        ("report future", "upgrade rltrace"),
    ],
)
def test_is_refused_in_one_line(folder, words, expected):
    before = sorted(folder.rglob("*"))
    result = rltrace(*words.split(), cwd=folder)
    (line,) = result.stderr.splitlines()
    assert expected in line
    assert result.returncode == 2
    assert sorted(folder.rglob("*")) == before


def test_an_option_after_a_script_that_rejects_it_gets_a_hint(tmp_path):
    (tmp_path / "train.py").write_text("import argparse; argparse.ArgumentParser().parse_args()")
    result = rltrace("run", "train.py", "--iterations=3", cwd=tmp_path)
    assert result.stderr.endswith(
        "--iterations went to the script; rltrace's options go before it\n"
    )


def test_runs_in_the_same_second_get_their_own_directories(tmp_path):
    from rltrace.capture.rundir import create_under

    assert len({create_under(tmp_path, "train") for _ in range(5)}) == 5
