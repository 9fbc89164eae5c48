"""The Java client on three nodes whose every listener is secured."""

import os
import subprocess
from pathlib import Path

import pytest

from cluster import Cluster, three_nodes
from programs import BOOTSTRAP, JAVA, PATIENCE

FIRST_PORT = 22_000
HOST = BOOTSTRAP.rpartition(":")[0]
PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required {};"
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required {};"


def certify(folder: Path) -> None:
    """An authority, and a key with its certificate for the nodes and for carol."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, more in (("ca", []), ("node", [*signed, "-addext", f"subjectAltName=IP:{HOST}"]), ("carol", signed)):
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(new + files + more, cwd=folder, check=True, capture_output=True)
        (folder / f"{name}.pem").write_text("".join((folder / f"{name}.{kind}").read_text() for kind in ("key", "crt")))


def stores(folder: Path, holder: str | None = None) -> list[str]:
    keys = ["ssl.keystore.type=PEM", f"ssl.keystore.location={folder}/{holder}.pem"] if holder else []
    return ["ssl.truststore.type=PEM", f"ssl.truststore.location={folder}/ca.crt", *keys]


def secured(folder: Path, cluster: Cluster, node: int) -> list[str]:
    mutual = f"{HOST}:{FIRST_PORT + 20 + node}"
    return [
        f"listeners=SASL_SSL://{cluster.listeners[node]},SSL://{mutual},CONTROLLER://{cluster.voters[node]}",
        "listener.security.protocol.map=SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:SASL_SSL",
        "inter.broker.listener.name=SASL_SSL",
        *stores(folder, "node"),
        "listener.name.ssl.ssl.client.auth=required",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.controller.sasl.enabled.mechanisms=SCRAM-SHA-512",
        "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-256",
        "sasl.mechanism.controller.protocol=SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config=" + PLAIN.format('user_alice="a" user_eve="e"'),
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=" + SCRAM.format('username="node" password="n"'),
        "listener.name.controller.scram-sha-512.sasl.jaas.config=" + SCRAM.format('username="node" password="n"'),
        "sasl.scram.initial.users=SCRAM-SHA-256=[name=admin,password=first]",
        "listener.name.sasl_ssl.connections.max.reauth.ms=3000",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:node;User:admin;User:alice;User:bob;User:CN=carol",
    ]


@pytest.mark.skipif("RINGMILL" not in os.environ, reason="the broker at BOOTSTRAP is not ours to secure")
def test_java_logs_in_by_each_mechanism_and_renews_its_sessions(tmp_path: Path) -> None:
    def sasl(mechanism: str, user: str, password: str) -> list[str]:
        entry = (PLAIN if mechanism == "PLAIN" else SCRAM).format(f'username="{user}" password="{password}"')
        login = ["security.protocol=SASL_SSL", f"sasl.mechanism={mechanism}", f"sasl.jaas.config={entry}"]
        return [f"bootstrap.servers={HOST}:{FIRST_PORT + 1}", *stores(tmp_path), *login]

    mutual = [f"bootstrap.servers={HOST}:{FIRST_PORT + 21}", "security.protocol=SSL", *stores(tmp_path, "carol")]
    cases = {
        "initial-user": (sasl("SCRAM-SHA-256", "admin", "first"), "written"),
        "created-user": (sasl("SCRAM-SHA-512", "bob", "b"), "written"),
        "plain": (sasl("PLAIN", "alice", "a"), "written"),
        "certificate": (mutual, "written"),
        "wrong-password": (sasl("SCRAM-SHA-512", "bob", "a"), "SaslAuthenticationException"),
        "wrong-mechanism": (sasl("SCRAM-SHA-256", "bob", "b"), "SaslAuthenticationException"),
        "no-rights": ([*sasl("PLAIN", "eve", "e"), "enable.idempotence=false"], "TopicAuthorizationException"),
    }
    certify(tmp_path)
    for name, (settings, _) in cases.items():
        (tmp_path / name).write_text("\n".join(settings))
    with three_nodes(FIRST_PORT, lambda cluster, node: secured(tmp_path, cluster, node)):
        command = [*JAVA, "Login", "secured", "bob", "b", *(str(tmp_path / name) for name in cases)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE).stdout
    assert sorted(output.splitlines()) == sorted(f"{name} {outcome}" for name, (_, outcome) in cases.items())
