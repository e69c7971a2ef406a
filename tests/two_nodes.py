"""A Ray cluster whose second node has its own files and clocks. Needs no root.

python two_nodes.py FOLDER   starts the head, prints its address, and runs until its input closes
                             each line "join" adds the second node; each line "kill" kills it
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT

HOST = f"{socket.gethostname()} (127.0.0.1)"  # It has the head's name, as a cloned machine does.
NAMESPACES = [
    "unshare",
    "--map-root-user",
    "--mount",
    "--time",
    "--monotonic=7000",
    "--fork",
]
STORE = {"object_store_memory": 150_000_000}

# Shifts the wall clock for Python alone: Ray's C++ passes deadlines from it to the kernel.
SITECUSTOMIZE = """
import time
real, real_ns = time.time, time.time_ns
time.time, time.time_ns = lambda: real() + 4, lambda: real_ns() + 4 * 10**9
"""


def is_possible():
    return subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode == 0


def be_second_node(address, folder):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    for hidden in (
        ROOT / "rltrace",
        folder / "work",
        Path(os.environ["RAY_TMPDIR"], "ray"),
        "/dev/shm",
    ):
        subprocess.run(["mount", "-t", "tmpfs", "none", hidden], check=True)
    os.environ["TMPDIR"] = str(folder / "second-tmp")
    os.environ["PYTHONPATH"] = skew = tempfile.mkdtemp(dir=folder)
    Path(skew, "sitecustomize.py").write_text(SITECUSTOMIZE)
    ports = dict.fromkeys(("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), 0)
    Node(
        RayParams(gcs_address=address, node_ip_address="127.0.0.1", num_cpus=4, **STORE, **ports),
        head=False,
    )
    print("joined", flush=True)
    time.sleep(3600)


def kill(node):
    import psutil

    for process in [*psutil.Process(node.pid).children(recursive=True), node]:
        process.kill()
    node.wait()


def be_head(folder):
    from ray.cluster_utils import Cluster

    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **STORE}
    )
    print(cluster.address, flush=True)
    node = None
    for line in sys.stdin:
        if line.strip() == "join":
            node = subprocess.Popen(
                [*NAMESPACES, sys.executable, __file__, folder, cluster.address]
            )
        elif node:
            node = kill(node)
    if node:
        kill(node)
    cluster.shutdown()


if __name__ == "__main__":
    be_second_node(sys.argv[2], Path(sys.argv[1])) if sys.argv[2:] else be_head(sys.argv[1])
