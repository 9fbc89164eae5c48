"""The sole replica of an internal topic has corrupt batches."""

from runbook.cluster import following
from runbook.load import Load

GROUPS = ("first", "second", "third")


def test_a_salvage_restores_a_flipped_bit_and_names_what_it_drops() -> None:
    settings = {"offsets.topic.num.partitions": 1, "offsets.topic.replication.factor": 1}
    with following("A coordinator does not load", settings=settings) as cluster:
        cluster.create("orders")
        with Load(cluster, "orders").running() as load:
            for group in GROUPS:
                cluster.ringmill("group", "reset", group, "-t", "orders", "--to", "2")
            assert cluster.ringmill("cluster", "salvage").startswith("No sole replica")

            # Only a stop is sure to move the commits from the journal to their segment.
            for node in cluster.nodes.values():
                node.stop()
                for segment in node.disks[0].files("__consumer_offsets-0/*.log"):
                    content = bytearray(segment.read_bytes())
                    first = 12 + int.from_bytes(content[8:12])
                    second = first + 12 + int.from_bytes(content[first + 8 : first + 12])
                    content[first - 5] ^= 0b01
                    content[second - 5] ^= 0b11
                    segment.write_bytes(content)
                    owner = node
                cluster.start_and_wait()
                cluster.await_healthy()
            owner.await_log("ringmill cluster salvage")

            unconfirmed = cluster.attempt("cluster", "salvage", *cluster.connection)
            assert unconfirmed.returncode == 1 and "add --yes" in unconfirmed.stderr
            report = cluster.ringmill("cluster", "salvage", "--yes")
            assert "restored" in report and "in the group second" in report, report
            for group in ("first", "third"):
                assert "orders" in cluster.ringmill("group", "describe", group)
            assert cluster.attempt("group", "describe", "second", *cluster.connection).returncode == 5
            load.await_writes()
        load.expect_no_loss(cluster)
