"""Each fault is a context manager that injects it, yields a description, and heals it."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import permutations, product
from random import Random

from harness import admin, disk
from harness.wait import NotReady
from torture.runner import network
from torture.runner.cluster import TortureCluster, expect_live
from torture.runner.network import CLIENTS
from torture.workload import REPLICATION_FACTOR

CORES = (1, 2, 3)
# A rolling restart waits this long for each node, which another fault may keep from serving.
ROLL_SECONDS = 12


class Scope(Enum):
    ENVIRONMENT = "leaves the processes alone"
    PROCESS = "stops or pauses processes"
    DATA = "stops a process and destroys data"


@dataclass(frozen=True)
class Fault:
    scope: Scope
    suits_kafka: bool
    inject: Callable[[TortureCluster, Random], AbstractContextManager[str]]


def sides(cluster: TortureCluster, random: Random) -> tuple[list[int], list[int]]:
    """A minority of the nodes and some of the rest. The clients are on either side, or reach both."""
    hosts = random.sample(cluster.ids, len(cluster.ids))
    cut = random.randint(1, (len(hosts) - 1) // 2)
    few, many = hosts[:cut], hosts[cut:]
    if random.randrange(4) == 0:
        many.pop()
    random.choice([few, many, [], []]).append(CLIENTS)
    return few, many


def names(hosts: list[int]) -> str:
    return "+".join("clients" if host == CLIENTS else str(host) for host in sorted(hosts))


@contextmanager
def partition(cluster: TortureCluster, random: Random) -> Iterator[str]:
    few, many = sides(cluster, random)
    with network.dropping([*product(few, many), *product(many, few)]):
        yield f"between {names(few)} and {names(many)}"


@contextmanager
def one_way(cluster: TortureCluster, random: Random) -> Iterator[str]:
    """Without its acknowledgements TCP soon stalls both ways. So half of these cuts let bare ones pass."""
    sources, targets = random.sample(sides(cluster, random), 2)
    what, condition = random.choice([("packets", ""), ("data", "ip length > 52 tcp flags & syn == 0")])
    with network.dropping(product(sources, targets), condition):
        yield f"no {what} from {names(sources)} to {names(targets)}"


@contextmanager
def packet_loss(cluster: TortureCluster, random: Random) -> Iterator[str]:
    percent = random.choice([5, 15, 30])
    with network.dropping(permutations([*cluster.ids, CLIENTS], 2), f"numgen random mod 100 < {percent}"):
        yield f"{percent}% everywhere"


@contextmanager
def full_disk(cluster: TortureCluster, random: Random) -> Iterator[str]:
    nodes = random.sample(cluster.all_nodes(), random.choice([1, 1, 2, len(cluster.ids)]))
    # The other disk may fail meanwhile, and could then not be freed.
    for node in nodes:
        node.disks[0].fill()
    yield f"on {names([node.id for node in nodes])}"
    for node in nodes:
        node.disks[0].free()


@contextmanager
def move_log_dirs(cluster: TortureCluster, random: Random) -> Iterator[str]:
    node, moves = random.choice(cluster.all_nodes()), []
    try:
        replicas = admin.metadata(network.listener(node.id)).replicas
        hosted = sorted(name for name, brokers in replicas.items() if node.id in map(admin.node_of, brokers))
        for name in random.sample(hosted, min(8, len(hosted))):
            index = random.randrange(len(node.disks))
            moves.append(f"{name} to disk {index}")
            admin.move_to_log_dir(network.listener(node.id), name, node.disks[index].data)
    except NotReady as reason:
        moves.append(f"then {reason}")
    yield f"node {node.id}: {', '.join(moves)}"


@contextmanager
def reassign(cluster: TortureCluster, random: Random) -> Iterator[str]:
    asked, moves = random.choice(cluster.ids), []
    try:
        metadata = admin.metadata(network.listener(asked))
        cores = {node: sorted(it for it in metadata.brokers if admin.node_of(it) == node) for node in cluster.ids}
        for name in random.sample(sorted(metadata.replicas), 6):
            replicas = [random.choice(cores[node] or [node]) for node in random.sample(cluster.ids, REPLICATION_FACTOR)]
            moves.append(f"{name} to {replicas}")
            admin.reassign(network.listener(asked), name, replicas)
    except NotReady as reason:
        moves.append(f"then {reason}")
    yield ", ".join(moves)


@contextmanager
def kill(cluster: TortureCluster, random: Random) -> Iterator[str]:
    node = random.choice(cluster.all_nodes())
    node.kill()
    yield f"node {node.id}"
    node.start()


@contextmanager
def kill_all(cluster: TortureCluster, random: Random) -> Iterator[str]:
    for node in cluster.all_nodes():
        node.send_signal(signal.SIGKILL)
    cluster.kill()
    yield "every node"
    for node in random.sample(cluster.all_nodes(), len(cluster.ids)):
        node.start()
        time.sleep(random.uniform(0, 0.5))


@contextmanager
def pause(cluster: TortureCluster, random: Random) -> Iterator[str]:
    nodes = random.sample(cluster.all_nodes(), random.choice([1, 1, 2]))
    for node in nodes:
        node.send_signal(signal.SIGSTOP)
    yield f"nodes {names([node.id for node in nodes])}"
    for node in nodes:
        node.send_signal(signal.SIGCONT)


@contextmanager
def change_cores(cluster: TortureCluster, random: Random) -> Iterator[str]:
    node, is_killed = random.choice(cluster.all_nodes()), random.random() < 0.5
    node.kill() if is_killed else node.stop()
    node.cores = random.choice([it for it in CORES if it != node.cores])
    node.start()
    yield f"node {node.id} is {'killed' if is_killed else 'stopped'}, and starts with {node.cores}"


@contextmanager
def rolling_restart(cluster: TortureCluster, random: Random) -> Iterator[str]:
    nodes = random.sample(cluster.all_nodes(), len(cluster.ids))
    yield f"in the order {[node.id for node in nodes]}"
    for node in nodes:
        node.stop()
        node.start()
        deadline = time.monotonic() + ROLL_SECONDS
        while node.process and time.monotonic() < deadline:
            time.sleep(0.3)
            node.reap()
            with suppress(NotReady):
                expect_live(node.id)
                break
        else:
            return


@contextmanager
def wipe(cluster: TortureCluster, random: Random) -> Iterator[str]:
    node = cluster.wounded = random.choice(cluster.all_nodes())
    node.kill()
    wiped = random.choice([[0, 1], [0], [1]])
    for index in wiped:
        node.disks[index].wipe()
    yield f"disks {wiped} of node {node.id}"
    node.start()


@contextmanager
def fail_disk(cluster: TortureCluster, random: Random) -> Iterator[str]:
    node = cluster.wounded = random.choice(cluster.all_nodes())
    is_replaced = random.random() < 0.5
    node.disks[1].shut_down()
    yield f"the second disk of node {node.id}, which is then {'replaced' if is_replaced else 'remounted'}"
    node.kill()
    if is_replaced:
        node.disks[1].unmount()
        node.disks[1] = node.new_disk(1)
    else:
        node.disks[1].remount()
    node.start()


@contextmanager
def flip(patterns: list[str], cluster: TortureCluster, random: Random) -> Iterator[str]:
    node = cluster.wounded = random.choice(cluster.all_nodes())
    node.kill()
    if files := [path for each in node.disks for path in each.files(*patterns)]:
        # Half of the time it is the newest, which recovery is likeliest to need.
        path = random.choice([random.choice(files), max(files, key=lambda it: it.stat().st_mtime)])
        position = disk.flip(path, random)
        node.has_corrupt_file = True
        yield f"node {node.id} is killed, and byte {position} of {path.relative_to(node.directory)} changed"
    else:
        yield f"node {node.id} is killed, and has no such file yet"
    node.start()


SEALED_FILES = ["*/partition.*", "*/*.aborted", "*.roster", "journal/*/checkpoint"]

# Kafka stops on a full disk, repairs no corruption, has no cores, and cannot replace a voter of a static quorum.
FAULTS = {
    "partition": Fault(Scope.ENVIRONMENT, True, partition),
    "one-way": Fault(Scope.ENVIRONMENT, True, one_way),
    "packet-loss": Fault(Scope.ENVIRONMENT, True, packet_loss),
    "full-disk": Fault(Scope.ENVIRONMENT, False, full_disk),
    "reassign": Fault(Scope.ENVIRONMENT, True, reassign),
    "move-log-dirs": Fault(Scope.ENVIRONMENT, False, move_log_dirs),
    "kill": Fault(Scope.PROCESS, True, kill),
    "kill-all": Fault(Scope.PROCESS, True, kill_all),
    "pause": Fault(Scope.PROCESS, True, pause),
    "cores": Fault(Scope.PROCESS, False, change_cores),
    "rolling-restart": Fault(Scope.PROCESS, True, rolling_restart),
    "wipe": Fault(Scope.DATA, False, wipe),
    "fail-disk": Fault(Scope.DATA, False, fail_disk),
    "flip-segment": Fault(Scope.DATA, False, partial(flip, ["*/[0-9]*.log"])),
    "flip-index": Fault(Scope.DATA, False, partial(flip, ["*/*.index"])),
    "flip-journal": Fault(Scope.DATA, False, partial(flip, ["journal/*/*.journal"])),
    "flip-sealed": Fault(Scope.DATA, False, partial(flip, SEALED_FILES)),
    "flip-metadata": Fault(Scope.DATA, False, partial(flip, ["__cluster_metadata/*"])),
}
