"""A real Ray cluster of two nodes. Use it only where there is no network."""

import os
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def two_nodes():
    # Without this file, Ray asks the clouds' metadata services where it runs.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("max_workers: 0\nprovider: {type: local}\n")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:1")
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 2, "object_store_memory": 2**27}
    cluster = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
    try:
        node = cluster.add_node(**small)
        cluster.wait_for_nodes()
        yield cluster, node
    finally:
        cluster.shutdown()
