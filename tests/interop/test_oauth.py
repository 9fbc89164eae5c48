"""SASL/OAUTHBEARER with a local issuer. The codes and messages of refusals are those of Kafka 4.4."""

import hmac
import io
import json
import logging
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from confluent_kafka import Producer
from kio.schema.errors import ErrorCode
from kio.schema.sasl_authenticate.v1 import SaslAuthenticateRequest

from harness.cluster import Topology
from harness.wait import TIMEOUT_SECONDS, wait_until
from harness.wire import Address, encode
from interop.cluster import needs_ringmill, one_node, sasl_everywhere, three_nodes
from interop.issuer import AUDIENCE, ISSUER, SECRET, Issuer, Key, jwt, running_issuer
from interop.logins import (
    Java,
    Refusal,
    Refused,
    SaslConnection,
    assert_not_logged,
    audit_events,
    audited,
    await_event,
    await_in_sync,
    client,
    output_of,
    ringmill,
    run,
)

pytestmark = needs_ringmill
PACKAGE = "org.apache.kafka.common.security.oauthbearer"
# With keys, so that they reach every partition.
LINES = "".join(f"{it}:x\n" for it in range(30))
INVALID = Refusal(ErrorCode.sasl_authentication_failed, '{"status":"invalid_token"}')


def by_credentials(issuer: Issuer, name: str, secret: str = SECRET) -> dict[str, object]:
    return {
        "sasl.oauthbearer.token.endpoint.url": f"{issuer.https}/token",
        "sasl.oauthbearer.client.credentials.client.id": name,
        "sasl.oauthbearer.client.credentials.client.secret": secret,
    }


def listener(issuer: Issuer) -> dict[str, object]:
    own = "listener.name.sasl_plaintext.oauthbearer"
    return by_credentials(issuer, "node") | {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "sasl.mechanism.inter.broker.protocol": "OAUTHBEARER",
        "sasl.oauthbearer.jwks.endpoint.url": f"{issuer.https}/keys",
        "sasl.oauthbearer.expected.issuer": ISSUER,
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        f"{own}.sasl.jaas.config": issuer.trust(),
        f"{own}.sasl.server.callback.handler.class": f"{PACKAGE}.OAuthBearerValidatorCallbackHandler",
        f"{own}.sasl.login.callback.handler.class": f"{PACKAGE}.OAuthBearerLoginCallbackHandler",
    }


def everywhere(issuer: Issuer, topology: Topology, node: int) -> dict[str, object]:
    secured = listener(issuer) | sasl_everywhere("OAUTHBEARER", topology, node)
    return secured | {"sasl.jaas.config": issuer.trust(), **audited(issuer.directory / f"audit-{node}")}


def initial_response(token: str, authorization_id: str = "") -> bytes:
    return f"n,{authorization_id},\x01auth=Bearer {token}\x01\x01".encode()


def outcome(broker: Address, token: str, authorization_id: str = "") -> Refusal | str:
    with closing(SaslConnection(broker, "OAUTHBEARER")) as connection:
        try:
            if challenge := connection.authenticate(initial_response(token, authorization_id)):
                assert challenge.decode() == INVALID.message
                connection.authenticate(b"\x01")
        except Refused as refused:
            return Refusal(*refused.args[0])
    return "accepted"


def write_until(producer: Producer, is_done: Callable[[], object]) -> None:
    def write() -> object:
        errors = []
        producer.produce("orders", "from-librdkafka", on_delivery=lambda error, _: errors.append(error))
        producer.flush(TIMEOUT_SECONDS)
        assert errors == [None]
        return is_done()

    wait_until(write, "librdkafka is done")


def write_until_renewed(settings: dict[str, Any], key: Key) -> None:
    """librdkafka is told that its tokens expire early, so that it always has a recent one."""
    logger, log = logging.Logger("librdkafka"), io.StringIO()
    logger.addHandler(logging.StreamHandler(log))
    tokens = {"oauth_cb": lambda _: (key.token(5, sub="renewed"), time.time() + 2)}
    producer = Producer(settings | tokens | {"debug": "broker", "logger": logger})
    renewed = r"\[(thrd:\S+)\].* REAUTH -> (?:(?!-> DOWN)[\s\S])*?\[\1\].* AUTH_REQ -> UP"
    write_until(producer, lambda: re.search(renewed, log.getvalue()))


def test_clients_and_nodes_log_in_and_renew_their_sessions(tmp_path: Path) -> None:
    rsa, curve = Key(tmp_path, "rsa", "RS256"), Key(tmp_path, "curve", "ES256")
    with running_issuer(tmp_path, 23_580, rsa, curve) as issuer:
        # Only their tokens end these sessions. The nodes' connections must outlast theirs.
        issuer.lifetimes = {"node": 3, "java": 8}
        with three_nodes(23_500, partial(everywhere, issuer)) as cluster:
            nodes, base = cluster.nodes.values(), client(cluster.bootstrap, "OAUTHBEARER")
            trusting = base | {"sasl.jaas.config": issuer.trust()}
            java = Java(tmp_path, {"org.apache.kafka.sasl.oauthbearer.allowed.urls": f"{issuer.https}/token"})
            handler = {"sasl.login.callback.handler.class": f"{PACKAGE}.OAuthBearerLoginCallbackHandler"}
            refresh = {"sasl.login.refresh.min.period.seconds": 0, "sasl.login.refresh.buffer.seconds": 0}
            case = (
                trusting
                | by_credentials(issuer, "java")
                | handler
                | refresh
                | {"sasl.login.refresh.window.factor": 0.5}
            )
            assert java.log_in("orders", {"java": case}) == {"java": "written"}

            librdkafka = base | {
                "sasl.oauthbearer.method": "oidc",
                "sasl.oauthbearer.token.endpoint.url": f"{issuer.http}/token",
                "sasl.oauthbearer.client.id": "librdkafka",
                "sasl.oauthbearer.client.secret": SECRET,
            }
            write_until(Producer(librdkafka), lambda: True)
            write_until_renewed(base, rsa)

            (file := tmp_path / "token").write_text(rsa.token(sub="filed") + "\n")
            admin = trusting | by_credentials(issuer, "admin")
            output_of(ringmill(base | {"sasl.oauthbearer.token.endpoint.url": f"file:{file}"}, "produce orders"), "a\n")
            output_of(ringmill(librdkafka, "produce orders"), "b\n")
            cluster.nodes[3].stop()
            output_of(ringmill(admin, "produce orders"), "c\n")
            cluster.start_and_wait()
            await_in_sync(admin, "orders")
            assert {"a", "b", "c", "from-librdkafka"} < set(output_of(ringmill(admin, "consume orders -e")).split())

            wrong = run(ringmill(trusting | by_credentials(issuer, "admin", "wrong"), "topic list")).stderr
            assert "cannot get a token" in wrong and "401" in wrong
            assert "certificate" in run(ringmill(base | by_credentials(issuer, "admin"), "topic list")).stderr
            for user in ("node", "java", "librdkafka", "filed", "admin"):
                await_event(nodes, event="login", principal=f"User:{user}", mechanism="OAUTHBEARER")
            assert_not_logged(nodes, [SECRET, *(part for token in issuer.granted for part in token.split("."))])


def test_bad_tokens_are_refused(tmp_path: Path) -> None:
    rsa, curve = Key(tmp_path, "rsa", "RS256"), Key(tmp_path, "curve", "ES256")
    stranger = Key(tmp_path, "stranger", "RS256")
    valid = {
        "RS256": rsa.token(),
        "ES256": curve.token(),
        "one of several audiences": rsa.token(aud=["other", AUDIENCE]),
        "many groups": rsa.token(groups=[f"group-{it:05}" for it in range(3000)]),
    }
    invalid = {
        "expired": rsa.token(-600),
        "not valid yet": rsa.token(nbf=int(time.time()) + 600),
        "other audience": rsa.token(aud="other"),
        "other issuer": curve.token(iss="https://other.test"),
        "unsigned": jwt({"alg": "none"}, lambda _: b""),
        "unknown key": stranger.token(),
        "unknown key with a known id": jwt(rsa.header, stranger.sign),
        "public key as HMAC secret": jwt(
            rsa.header | {"alg": "HS256"}, lambda signed: hmac.digest(rsa.public_pem, signed, "sha256")
        ),
        "no JWT": "opaque-access-token",
    }
    assert len(valid["many groups"]) > 60_000
    with (
        running_issuer(tmp_path, 23_180, rsa, curve) as issuer,
        one_node(23_100, "SASL_PLAINTEXT", listener(issuer) | audited(tmp_path / "audit")) as (node, broker),
    ):
        outcomes = {name: outcome(broker, token) for name, token in (valid | invalid).items()}
        assert outcomes == dict.fromkeys(valid, "accepted") | dict.fromkeys(invalid, INVALID)
        assert outcome(broker, valid["RS256"], "a=alice") == "accepted"
        assert outcome(broker, valid["RS256"], "a=admin") == Refusal(
            ErrorCode.sasl_authentication_failed,
            "Authentication failed: Client requested an authorization id (admin) "
            "that is different from the token's principal name (alice)",
        )
        for reason in ("has expired", "audience", "issuer", "not signed", "not in the JWKS", "signature", "algorithm"):
            await_event([node], event="failed_login", reason=reason)
        parts = [part for token in (valid | invalid).values() for part in token.split(".") if part]
        assert_not_logged([node], [*parts, rsa.jwk["n"], curve.jwk["x"], SECRET])


def test_keys_rotate_under_load_and_hold_while_the_issuer_is_down(tmp_path: Path) -> None:
    keys = [Key(tmp_path, f"key-{it}", ("RS256", "ES256")[it % 2]) for it in range(4)]
    tokens, accepted, done = [key.token() for key in keys], [], threading.Event()

    def log_in_repeatedly() -> None:
        while not done.wait(0.01):
            token = current
            assert outcome(broker, token) == "accepted"
            accepted.append(token)

    def has_been_used() -> bool:
        return accepted.count(current) >= 50 or any(it.done() for it in load)

    with (
        running_issuer(tmp_path, 23_280, keys[0]) as issuer,
        one_node(23_200, "SASL_PLAINTEXT", listener(issuer) | audited(tmp_path / "audit")) as (node, broker),
    ):
        current = tokens[0]
        with ThreadPoolExecutor() as pool:
            load = [pool.submit(log_in_repeatedly) for _ in range(4)]
            try:
                for index, token in enumerate(tokens[:3]):
                    issuer.keys, current = keys[: index + 1], token
                    wait_until(has_been_used, "the key has been used")
            finally:
                done.set()
        assert [it.result() for it in load] == [None] * 4
        assert "failed_login" not in json.dumps(audit_events([node]))

        issuer.keys, issuer.is_down, fetches = keys[2:], True, issuer.fetches
        assert [outcome(broker, it) for it in reversed(tokens)] == [INVALID, "accepted", "accepted", "accepted"]
        assert issuer.fetches > fetches and "the last good keys hold" in node.log_tail()
        issuer.is_down = False
        assert [outcome(broker, it) for it in reversed(tokens)] == ["accepted", "accepted", INVALID, INVALID]

        issuer.is_down = True
        node.stop()
        node.start()
        node.await_ready()
        assert outcome(broker, tokens[3]) == INVALID
        issuer.is_down = False
        assert outcome(broker, tokens[3]) == "accepted"


def test_nodes_still_connect_while_the_issuer_hangs_and_unknown_keys_keep_coming(tmp_path: Path) -> None:
    def send_unknown_keys() -> None:
        request = encode(SaslAuthenticateRequest(auth_bytes=initial_response(unknown)))
        with ExitStack() as stack:
            while not done.wait(0.5):
                connection = stack.enter_context(closing(SaslConnection(cluster.topology.listeners[1], "OAUTHBEARER")))
                connection.socket.sendall(request)

    key, unknown, done = Key(tmp_path, "key", "ES256"), Key(tmp_path, "other", "ES256").token(), threading.Event()
    (file := tmp_path / "token").write_text(key.token())
    with (
        running_issuer(tmp_path, 23_380, key) as issuer,
        three_nodes(23_300, lambda topology, node: everywhere(issuer, topology, node) | {"cores": 1}) as cluster,
        ThreadPoolExecutor() as pool,
    ):
        user = client(cluster.bootstrap, "OAUTHBEARER") | {"sasl.oauthbearer.token.endpoint.url": f"file:{file}"}
        output_of(ringmill(user, "topic create before --partitions 3 --set min.insync.replicas=3"))
        output_of(ringmill(user, "produce before -K :"), LINES)
        issuer.is_responsive.clear()
        sending = pool.submit(send_unknown_keys)
        try:
            # Node 2 restarts without the issuer. Node 1, which waits for the issuer, must log in to it again.
            cluster.nodes[2].settings["sasl.oauthbearer.token.endpoint.url"] = f"file:{file}"
            (keys := tmp_path / "keys").write_text(json.dumps({"keys": [key.jwk]}))
            cluster.nodes[2].settings["sasl.oauthbearer.jwks.endpoint.url"] = f"file:{keys}"
            fetches = issuer.fetches
            wait_until(lambda: issuer.fetches > fetches + 1, "a fetch has timed out")
            cluster.nodes[2].stop()
            cluster.start_and_wait()
            output_of(ringmill(user, "topic create after --partitions 3 --set min.insync.replicas=3"))
            output_of(ringmill(user, "produce after -K : --timeout 80"), LINES)
        finally:
            done.set()
        sending.result()
