"""A disk that fails, and disks that are full."""

import pytest

from runbook.cluster import RunbookCluster, following
from runbook.load import Load, missing, read


def await_offline_dir(cluster: RunbookCluster, node: int) -> None:
    status = cluster.await_problem("log directories offline: 1")
    assert status["offline_log_dirs"] == [{"offline_log_dir": str(cluster.nodes[node].disks[1].data), "node": node}]


def test_a_failed_disk_is_repaired_replaced_or_removed_alone() -> None:
    # Each node's only core puts the second partition on the second disk.
    with following("A disk has failed", settings={"cores": 1}, disks=2) as cluster:
        cluster.create("orders")
        with Load(cluster, "orders").running() as load:
            for node, remedy in zip(cluster.nodes.values(), ["repair", "replace", "remove"], strict=True):
                node.disks[1].shut_down()
                await_offline_dir(cluster, node.id)
                load.await_writes()
                assert node.stop() == 0
                cluster.start_and_wait()
                await_offline_dir(cluster, node.id)

                assert node.stop() == 0
                if remedy == "repair":
                    node.disks[1].remount()
                elif remedy == "replace":
                    node.replace_disk(1)
                else:
                    node.disks.pop().unmount()
                cluster.start_and_wait()
                cluster.await_healthy()
            load.await_writes()
        load.expect_no_loss(cluster)


def test_the_disk_with_the_metadata_log_is_replaced_alone() -> None:
    with following("A disk has failed", settings={"cores": 1}, disks=2) as cluster:
        cluster.create("orders")
        with Load(cluster, "orders").running() as load:
            node = cluster.nodes[1]
            node.disks[0].shut_down()
            node.await_log("cannot sync")
            cluster.await_problem("nodes down: 1")
            node.kill()
            (kept,) = node.disks[1].data.glob("orders-*/*.log")
            inode = kept.stat().st_ino
            node.replace_disk(0)
            cluster.start_and_wait()
            cluster.await_healthy()
            assert kept.stat().st_ino == inode
            load.await_writes()
        load.expect_no_loss(cluster)


def test_a_disk_that_is_not_mounted_does_not_count_as_replaced() -> None:
    with following("A disk has failed", settings={"cores": 1}, disks=2) as cluster:
        cluster.ringmill("topic", "create", "sole", "--partitions=3", "--replication-factor=1")
        cluster.create("orders")
        with Load(cluster, "sole").running() as sole, Load(cluster, "orders").running() as load:
            node = cluster.nodes[1]
            node.stop()
            with node.disks[1].unmounted():
                cluster.start_and_wait()
                await_offline_dir(cluster, 1)
                node.await_log("no file system is mounted")
                load.await_writes()
                node.stop()
            cluster.start_and_wait()
            cluster.await_healthy()
            sole.await_writes()
        sole.expect_no_loss(cluster)
        load.expect_no_loss(cluster)


@pytest.mark.parametrize("remedy", ["deletion", "retention"])
def test_nodes_with_full_disks_restart_serve_reads_and_free_space(remedy: str) -> None:
    settings = {"log.segment.delete.delay.ms": 0, "log.retention.check.interval.ms": 500}
    with following("The disk is full", settings=settings) as cluster:
        cluster.create("big", "segment.bytes=4194304")
        cluster.ringmill("produce", "big", stdin=("x" * 99_999 + "\n") * 600)
        cluster.create("orders")
        cluster.ringmill("topic", "create", "sole", "--partitions=3", "--replication-factor=1")
        with Load(cluster, "orders").running() as load, Load(cluster, "sole").running() as sole:
            # A stop saves the high watermarks.
            early = load.acknowledged.copy()
            load.await_writes()
            for node in cluster.nodes.values():
                node.stop()
                cluster.start_and_wait()
                cluster.await_healthy()
            sole.await_writes()
            for is_killed in (True, False):
                for node in cluster.nodes.values():
                    node.disks[0].fill()
                if is_killed:
                    cluster.kill()
                else:
                    assert [node.stop() for node in cluster.nodes.values()] == [0, 0, 0]
                for node in cluster.nodes.values():
                    node.disks[0].fill()
                cluster.start_and_wait()
                sole.expect_no_loss(cluster)
                assert missing(early, read(cluster, "orders")) == []
            if remedy == "retention":
                cluster.ringmill("topic", "alter", "big", "--set", "retention.ms=1")
                load.await_writes()
            cluster.ringmill("topic", "delete", "big")
            load.await_writes()
            cluster.await_healthy()
        load.expect_no_loss(cluster)
        sole.expect_no_loss(cluster)
