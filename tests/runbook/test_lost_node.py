"""A machine is gone for good, with its disks."""

from harness.cluster import Topology
from harness.wire import Address
from runbook.cluster import RunbookNode, following, host_of
from runbook.load import Load


def test_a_lost_node_is_replaced_by_an_empty_one_with_its_id() -> None:
    with following("Replace the node", disks=2) as cluster:
        cluster.create("orders")
        with Load(cluster, "orders").running() as load:
            # Each replacement must be complete, because the last one leaves none of the first copies.
            for node in cluster.nodes.values():
                cluster.cut_power([node.id])
                cluster.await_problem("nodes down: 1")
                load.await_writes()
                node.replace_machine()
                cluster.start_and_wait()
                cluster.await_healthy()
            load.await_writes()
        load.expect_no_loss(cluster)


def test_the_replicas_and_the_vote_of_a_lost_node_move_to_another() -> None:
    with following("Move its work to another node") as cluster:
        cluster.create("orders")
        with Load(cluster, "orders").running() as load:
            cluster.cut_power([1])
            cluster.await_problem("nodes down: 1")
            own = Topology({4: Address(host_of(4), 9092)}, {4: Address(host_of(4), 9093)}).settings(4)
            settings = {**cluster.nodes[2].settings, "node.id": 4, "listeners": own["listeners"]}
            fourth = RunbookNode(4, cluster.directory / "node-4", settings, 1, cluster.nodes[2].disk_bytes)
            cluster.nodes[4] = fourth
            cluster.ids.append(4)
            fourth.start()
            fourth.await_ready()
            cluster.ringmill("cluster", "drain", "1")
            cluster.ringmill("cluster", "add-voter", "4")
            cluster.ringmill("cluster", "remove-voter", "1")
            cluster.ringmill("cluster", "remove", "1")
            cluster.await_healthy(voters=[2, 3, 4])
            cluster.cut_power([2])
            load.await_writes()
        load.expect_no_loss(cluster)
