"""Backups of a running cluster are restored at new addresses."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from select import select

from runbook.cluster import RunbookCluster, following, host_of, stopped_cluster
from runbook.load import Load, Records, commit, committed, missing, read


def copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "-a", source, target], check=True)


def back_up(cluster: RunbookCluster) -> Records:
    """Copies one node at a time under load, and stops the cluster. Returns the records that the backup must have."""
    cluster.create("orders")
    commit(cluster, "billing", "orders", 7)
    with Load(cluster, "orders").running() as load:
        promised = dict(load.acknowledged)
        for node in cluster.nodes.values():
            assert node.stop() == 0
            for index, directory in enumerate(node.log_dirs()):
                copy(directory, node.directory / f"backup-{index}")
            cluster.start_and_wait()
            cluster.await_healthy()
            load.await_writes()
        load.abandon()
    load.expect_no_loss(cluster)
    for node in cluster.nodes.values():
        node.stop()
    return promised


def restore(original: RunbookCluster, restored: RunbookCluster, node: int) -> None:
    for index, directory in enumerate(restored.nodes[node].log_dirs()):
        copy(original.nodes[node].directory / f"backup-{index}", directory)


@contextmanager
def expect_no_connection_to(original: RunbookCluster) -> Iterator[None]:
    """Listens on the ports of the stopped nodes."""
    with ExitStack() as stack:
        addresses = [(host_of(node), port) for node in original.ids for port in (9092, 9093, 9192)]
        ports = [stack.enter_context(socket.create_server(address)) for address in addresses]
        yield
        assert [port.getsockname() for port in select(ports, [], [], 0)[0]] == []


def test_a_cluster_is_restored_at_new_addresses() -> None:
    with following("Restoring a backup", disks=2) as original:
        promised = back_up(original)
        with stopped_cluster(original.procedure, site=1, disks=2) as cluster, expect_no_connection_to(original):
            for node_id in cluster.ids:
                restore(original, cluster, node_id)
            # The operator first tries to just start it.
            cluster.start()
            for node in cluster.nodes.values():
                node.await_log("this node's address differs")
                assert node.stop() == 0

            assert cluster.attempt("recover-quorum", str(cluster.nodes[3].write_properties()), "--yes").returncode == 0
            for node_id in (1, 2):
                cluster.nodes[node_id].move_metadata_log_aside()
            cluster.start_and_wait()
            for node_id in (1, 2):
                cluster.ringmill("cluster", "add-voter", str(node_id))
            cluster.await_healthy()
            with Load(cluster, "orders").running() as load:
                pass
            assert missing(promised | load.acknowledged, read(cluster, "orders")) == []
            assert committed(cluster, "billing", "orders") == 7


def test_one_node_is_restored_as_a_cluster_of_its_own() -> None:
    with following("Restoring only some nodes") as original:
        promised = back_up(original)
        with stopped_cluster(original.procedure, site=1) as cluster, expect_no_connection_to(original):
            restore(original, cluster, 2)
            node = cluster.nodes[2]
            del node.settings["controller.quorum.voters"]
            cluster.bootstrap = str(cluster.topology.listeners[2])
            cluster.connection = ["-b", cluster.bootstrap]
            assert cluster.attempt("recover-quorum", str(node.write_properties()), "--yes").returncode == 0
            cluster.start_only(2)
            cluster.ringmill("cluster", "elect-unclean", "--all", "--force")
            for topic in ("orders", "__consumer_offsets"):
                cluster.ringmill("topic", "alter", topic, "--set", "min.insync.replicas=1")
            with Load(cluster, "orders").running() as load:
                cluster.await_problem("nodes down: 2")
            assert missing(promised | load.acknowledged, read(cluster, "orders")) == []
            assert committed(cluster, "billing", "orders") == 7
