"""Two of three voters are lost."""

import json

from harness.wait import TIMEOUT_SECONDS
from runbook.cluster import RunbookCluster, following
from runbook.load import Load, commit, committed


def recover_from_node_3(cluster: RunbookCluster) -> None:
    survivor = cluster.nodes[3]
    command = ("recover-quorum", str(survivor.write_properties()))
    assert "stop it first" in cluster.attempt(*command, "--yes").stderr
    assert survivor.stop() == 0
    known = json.loads(cluster.attempt(*command, "--dry-run", "--json").stdout)
    assert (known["voters"], known["partitions_only_elsewhere"]) == ([1, 2, 3], 0)
    unconfirmed = cluster.attempt(*command)
    assert unconfirmed.returncode == 1 and "add --yes" in unconfirmed.stderr and "are lost" in unconfirmed.stderr
    assert json.loads(cluster.attempt(*command, "--dry-run", "--json").stdout) == known
    assert cluster.attempt(*command, "--yes").returncode == 0
    cluster.start_only(3)


def add_voters(cluster: RunbookCluster) -> None:
    cluster.start_and_wait()
    for node in ("1", "2"):
        cluster.ringmill("cluster", "add-voter", node)
    cluster.await_healthy()


def test_a_survivor_and_two_empty_nodes_become_the_cluster() -> None:
    with following("The quorum is lost") as cluster:
        cluster.create("orders")
        commit(cluster, "billing", "orders", 1)
        with Load(cluster, "orders").running() as load:
            cluster.cut_power([1, 2])
            cluster.await_problem("the quorum")
            recover_from_node_3(cluster)
            cluster.await_problem("waiting for nodes 1, 2")
            cluster.ringmill("cluster", "elect-unclean", "--all", "--force")
            for node in (1, 2):
                cluster.nodes[node].replace_machine()
            add_voters(cluster)
            load.await_writes()
            cluster.cut_power([3])
            load.await_writes()
        load.expect_no_loss(cluster)
        assert committed(cluster, "billing", "orders") == 1


def test_an_old_majority_that_returns_is_fenced_and_then_rejoins_with_its_records() -> None:
    with following("A node is fenced after a recovery") as cluster:
        cluster.create("orders")
        with Load(cluster, "orders").running() as load:
            cluster.kill([1, 2])
            recover_from_node_3(cluster)
            old = [cluster.nodes[1], cluster.nodes[2]]
            for node in old:
                node.start()
            for node in old:
                assert node.process and node.process.wait(TIMEOUT_SECONDS) == 1
                assert "this node is fenced" in node.log_tail()
                node.kill()
                node.move_metadata_log_aside()
            add_voters(cluster)
            load.await_writes()
        load.expect_no_loss(cluster)
