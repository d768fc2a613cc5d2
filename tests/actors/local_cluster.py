"""A Ray cluster on this machine, with a head that has no cores. It prints its address, and then replies
to each line of its input: `add CORES`, `kill NODE` or `actors`."""

import json
import sys

import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.cluster_utils import Cluster

QUICK = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "enable_metrics_collection": False,
    "enable_worker_prestart": False,
}

if __name__ == "__main__":
    replies = sys.stdout
    sys.stdout = sys.stderr
    cluster = Cluster(
        True, head_node_args={"num_cpus": 0, "include_dashboard": False, "_system_config": QUICK}
    )
    try:
        ray.init(cluster.address, log_to_driver=False)
        nodes = []
        print(json.dumps(cluster.address), file=replies, flush=True)
        for line in sys.stdin:
            reply = None
            match line.split():
                case ["add", cores]:
                    nodes.append(cluster.add_node(num_cpus=int(cores)))
                case ["kill", node]:
                    cluster.remove_node(nodes[int(node)], allow_graceful=False)
                case ["actors"]:
                    demands = get_cluster_status(cluster.address).resource_demands.ray_task_actor_demand
                    reply = {
                        "alive": len(ray._private.state.actors(actor_state_name="ALIVE")),
                        "pending": sum(
                            bundle.count for demand in demands for bundle in demand.bundles_by_count
                        ),
                    }
            print(json.dumps(reply), file=replies, flush=True)
    finally:
        ray.shutdown()
        cluster.shutdown()
