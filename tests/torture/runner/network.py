"""A namespace for each node, on a bridge in the namespace of the harness and the clients. Nothing leads outside."""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from harness.wire import Address

# The host number of the harness and the clients. A node's is its id.
CLIENTS = 254
PORT, CONTROLLER_PORT = 9092, 9093


def address(host: int) -> str:
    return f"10.77.0.{host}"


def listener(node: int) -> Address:
    return Address(address(node), PORT)


def controller_listener(node: int) -> Address:
    return Address(address(node), CONTROLLER_PORT)


def inside(host: int) -> list[str]:
    """Put before a command, this runs it on that host."""
    return [] if host == CLIENTS else ["nsenter", f"--net=/run/netns/node-{host}"]


def build(nodes: Iterable[int]) -> None:
    ip(CLIENTS, "link set lo up", "link add hub up type bridge", f"address add {address(CLIENTS)}/24 dev hub")
    for node in nodes:
        ip(
            CLIENTS,
            f"netns add node-{node}",
            f"link add to-{node} up master hub type veth peer name wire netns node-{node}",
        )
        ip(node, "link set lo up", "link set wire up", f"address add {address(node)}/24 dev wire")


def ip(host: int, *commands: str) -> None:
    for command in commands:
        subprocess.run([*inside(host), "ip", *command.split()], check=True)


@contextmanager
def dropping(links: Iterable[tuple[int, int]], condition: str = "") -> Iterator[None]:
    """Drops packets from the first host of each link to the second. That happens on arrival, so no sender is told."""
    rules: dict[int, str] = {}
    for source, target in links:
        rules[target] = rules.get(target, "") + f"ip saddr {address(source)} {condition} drop\n"
    for host, text in rules.items():
        nft(host, f"table ip fault {{\nchain input {{\ntype filter hook input priority 0\n{text}}}\n}}")
    try:
        yield
    finally:
        for host in rules:
            nft(host, "delete table ip fault")


def nft(host: int, script: str) -> None:
    subprocess.run([*inside(host), "nft", "-f", "-"], input=script + "\n", text=True, check=True)
