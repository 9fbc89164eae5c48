"""Three nodes of four cores, which clients and the other nodes reach through one forwarded port each."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from harness.cluster import Cluster, Topology
from harness.node import Node
from harness.wait import TIMEOUT_SECONDS, wait_until
from harness.wire import Address
from interop.broker import Topic, fresh_name
from interop.cluster import NODES, needs_ringmill, three_nodes
from interop.forwarder import forwarding
from interop.programs import COMMANDS, HOST, Pipeline
from interop.test_exactly_once import kill_in_each_pause, values


@contextmanager
def behind_forwarders(base_port: int, **settings: str) -> Iterator[tuple[Cluster[Node], str]]:
    """The cluster and its bootstrap servers. The mapped ports alone make `advertised.brokers=nodes` the default."""
    fronts = {node: Address(HOST, base_port + 20 + node) for node in NODES}

    def overrides(_: Topology, node: int) -> dict[str, object]:
        return {"cores": 4, "advertised.listeners": f"PLAINTEXT://{fronts[node]}", **settings}

    with ExitStack() as stack:
        for node, front in fronts.items():
            stack.enter_context(forwarding(front, Address(HOST, base_port + node)))
        yield stack.enter_context(three_nodes(base_port, overrides)), ",".join(map(str, fronts.values()))


@needs_ringmill
def test_java_handles_each_record_once_while_nodes_are_killed() -> None:
    with behind_forwarders(28_000) as (cluster, bootstrap):
        source, output = Topic(3, bootstrap=bootstrap), Topic(12, bootstrap=bootstrap)
        words = [f"{'!' if number % 1500 // 3 == 250 else ''}word{number}" for number in range(3000)]
        source.write(words)
        with closing(Pipeline("shout", bootstrap, source.name, output.name)) as application:
            kill_in_each_pause(cluster, application, output)
            wait_until(lambda: len(values(output)) >= len(words), "the last markers are written")
        assert values(output) == sorted(word.upper() for word in words)


@needs_ringmill
def test_kcat_commits_a_transaction_across_a_kill_and_groups_read_it() -> None:
    with behind_forwarders(28_500) as (cluster, bootstrap):
        topic, words = Topic(12, bootstrap=bootstrap), [f"word{number}" for number in range(4000)]
        command = ["kcat", "-b", bootstrap, "-P", "-E", "-t", topic.name, "-K", ":", "-m", str(TIMEOUT_SECONDS)]
        with subprocess.Popen([*command, "-X", "transactional.id=kcat"], stdin=subprocess.PIPE, text=True) as kcat:
            assert kcat.stdin
            print(*(f"{word}:{word}" for word in words[:2000]), sep="\n", file=kcat.stdin, flush=True)
            wait_until(lambda: bool(values(topic, "read_uncommitted")), "the transaction is open")
            cluster.kill([2])
            print(*(f"{word}:{word}" for word in words[2000:]), sep="\n", file=kcat.stdin)
        assert kcat.returncode == 0
        first = bootstrap.partition(",")[0]
        for client in ("kcat", "franz-go"):
            arguments = ["consume", first, topic.name, fresh_name(), "classic", "auto", str(len(words))]
            printed = subprocess.check_output([*COMMANDS[client], *arguments], text=True, timeout=TIMEOUT_SECONDS)
            assert sorted(line.split()[-1] for line in printed.splitlines()) == sorted(words)


@needs_ringmill
def test_cluster_status_names_the_ports_that_are_not_forwarded() -> None:
    with behind_forwarders(29_000, **{"advertised.brokers": "cores"}) as (_, bootstrap):
        command = [os.environ["RINGMILL"], "cluster", "status", "--bootstrap-server", bootstrap]
        status = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
        assert status.returncode == 7
        assert f"node 1 advertises {HOST}:29121, {HOST}:29221, {HOST}:29321, which cannot" in status.stderr
        assert "advertised.brokers=nodes" in status.stderr
