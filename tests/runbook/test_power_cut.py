"""Every machine loses power at once."""

from runbook.cluster import following
from runbook.load import Load, commit, committed


def test_everything_resumes_once_all_nodes_are_back() -> None:
    with following("All nodes return") as cluster:
        cluster.create("payments", "flush.messages=1")
        cluster.create("clicks")
        with Load(cluster, "payments").running() as payments, Load(cluster, "clicks").running() as clicks:
            cluster.cut_power()
            clicks.abandon()
            cluster.start_and_wait()
            cluster.await_healthy()
            payments.await_writes()
        payments.expect_no_loss(cluster)
        with Load(cluster, "clicks").running() as later:
            pass
        later.expect_no_loss(cluster, earlier=clicks)


def test_topics_that_fsync_resume_without_one_node_and_the_others_on_command() -> None:
    with following("A node does not return") as cluster:
        cluster.create("payments", "flush.messages=1")
        cluster.create("clicks")
        commit(cluster, "billing", "payments", 1)
        with Load(cluster, "payments").running() as payments, Load(cluster, "clicks").running() as clicks:
            clicks.await_writes(200)
            cluster.cut_power()
            clicks.abandon()
            cluster.start_only(1, 2)
            payments.await_writes(200)

            status = cluster.await_problem("waiting for node 3")
            assert "consumer groups are stopped" in status["problems"]
            offline = status["offline_partitions"]
            assert {it["offline_topic"] for it in offline} == {"clicks", "__consumer_offsets"}
            assert all((it["awaited_nodes"], sorted(it["live_nodes"])) == ([3], [1, 2]) for it in offline)
            cluster.ringmill("cluster", "elect-unclean", "--all", "--force")
            with Load(cluster, "clicks").running() as later:
                assert committed(cluster, "billing", "payments") == 1
                # The node comes back after all, and gives up whatever only it has.
                cluster.start_only(3)
                cluster.await_healthy()
                later.await_writes()
        payments.expect_no_loss(cluster)
        later.expect_no_loss(cluster, earlier=clicks)


def test_groups_resume_too_if_their_topic_fsyncs() -> None:
    with following("Resuming without an operator") as cluster:
        cluster.create("payments")
        commit(cluster, "billing", "payments", 1)
        with Load(cluster, "payments").running() as payments:
            for topic in ("payments", "__consumer_offsets"):
                cluster.ringmill("topic", "alter", topic, "--set", "flush.messages=1")
            payments.await_writes(200)
            commit(cluster, "billing", "payments", 2)
            cluster.cut_power()
            cluster.start_only(2, 3)
            payments.await_writes(200)
            assert committed(cluster, "billing", "payments") == 2
        payments.expect_no_loss(cluster)
