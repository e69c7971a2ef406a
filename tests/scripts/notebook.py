"""`rltrace.record`, as in a notebook: RLlib is imported first, and Ray outlives the block."""

import hashlib
import json

from scenarios import small_ppo

import rltrace


def fingerprint(results):
    files = sorted(file for file in (results.directory / "raw").rglob("*") if file.is_file())
    return hashlib.sha1(b"".join(file.read_bytes() for file in files)).hexdigest()


with rltrace.record("first") as first:
    algorithm = small_ppo(runners=1).build_algo()
    algorithm.train(), algorithm.train()
before = fingerprint(first)
algorithm.train()

with rltrace.record("second") as second:
    algorithm.train()

steps = first.phases.query("phase == 'env.step'")["calls"].sum()
print(
    json.dumps(
        [int(steps), len(first.iterations), len(second.iterations), before == fingerprint(first)]
    )
)
