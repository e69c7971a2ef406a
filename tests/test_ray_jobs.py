"""As the entrypoint of a submitted job. Needs `pip install "ray[default]"`."""

import importlib.util
import shlex

import pytest
from harness import RLTRACE, SCRIPTS, Recording, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("aiohttp"), reason="needs ray[default]"),
]

SUBMIT = """
import sys, time, ray
from ray.job_submission import JobSubmissionClient

context = ray.init(num_cpus=4, include_dashboard=True, dashboard_host="127.0.0.1", dashboard_port=0)
client = JobSubmissionClient(f"http://{context.dashboard_url}")
job = client.submit_job(entrypoint=sys.argv[1], runtime_env={"env_vars": {"MINE": "1"}})
while not client.get_job_status(job).is_terminal():
    time.sleep(0.5)
print(client.get_job_logs(job), client.get_job_status(job))
"""


def test_a_submitted_job_is_traced_in_its_actors(tmp_path):
    words = [*RLTRACE, "run", "-o", tmp_path / "run", SCRIPTS / "hot_line.py", 3, 2]
    entrypoint = f"cd {shlex.quote(str(tmp_path))} && {shlex.join(map(str, words))}"

    result = python("-c", SUBMIT, entrypoint, cwd=tmp_path)

    assert result.stdout.endswith("SUCCEEDED\n"), result.stdout + result.stderr
    assert "steps/s" in result.stdout
    run = Recording(tmp_path / "run")
    assert (run.total("env.step", "calls", role="env_runner"), run.summary["notes"]) == (300, [])
