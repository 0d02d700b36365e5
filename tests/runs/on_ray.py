"""A search on a Ray cluster that loses a node. test_faults.py runs it in a network of its own."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil

assert [name for _, name in socket.if_nameindex()] == ["lo"], "this must run with no route out"
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
folder = Path(sys.argv[1])
(folder / "ray_bootstrap_config.yaml").write_text("{}")  # or the head would ask which cloud it is in
scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # the paths of sockets must be short
os.environ |= {
    "HOME": str(folder),
    "RAY_TMPDIR": scratch.name,
    "RAY_AUTH_MODE": "disabled",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # every node then takes the loopback address
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}
sys.path.append(str(Path(__file__).parents[1]))


def main():
    import pytest
    from ray.cluster_utils import Cluster
    from samples import learnable_dataset

    import hwnas

    def trains(node):
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        return any("libtorch" in each.path for child in raylet.children(True) for each in child.memory_maps())

    node = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    options = {"ray": cluster.address, "space": {"depth": [1, 2], "width": [8]}, "out": folder / "run"}
    data = learnable_dataset(nodes=90)
    with pytest.raises(hwnas.InputError, match="starts no cluster"):
        hwnas.search(data, **options | {"ray": "local"})
    with pytest.raises(hwnas.InputError, match="measures latency and so trains nothing"):
        hwnas.search(data, **options)
    doomed, seen = cluster.add_node(**node), []

    def watch(progress):
        if progress.trained >= 2 and not seen:
            seen.append((trains(cluster.head_node), trains(doomed)))
            cluster.add_node(**node)
            # By then it has been given the next job.
            threading.Timer(0.05, cluster.remove_node, [doomed], {"allow_graceful": False}).start()

    run = hwnas.search(data, trials=10, progress=watch, **options)
    assert seen == [(False, True)]
    assert {record["status"] for record in run.records(all=True)} == {"ok"}, run.records(all=True)
    cluster.shutdown()


main()
