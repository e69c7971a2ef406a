"""Installed away from the checkout, the main job runs and reaches the actors."""

import shutil
import subprocess
import sys

import pytest
from harness import EXAMPLES, ROOT, Recording, call

pytestmark = pytest.mark.slow


def from_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def from_git(folder):
    shutil.copytree(ROOT / "rltrace", folder / "source" / "rltrace")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder / "source")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        subprocess.run(["git", *command], cwd=folder / "source", check=True)
    return f"git+file://{folder / 'source'}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_the_example_runs(tmp_path, source):
    target = tmp_path / "installed"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", target]
    subprocess.run([*pip, source(tmp_path)], check=True)
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(target)}}
    shutil.copy(EXAMPLES / "ppo_cartpole.py", tmp_path)

    found = call(sys.executable, "-c", "import rltrace; print(rltrace.__file__)", **options)
    result = call(
        target / "bin" / "rltrace", "run", "--iterations", "1", "ppo_cartpole.py", **options
    )

    assert found.stdout.startswith(str(target))
    assert (result.returncode, result.stdout.count("iteration ")) == (0, 1)
    run = Recording(next((tmp_path / "rltrace-runs").glob("*-ppo_cartpole")))
    assert run.process("env runner 1")["phases"]["env.step"]["calls"] == 4000
    assert run.summary["stopped_early"]
