"""profiles/, tables and editor configurations."""

import json
import pstats
import re
import shlex
from xml.etree import ElementTree

import pytest
from harness import python
from harness import rltrace as command
from snakeviz.stats import json_stats

import rltrace


def totals_by_phase(summary, role):
    phases = [p.phases for p in summary.processes if p.role == role]
    return {
        name: sum(each[name].seconds for each in phases if name in each)
        for name in ("sample", "env.step", "inference")
    }


@pytest.mark.parametrize("name", ["cartpole", "slow-env", "slow-env-4"])
def test_pstat_totals_match_the_summary(stored, name):
    results = rltrace.load(stored(name))
    stats = pstats.Stats(str(results.directory / "profiles" / "env_runner.pstat"))
    for phase, seconds in totals_by_phase(results.summary, "env_runner").items():
        rows = [
            row
            for (_, _, function), row in stats.stats.items()
            if function.partition(" (")[0] == phase
        ]
        assert sum(row[3] for row in rows) == pytest.approx(seconds, rel=1e-6)
    assert any("sample" in key for key in json_stats(stats))


def test_phases_point_at_the_users_methods_with_samples_beneath(stored):
    results = rltrace.load(stored("slow-env"))
    stats = pstats.Stats(str(results.directory / "profiles" / "env_runner.pstat")).stats
    (step,) = [key for key in stats if key[2] == "env.step (Reservoir.step)"]
    assert step[0] == "/project/examples/slow_env.py"
    assert stats[step][1] == 4 * 256
    hottest = max(stats, key=lambda key: stats[key][2])
    assert hottest[:2] == (step[0], results.summary.hot_lines[0].line)


def test_tables_agree_with_the_summary(stored):
    results = rltrace.load(stored("tune"))
    iterations = results.iterations
    assert iterations.groupby("training").size().tolist() == [3] * 4
    assert iterations.iloc[:, 6:].sum(axis=1).tolist() == pytest.approx(
        iterations["seconds"].tolist()
    )
    assert (
        results.phases.query("phase == 'env.step'")["calls"].sum() == iterations["env_steps"].sum()
    )
    assert (results.spans["phase"] == "iteration").sum() == 12
    assert set(results.findings["rule"]) >= {"slow-env"}


def test_results_follow_a_live_recording_and_empty_tables_have_columns(tmp_path):
    script = (
        "import rltrace\n"
        "with rltrace.record('run') as results:\n"
        "    for _ in range(2):\n"
        "        with rltrace.span('work'): pass\n"
        "        print(*results.phases.query('phase == \"work\"').calls)\n"
        "print(len(results.findings.rule), len(results.iterations.seconds))"
    )
    assert python("-c", script, cwd=tmp_path).stdout == "1\n2\n0 0\n"


def test_loading_no_run_says_why(tmp_path):
    with pytest.raises(rltrace.UserError, match="holds no rltrace run"):
        rltrace.load(tmp_path)


def without_comments(text):
    return json.loads(
        re.sub(r",(\s*[\]}])", r"\1", re.sub(r"\ufeff|(?<!:)//.*|/\*.*?\*/", "", text))
    )


@pytest.mark.parametrize(
    "existing",
    [
        None,
        "",
        "// nothing yet",
        '{"version": "2.0.0"}',
        '{"tasks": []}',
        '\ufeff{\r\n  // my "tasks": [ é\r\n  "inputs": [{"tasks": []}],\r\n  "tasks": [\r\n'
        '    {"label": "a ] b", "args": ["http://x"]} // last\r\n  ], /* ] */\r\n}\r\n',
        '{"tasks": [{"label": "mine"},]}',
        '{"tasks": [{"label": "mine", "dependsOn": "rltrace: current file"}]}',
    ],
)
def test_vscode_files_keep_what_they_held(tmp_path, existing):
    file = tmp_path / ".vscode" / "tasks.json"
    if existing is not None:
        file.parent.mkdir()
        file.write_bytes(existing.encode())

    command("ide", "VSCode", cwd=tmp_path)
    written = file.read_bytes()
    command("ide", "vscode", cwd=tmp_path)

    assert file.read_bytes() == written
    assert without_comments(written.decode())["tasks"][-1]["label"] == "rltrace: current file"
    remaining = iter(written.decode())
    assert all(character in remaining for character in "".join((existing or "").split()))
    assert ("\r\n" in (existing or "")) == (b"\n" not in written.replace(b"\r\n", b""))


def test_a_broken_vscode_file_is_left_alone(tmp_path):
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".vscode" / "launch.json").write_text('{"configurations": [')
    assert "left alone" in command("ide", "vscode", cwd=tmp_path).stdout
    assert (tmp_path / ".vscode" / "launch.json").read_text() == '{"configurations": ['


def test_the_problem_matcher_reads_real_output(tmp_path, stored):
    command("ide", "vscode", cwd=tmp_path)
    (task,) = json.loads((tmp_path / ".vscode" / "tasks.json").read_text())["tasks"]
    pattern = task["problemMatcher"]["pattern"]
    for name in ("cartpole", "slow-env"):
        lines = command("report", stored(name), env={"COLUMNS": "40"}).stdout.splitlines()
        matches = filter(None, (re.match(pattern["regexp"], line) for line in lines))
        found = [
            match.group(*(pattern[key] for key in ("file", "line", "message", "code")))
            for match in matches
        ]
        findings = rltrace.load(stored(name)).summary.findings
        assert (
            found
            == [(each.file, str(each.line), each.message, each.rule) for each in findings]
            != []
        )


def test_the_generated_commands_run(tmp_path):
    (tmp_path / ".idea").mkdir()
    (tmp_path / ".idea" / 'a & "b".iml').touch()
    (tmp_path / "my script.py").write_text("print('ran')")
    command("ide", "vscode", cwd=tmp_path), command("ide", "pycharm", cwd=tmp_path)
    (launch,) = json.loads((tmp_path / ".vscode" / "launch.json").read_text())["configurations"]
    (task,) = json.loads((tmp_path / ".vscode" / "tasks.json").read_text())["tasks"]
    xml = ElementTree.parse(next(tmp_path.glob(".idea/runConfigurations/*.xml")))
    options = {each.get("name"): each.get("value") for each in xml.iter("option")}

    assert xml.find(".//module").get("name") == 'a & "b"'
    pycharm = ["-m", options["SCRIPT_NAME"], *shlex.split(options["PARAMETERS"])]
    for words in (task["args"], ["-m", launch["module"], *launch["args"]], pycharm):
        filled = [re.sub(r"\$\{file}|\$FilePath\$", "my script.py", word) for word in words]
        assert python(*filled, cwd=tmp_path).stdout == "ran\n"
