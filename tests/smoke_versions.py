"""A short real run on the oldest and the newest supported versions.

    python tests/smoke_versions.py python3.10 2.47.1
    python tests/smoke_versions.py python3.13

Installs into .venv-smoke-*/, which borrows the interpreter's own torch if it has one.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT, SCRIPTS, Recording, budget_total, call, steady_share

SCENARIOS = ("OwnAlgorithm", "MultiAgent", "SAC", "IMPALA", "OldStack")


def install(interpreter, ray_version):
    environment = ROOT / f".venv-smoke-{ray_version or 'newest'}"
    subprocess.run([interpreter, "-m", "venv", "--system-site-packages", environment], check=True)
    ray = f"ray[rllib]=={ray_version}" if ray_version else "ray[rllib]"
    python = environment / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "-qU", ray, "pillow", ROOT], check=True)
    return python


def main(interpreter, ray_version=None):
    python = install(interpreter, ray_version)
    with tempfile.TemporaryDirectory() as folder:
        planted = Path(folder, "planted")
        planted.mkdir()
        command = [
            python,
            "-m",
            "rltrace",
            "run",
            "-o",
            "run",
            SCRIPTS / "scenarios.py",
            *SCENARIOS,
        ]
        result = call(*command, cwd=folder, env={"PLANTED": str(planted)})
        assert result.returncode == 0, result.stderr[-4000:]
        run = Recording(Path(folder, "run"))
        print(call(python, "-c", "import sys, ray; print(sys.version, ray.__version__)").stdout)
        for name in SCENARIOS:
            training = run.training(name)
            found = budget_total(training, "env.step") / sum(run.planted("env.step", training))
            other = steady_share(training, "other")
            print(f"{name:14}env.step {found:.1%} of the script's own timing, other {other:.1%}")
            assert abs(found - 1) < 0.05
            assert other < 0.05
        print("notes:", json.dumps(run.summary["notes"], indent=2))
        assert not [note for note in run.summary["notes"] if "failed" in note]


if __name__ == "__main__":
    main(*sys.argv[1:])
