import os
from unittest import mock

from ray.cluster_utils import Cluster

import fscil_ray
from fscil_ray.distributed.runtime import QUIET, local_environment
from tests.helpers import TINY


def test_a_run_joins_a_cluster_and_trains_a_model_on_each_node(images, tmp_path):
    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 * 2**20}
    with local_environment() as home:
        # With several nodes torch's rendezvous listens everywhere, so this test has one worker.
        with mock.patch.dict(os.environ, QUIET, HOME=str(home), RAY_TMPDIR=str(home)):
            head = node | {"num_cpus": 0, "include_dashboard": False}
            cluster = Cluster(initialize_head=True, head_node_args=head)
            for _ in range(2):
                cluster.add_node(**node)
        try:
            run = fscil_ray.run(
                images, tmp_path / "out", seeds=2, settings=TINY, address=cluster.address
            )
        finally:
            cluster.shutdown()
    assert set(run.results["seed"].to_pylist()) == {0, 1}
