"""SASL/GSSAPI with MIT's KDC. The codes and messages of refusals are those of Kafka 4.4."""

import json
import re
import time
from contextlib import closing
from pathlib import Path

from kio.schema.errors import ErrorCode

from harness.cluster import Topology
from harness.wait import NotReady, retry, wait_until
from harness.wire import Address
from interop.cluster import needs_ringmill, one_node, sasl_everywhere, three_nodes
from interop.gssapi import GssError, Initiator
from interop.kdc import REALM, SERVICE, Kdc, running_kdc
from interop.logins import (
    Java,
    Refusal,
    Refused,
    SaslConnection,
    assert_not_logged,
    audited,
    await_event,
    await_in_sync,
    client,
    kcat,
    output_of,
    ringmill,
    run,
)
from interop.programs import HOST

pytestmark = needs_ringmill
OTHER_SERVICE = f"http/{HOST}@{REALM}"
INVALID = Refusal(
    ErrorCode.sasl_authentication_failed,
    "Authentication failed during authentication due to invalid credentials with SASL mechanism GSSAPI",
)
RANGER = "org.apache.ranger.authorization.kafka.authorizer.RangerKafkaAuthorizer"
ACLS = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"


def listener(kdc: Kdc) -> dict[str, object]:
    return {
        "sasl.enabled.mechanisms": "GSSAPI",
        "sasl.kerberos.service.name": "kafka",
        "listener.name.sasl_plaintext.gssapi.sasl.jaas.config": kdc.jaas(SERVICE),
    }


def with_keytab(kdc: Kdc, bootstrap: object, user: str) -> dict[str, object]:
    return client(bootstrap, "GSSAPI") | {"sasl.kerberos.service.name": "kafka", "sasl.jaas.config": kdc.jaas(user)}


def outcome(broker: Address, login: Initiator) -> Refusal | str:
    with closing(SaslConnection(broker, "GSSAPI")) as connection:
        try:
            connection.authenticate(login.advance(connection.authenticate(login.first)))
            connection.authenticate(login.last())
        except Refused as refused:
            return Refusal(*refused.args[0])
    return "accepted"


def policy(number: int, kind: str, name: str, *accesses: str) -> object:
    item = {"users": ["alice"], "accesses": [{"type": it, "isAllowed": True} for it in accesses]}
    return {"id": number, "name": kind, "resources": {kind: {"values": [name]}}, "policyItems": [item]}


def test_clients_and_nodes_log_in_and_ranger_decides_by_short_name(tmp_path: Path) -> None:
    allowed = [
        policy(1, "topic", "orders", "publish", "consume", "describe"),
        policy(2, "cluster", "*", "idempotent_write"),
    ]
    policies = tmp_path / "policies.json"
    policies.write_text(json.dumps({"serviceName": "test", "policyVersion": 1, "policies": allowed}))

    def settings(topology: Topology, node: int) -> dict[str, object]:
        return sasl_everywhere("GSSAPI", topology, node) | {
            "sasl.jaas.config": kdc.jaas(SERVICE),
            "connections.max.reauth.ms": 3000,
            "authorizer.class.name": RANGER,
            "super.users": "User:kafka;User:admin",
            "ranger.plugin.kafka.service.name": "test",
            "ranger.plugin.kafka.policy.file": policies,
            **audited(tmp_path / f"audit-{node}"),
        }

    with running_kdc(tmp_path, 18_588, "admin", "alice/laptop", "eve") as kdc, three_nodes(18_500, settings) as cluster:
        admin, alice, eve = (with_keytab(kdc, cluster.bootstrap, it) for it in ("admin", "alice/laptop", "eve"))
        java = Java(tmp_path, {"java.security.krb5.conf": kdc.config})
        outcomes = java.log_in("orders", {"admin": admin, "alice": alice, "eve": eve | {"enable.idempotence": "false"}})
        assert outcomes == {"admin": "written", "alice": "written", "eve": "TopicAuthorizationException"}

        kdc.kinit("alice/laptop", "default-cache")
        after_kinit = client(cluster.bootstrap, "GSSAPI")
        librdkafka = after_kinit | {"sasl.kerberos.min.time.before.relogin": 0}
        output_of(kcat(librdkafka, "-P -t orders"), "from-kcat\n")
        output_of(ringmill(alice, "produce orders"), "with-keytab\n")
        output_of(ringmill(after_kinit, "produce orders"), "after-kinit\n")
        assert {"from-kcat", "with-keytab", "after-kinit"} < set(output_of(kcat(librdkafka, "-C -e -t orders")).split())
        assert run(ringmill(eve, "topic delete orders --yes")).returncode
        await_event(cluster.nodes.values(), event="denial", principal="User:eve", resource="orders")

        # The running nodes hold tickets for a key that is gone, and must get new ones to reach the restarted node.
        kdc.add_key(SERVICE)
        kdc.remove_old_keys(SERVICE)
        cluster.nodes[3].stop()
        output_of(ringmill(alice, "produce orders"), "while-down\n")
        cluster.start_and_wait()
        await_in_sync(admin, "orders")
        cluster.nodes[1].stop()
        output_of(ringmill(alice, "produce orders"), "after-rotation\n")
        assert {"while-down", "after-rotation"} < set(output_of(ringmill(alice, "consume orders -e")).split())


def test_bad_tickets_are_refused_and_keys_rotate(tmp_path: Path) -> None:
    rules = {"sasl.kerberos.principal.to.local.rules": "RULE:[1:$1](alice),RULE:[2:$1](kafka)"}
    with (
        running_kdc(tmp_path, 18_188, "alice", "stranger", OTHER_SERVICE) as kdc,
        one_node(18_100, "SASL_PLAINTEXT", listener(kdc) | rules | audited(tmp_path / "audit")) as (node, broker),
    ):
        alice = kdc.kinit("alice", "alice")
        login, garbled = Initiator(alice, SERVICE), Initiator(alice, SERVICE)
        garbled.first = garbled.first[:-1] + bytes([garbled.first[-1] ^ 1])
        outcomes = {
            "valid": outcome(broker, login),
            "replayed": outcome(broker, login),
            "garbled": outcome(broker, garbled),
            "other service": outcome(broker, Initiator(alice, OTHER_SERVICE)),
            "no rule": outcome(broker, Initiator(kdc.kinit("stranger", "stranger"), SERVICE)),
        }
        # Addresses make a ticket as large as the groups of Active Directory do.
        addresses = "".join(f"extra_addresses = 127.1.{it // 250}.{it % 250}\n" for it in range(4000))
        config = kdc.write_config("addresses.conf", addresses)
        large = Initiator(kdc.kinit("alice", "large", "-a", "-S", SERVICE, config=config), SERVICE)
        assert len(large.first) > 60_000
        outcomes["large"] = outcome(broker, large)
        assert outcomes == {
            "valid": "accepted",
            "replayed": INVALID,
            "garbled": INVALID,
            "other service": INVALID,
            "no rule": INVALID,  # Kafka accepts the login.
            "large": "accepted",
        }
        for reason in ("replay", "integrity", OTHER_SERVICE, f"stranger@{REALM}"):
            await_event([node], event="failed_login", listener="SASL_PLAINTEXT", reason=reason)

        kdc.add_key(SERVICE)
        caches = alice, kdc.kinit("alice", "newer")
        assert [outcome(broker, Initiator(it, SERVICE)) for it in caches] == ["accepted", "accepted"]
        kdc.remove_old_keys(SERVICE)
        assert [outcome(broker, Initiator(it, SERVICE)) for it in caches] == [INVALID, "accepted"]


def test_an_expired_ticket_is_refused(tmp_path: Path) -> None:
    lifetime, skew = 3, 1

    def short_login() -> Initiator:
        try:
            return Initiator(kdc.kinit("alice", "short", "-l", f"{lifetime}s", "-S", SERVICE), SERVICE)
        except GssError as error:
            raise NotReady("the ticket has expired before its first use") from error

    with running_kdc(tmp_path, 18_288, "alice") as kdc:
        login = retry(short_login)
        kdc.write_config(kdc.config.name, f"clockskew = {skew}")
        with one_node(18_200, "SASL_PLAINTEXT", listener(kdc) | audited(tmp_path / "audit")) as (node, broker):
            time.sleep(lifetime + skew + 1)
            assert outcome(broker, login) == INVALID
            await_event([node], event="failed_login", reason="Ticket expired")


def test_a_kerberos_user_hands_out_a_delegation_token_and_all_is_audited(tmp_path: Path) -> None:
    def tool(user: str, *arguments: str) -> str:
        file = java.file(user, with_keytab(kdc, cluster.bootstrap, user))
        command = [*java.command, "org.apache.kafka.tools.DelegationTokenCommand", "--command-config", file]
        return output_of([*command, "--bootstrap-server", cluster.bootstrap, *arguments])

    def settings(topology: Topology, node: int) -> dict[str, object]:
        return sasl_everywhere("GSSAPI", topology, node) | {
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "GSSAPI,SCRAM-SHA-256,SCRAM-SHA-512",
            "sasl.jaas.config": kdc.jaas(SERVICE),
            "connections.max.reauth.ms": 3000,
            "delegation.token.secret.key": "the-nodes-secret",
            "authorizer.class.name": ACLS,
            "super.users": "User:kafka;User:admin",
            **audited(tmp_path / f"audit-{node}"),
        }

    with running_kdc(tmp_path, 18_388, "admin", "alice", "bob") as kdc, three_nodes(18_300, settings) as cluster:
        java, nodes = Java(tmp_path, {"java.security.krb5.conf": kdc.config}), cluster.nodes.values()
        admin = with_keytab(kdc, cluster.bootstrap, "admin")
        output_of(ringmill(admin, "acl add --user alice --topic jobs --operations write"))
        created = tool("alice", "--create", "--max-life-time-period", "-1", "--renewer-principal", "User:bob")
        ((token, hmac),) = re.findall(r"^(\S+)\s+(\S+)\s+User:alice\s+User:alice\s+\[User:bob\]", created, re.MULTILINE)
        assert hmac in tool("bob", "--describe", "--owner-principal", "User:alice")
        assert "New expiry date" in tool("bob", "--renew", "--renew-time-period", "3600000", "--hmac", hmac)

        entry = f'org.apache.kafka.common.security.scram.ScramLoginModule required username="{token}" password="{hmac}"'
        jaas = {"sasl.jaas.config": f'{entry} tokenauth="true";'}
        sha256, sha512 = (client(cluster.bootstrap, f"SCRAM-SHA-{bits}") | jaas for bits in (256, 512))
        assert set(java.log_in("jobs", {"admin": admin, "256": sha256, "512": sha512}).values()) == {"written"}
        output_of(ringmill(sha512, "produce jobs"), "x\n")
        assert run(ringmill(sha512, "topic create other")).returncode

        assert "New expiry date" in tool("alice", "--expire", "--expiry-time-period", "-1", "--hmac", hmac)
        wait_until(
            lambda: "refuses the delegation token" in run(ringmill(sha512, "topic list")).stderr, "it is refused"
        )

        await_event(nodes, event="login", principal="User:alice", mechanism="GSSAPI")
        await_event(nodes, event="login", principal="User:alice", mechanism="SCRAM-SHA-512", delegation_token=True)
        await_event(nodes, event="failed_login", reason="SCRAM-SHA-512")
        await_event(nodes, event="denial", principal="User:alice", resource="other", delegation_token=True)
        await_event(nodes, event="change", principal="User:admin", request="CreateAcls", errors=[])
        await_event(nodes, event="change", principal="User:alice", request="CreateDelegationToken", errors=[])
        await_event(nodes, event="change", principal="User:bob", request="RenewDelegationToken", errors=[])
        await_event(nodes, event="change", principal="User:alice", request="ExpireDelegationToken", errors=[])
        assert_not_logged(nodes, [hmac, "the-nodes-secret"])
