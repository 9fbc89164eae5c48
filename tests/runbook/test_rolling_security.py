"""Follows "Securing a running cluster" of docs/security.md, to which the runbook refers for the settings."""

import re
from pathlib import Path
from socket import create_connection

import pytest

from harness.certificates import certify
from harness.docs import blocks
from harness.properties import format_properties, parse_properties
from harness.wait import wait_until
from runbook.cluster import RunbookCluster, following, host_of
from runbook.load import Client, Load

NODES = (1, 2, 3)
PASSWORD = "sesame"
NOT_AUTHORIZED = 4


def steps(node: int, directory: Path) -> list[dict[str, object]]:
    """What each step of the page sets, for this node."""

    def host(match: re.Match[str]) -> str:
        named = {"one": 1, "two": 2, "three": 3}[match[2]]
        return f"{match[1]}{host_of(named if match[1] == '@' else node)}:"

    texts = [text for text in blocks("docs/security.md", "properties") if "CONTROLLER_SSL" in text]
    texts = [text.replace("/etc/ringmill", str(directory)).replace("...", PASSWORD) for text in texts]
    return [parse_properties(re.sub(r"(@|//)(one|two|three):", host, text)) for text in texts]


def secured_client(directory: Path, user: str) -> Client:
    return {
        "bootstrap.servers": ",".join(f"{host_of(node)}:9094" for node in NODES),
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": f"{directory}/ca.crt",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": user,
        "sasl.password": PASSWORD,
    }


def secured_flags(directory: Path, user: str) -> list[str]:
    settings, file = secured_client(directory, user), directory / f"{user}.properties"
    settings["ssl.truststore.location"] = settings.pop("ssl.ca.location")
    file.write_text(format_properties(settings))
    return ["--command-config", str(file)]


def roll(cluster: RunbookCluster, directory: Path, step: int, load: Load) -> None:
    for node in cluster.nodes.values():
        assert node.stop() == 0
        load.await_writes()
        node.settings.pop("sasl.scram.initial.users", None)
        node.settings |= steps(node.id, directory)[step]
        cluster.start_and_wait()
        cluster.await_healthy()
    load.await_writes()


def await_access(cluster: RunbookCluster, node: int, flags: list[str]) -> None:
    describe = ("topic", "describe", "orders", "-b", f"{host_of(node)}:9094", *flags)
    wait_until(lambda: cluster.attempt(*describe).returncode == 0, f"node {node} knows the user and its ACL")


def test_a_plaintext_cluster_gets_tls_scram_and_acls_without_losing_a_write(tmp_path: Path) -> None:
    certify(tmp_path, map(host_of, NODES))
    admin, app = secured_flags(tmp_path, "admin"), secured_flags(tmp_path, "app")
    with following("The cluster is not secured") as cluster:
        cluster.create("orders")
        with Load(cluster, "orders").running() as old:
            roll(cluster, tmp_path, 0, old)
            cluster.connection = admin
            cluster.ringmill("user", "set", "app", stdin=PASSWORD)
            cluster.ringmill("acl", "add", "--user", "app", "--operations", "write", "--topic", "orders")
            for node in NODES:
                await_access(cluster, node, app)
        with Load(secured_client(tmp_path, "app"), "orders").running() as new:
            roll(cluster, tmp_path, 1, new)
            roll(cluster, tmp_path, 2, new)

        for load in (old, new):
            load.expect_no_loss(secured_client(tmp_path, "admin"))
        assert cluster.attempt("topic", "delete", "orders", "--yes", *app).returncode == NOT_AUTHORIZED
        for closed in ((host_of(node), port) for node in NODES for port in (9092, 9093, 9192)):
            with pytest.raises(ConnectionRefusedError):
                create_connection(closed)
