"""The error codes of the four requests about delegation tokens, which are those of Kafka 4.4."""

import time
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

from kio.schema.create_delegation_token.v3.request import CreatableRenewers, CreateDelegationTokenRequest
from kio.schema.create_delegation_token.v3.response import CreateDelegationTokenResponse
from kio.schema.describe_delegation_token.v3 import DescribeDelegationTokenRequest, DescribeDelegationTokenResponse
from kio.schema.errors import ErrorCode
from kio.schema.expire_delegation_token.v2 import ExpireDelegationTokenRequest, ExpireDelegationTokenResponse
from kio.schema.renew_delegation_token.v2 import RenewDelegationTokenRequest, RenewDelegationTokenResponse
from kio.static.primitive import i64Timedelta

from harness.wait import TIMEOUT_SECONDS
from harness.wire import Address, Connection, decode, encode
from interop.cluster import needs_ringmill, one_node
from interop.logins import SaslConnection

pytestmark = needs_ringmill
USERS = 'username="admin" password="p" user_admin="p" user_alice="p" user_bob="p" user_eve="p"'
PLAIN = {
    "sasl.enabled.mechanisms": "PLAIN",
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
        f"org.apache.kafka.common.security.plain.PlainLoginModule required {USERS};"
    ),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:admin;User:ANONYMOUS",
}
SECRET_KEY = {"delegation.token.secret.key": "secret"}
HOUR, UNKNOWN = 3_600_000, bytes(64)


def span(millis: int) -> i64Timedelta:
    return i64Timedelta.parse(timedelta(milliseconds=millis))


class User:
    """Each request has a connection of its own, which is anonymous without a name."""

    def __init__(self, broker: Address, name: str | None) -> None:
        self.broker, self.name = broker, name

    def call(self, request: object, kind: Any) -> Any:
        opened = SaslConnection(self.broker, "PLAIN") if self.name else Connection(self.broker, TIMEOUT_SECONDS)
        with closing(opened) as connection:
            if isinstance(connection, SaslConnection):
                connection.authenticate(f"\0{self.name}\0p".encode())
            (payload,) = connection.exchange([encode(request)])
        # kio cannot decode the time -1 that a refusal has. Its code follows the response's header.
        code = ErrorCode(int.from_bytes(payload[5:7], signed=True))
        return decode(payload, kind) if code is ErrorCode.none else SimpleNamespace(error_code=code)

    def create(self, owner: str | None = None, renewer: str = "User:bob", lifetime: int = HOUR) -> Any:
        owner_type, owner_name = owner.split(":") if owner else (None, None)
        kind, name = renewer.split(":")
        request = CreateDelegationTokenRequest(
            owner_principal_type=owner_type,
            owner_principal_name=owner_name,
            renewers=(CreatableRenewers(principal_type=kind, principal_name=name),),
            max_lifetime=span(lifetime),
        )
        return self.call(request, CreateDelegationTokenResponse)

    def renew(self, hmac: bytes) -> Any:
        return self.call(RenewDelegationTokenRequest(hmac=hmac, renew_period=span(HOUR)), RenewDelegationTokenResponse)

    def expire(self, hmac: bytes, after: int = -1) -> Any:
        request = ExpireDelegationTokenRequest(hmac=hmac, expiry_time_period=span(after))
        return self.call(request, ExpireDelegationTokenResponse)

    def describe(self, owners: tuple[()] | None = None) -> Any:
        return self.call(DescribeDelegationTokenRequest(owners=owners), DescribeDelegationTokenResponse)

    def codes_of_all_four(self) -> list[str]:
        return [
            it.error_code.name for it in (self.create(), self.renew(UNKNOWN), self.expire(UNKNOWN), self.describe())
        ]


def test_without_a_secret_key_they_are_disabled() -> None:
    with one_node(25_000, "SASL_PLAINTEXT", PLAIN) as (_, broker):
        assert User(broker, "alice").codes_of_all_four() == ["delegation_token_auth_disabled"] * 4


def test_without_a_login_they_are_not_allowed() -> None:
    with one_node(25_100, "PLAINTEXT", SECRET_KEY) as (_, broker):
        assert User(broker, None).codes_of_all_four() == ["delegation_token_request_not_allowed"] * 4


def test_each_refusal_has_its_code() -> None:
    with one_node(25_200, "SASL_PLAINTEXT", PLAIN | SECRET_KEY) as (_, broker):
        admin, alice, bob, eve = (User(broker, it) for it in ("admin", "alice", "bob", "eve"))
        token, expired = alice.create().hmac, alice.create(lifetime=1).hmac
        time.sleep(0.1)
        cases = {
            "create for another": (eve.create("User:alice"), "delegation_token_authorization_failed"),
            "create for another, with the right": (admin.create("User:alice"), "none"),
            "create with a group as renewer": (alice.create(renewer="Group:staff"), "invalid_principal_type"),
            "renew an unknown one": (alice.renew(UNKNOWN), "delegation_token_not_found"),
            "expire an unknown one": (alice.expire(UNKNOWN), "delegation_token_not_found"),
            "renew another's": (eve.renew(token), "delegation_token_owner_mismatch"),
            "renew another's as a super user": (admin.renew(token), "delegation_token_owner_mismatch"),
            "expire another's": (eve.expire(token), "delegation_token_owner_mismatch"),
            "renew an expired one": (alice.renew(expired), "delegation_token_expired"),
            "extend an expired one": (alice.expire(expired, HOUR), "delegation_token_expired"),
            "extend another's expired one": (eve.expire(expired, HOUR), "delegation_token_owner_mismatch"),
            "remove an expired one": (alice.expire(expired), "none"),
            "renew as the renewer": (bob.renew(token), "none"),
            "expire as the renewer": (bob.expire(token), "none"),
        }
        codes = {name: response.error_code.name for name, (response, _) in cases.items()}
        assert codes == {name: expected for name, (_, expected) in cases.items()}
        time.sleep(0.5)  # Kafka forgets a token only a moment after its response.
        assert alice.renew(token).error_code is ErrorCode.delegation_token_not_found
        assert [len(it.tokens) for it in (alice.describe(), alice.describe(owners=()), eve.describe())] == [1, 0, 0]

        # Kafka creates the first, and tells the second that the token has expired.
        assert admin.create("Group:staff").error_code is ErrorCode.invalid_principal_type
        expired = alice.create(lifetime=1).hmac
        time.sleep(0.1)
        assert eve.renew(expired).error_code is ErrorCode.delegation_token_owner_mismatch
