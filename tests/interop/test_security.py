"""The Java client on three nodes whose every listener is secured."""

import subprocess
from pathlib import Path

from harness.certificates import certify
from harness.cluster import Topology
from harness.properties import format_properties
from harness.wait import TIMEOUT_SECONDS
from interop.cluster import needs_ringmill, three_nodes
from interop.programs import HOST, JAVA

FIRST_PORT = 24_000
PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required {};"
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required {};"


def stores(directory: Path, holder: str | None = None) -> dict[str, object]:
    keystore = {"ssl.keystore.type": "PEM", "ssl.keystore.location": f"{directory}/{holder}.pem"} if holder else {}
    return {"ssl.truststore.type": "PEM", "ssl.truststore.location": f"{directory}/ca.crt", **keystore}


def secured(directory: Path, topology: Topology, node: int) -> dict[str, object]:
    mutual = f"{HOST}:{FIRST_PORT + 20 + node}"
    node_login = SCRAM.format('username="node" password="n"')
    return {
        "listeners": f"SASL_SSL://{topology.listeners[node]},SSL://{mutual},CONTROLLER://{topology.voters[node]}",
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:SASL_SSL",
        "inter.broker.listener.name": "SASL_SSL",
        **stores(directory, "node"),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.controller.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-256",
        "sasl.mechanism.controller.protocol": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": PLAIN.format('user_alice="a" user_eve="e"'),
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": node_login,
        "listener.name.controller.scram-sha-512.sasl.jaas.config": node_login,
        "sasl.scram.initial.users": "SCRAM-SHA-256=[name=admin,password=first]",
        "listener.name.sasl_ssl.connections.max.reauth.ms": 3000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:node;User:admin;User:alice;User:bob;User:CN=carol",
    }


@needs_ringmill
def test_java_logs_in_by_each_mechanism_and_renews_its_sessions(tmp_path: Path) -> None:
    def sasl(mechanism: str, user: str, password: str) -> dict[str, object]:
        entry = (PLAIN if mechanism == "PLAIN" else SCRAM).format(f'username="{user}" password="{password}"')
        login = {"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism, "sasl.jaas.config": entry}
        return {"bootstrap.servers": f"{HOST}:{FIRST_PORT + 1}", **stores(tmp_path), **login}

    mutual = stores(tmp_path, "carol") | {"bootstrap.servers": f"{HOST}:{FIRST_PORT + 21}", "security.protocol": "SSL"}
    cases = {
        "initial-user": (sasl("SCRAM-SHA-256", "admin", "first"), "written"),
        "created-user": (sasl("SCRAM-SHA-512", "bob", "b"), "written"),
        "plain": (sasl("PLAIN", "alice", "a"), "written"),
        "certificate": (mutual, "written"),
        "wrong-password": (sasl("SCRAM-SHA-512", "bob", "a"), "SaslAuthenticationException"),
        "wrong-mechanism": (sasl("SCRAM-SHA-256", "bob", "b"), "SaslAuthenticationException"),
        "no-rights": (sasl("PLAIN", "eve", "e") | {"enable.idempotence": "false"}, "TopicAuthorizationException"),
    }
    certify(tmp_path, [HOST])
    for name, (settings, _) in cases.items():
        (tmp_path / name).write_text(format_properties(settings))
    with three_nodes(FIRST_PORT, lambda topology, node: secured(tmp_path, topology, node)):
        command = [*JAVA, "Login", "secured", "bob", "b", *(str(tmp_path / name) for name in cases)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=TIMEOUT_SECONDS).stdout
    assert sorted(output.splitlines()) == sorted(f"{name} {outcome}" for name, (_, outcome) in cases.items())
