"""What `ringmill cluster` does and reports on a cluster that is not healthy, and under a throttle."""

import json
import os
import subprocess
from typing import Any

from harness.wait import TIMEOUT_SECONDS, wait_until
from interop.broker import Topic
from interop.cluster import needs_ringmill, three_nodes

pytestmark = needs_ringmill


def cluster_command(bootstrap: str, *arguments: str) -> list[str]:
    return [os.environ["RINGMILL"], "cluster", *arguments, "--json", "-b", bootstrap]


def run(bootstrap: str, *arguments: str) -> tuple[int, Any]:
    done = subprocess.run(cluster_command(bootstrap, *arguments), stdout=subprocess.PIPE, timeout=TIMEOUT_SECONDS)
    return done.returncode, json.loads(done.stdout)


def states(bootstrap: str) -> list[str]:
    return [node["state"] for node in run(bootstrap, "status")[1]["nodes"]]


def throttled_followers(topic: Topic) -> str:
    command = [os.environ["RINGMILL"], "topic", "describe", topic.name, "--json", "-b", topic.bootstrap]
    settings = json.loads(subprocess.check_output(command, timeout=TIMEOUT_SECONDS))["settings"]
    return "".join(it["value"] for it in settings if it["setting"] == "follower.replication.throttled.replicas")


def test_rebalance_and_status_report_dead_nodes_and_moved_leaders() -> None:
    with three_nodes(30_000, lambda *_: {"auto.leader.rebalance.enable": "false"}) as cluster:
        first = cluster.bootstrap.partition(",")[0]
        Topic(6, bootstrap=cluster.bootstrap)
        cluster.kill([3])
        wait_until(lambda: states(first) == ["live", "live", "down"], "the node is fenced")
        assert run(first, "rebalance")[0] == 7

        cluster.start_and_wait()
        wait_until(lambda: run(first, "status")[0] == 0, "the node is in sync")
        assert run(first, "rebalance")[0] == 0
        assert [node["leaders"] for node in run(first, "status")[1]["nodes"]] == [2, 2, 2]
        assert cluster.nodes[3].stop() == 0
        cluster.start_and_wait()
        wait_until(lambda: run(first, "status")[0] == 0, "the node is in sync")
        assert run(first, "rebalance") == (0, {"partitions": 0, "copies": 0, "leaders": 2})

        cluster.kill([2, 3])
        assert "live" not in states(first)[1:]


def test_a_drain_is_throttled_and_a_completed_one_removes_the_throttle() -> None:
    with three_nodes(30_500, lambda *_: {"default.replication.factor": 2}) as cluster:
        topic = Topic(3, bootstrap=cluster.bootstrap)
        topic.write([os.urandom(50_000).hex() for _ in range(300)])
        with subprocess.Popen(cluster_command(cluster.bootstrap, "drain", "1", "--throttle", "1")) as slow:
            try:
                wait_until(lambda: run(cluster.bootstrap, "status")[1]["moving"] == 2, "both replicas are moving")
                assert throttled_followers(topic).count(":") == 2
            finally:
                slow.kill()
        assert run(cluster.bootstrap, "cancel") == (0, {"partitions": 2})
        status, result = run(cluster.bootstrap, "drain", "1", "--throttle", "1000000000")
        assert (status, result["copies"]) == (0, 2)
        wait_until(lambda: throttled_followers(topic) == "", "the throttle is removed")
