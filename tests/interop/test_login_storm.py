"""Measures the latency of an established client while 1,000 others log in at once. It needs an idle machine."""

import asyncio
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Generator
from contextlib import closing
from multiprocessing.synchronize import Event
from pathlib import Path

import pytest
from kio.schema.errors import ErrorCode
from kio.schema.sasl_authenticate.v1 import SaslAuthenticateRequest, SaslAuthenticateResponse
from kio.schema.sasl_handshake.v1 import SaslHandshakeRequest

from harness import requests
from harness.environment import raise_file_limit
from harness.wire import Address, Connection, decode, encode
from interop import test_kerberos, test_oauth
from interop.cluster import needs_ringmill, one_node
from interop.gssapi import Initiator
from interop.issuer import Key, running_issuer
from interop.kdc import SERVICE, running_kdc
from interop.logins import SaslConnection

pytestmark = [pytest.mark.storm, needs_ringmill]
LOGINS, ROUNDS, PAUSE_SECONDS, QUIET_SECONDS = 1000, 8, 0.001, 1
# Dropped connections would wait a second for their retry, and so thin the storm out.
BACKLOG = {"socket.listen.backlog.size": 2 * LOGINS}

# Yields each token, and is sent the challenge that answers it.
Exchange = Generator[bytes, bytes, None]


def kerberos(login: Initiator) -> Exchange:
    yield login.advance((yield login.first))
    yield login.last()


def bearer(token: str) -> Exchange:
    assert not (yield test_oauth.initial_response(token))


def advance(exchange: Exchange, challenge: bytes) -> bytes | None:
    try:
        return exchange.send(challenge)
    except StopIteration:
        return None


async def log_in(broker: Address, mechanism: str, exchange: Exchange) -> None:
    reader, writer = await asyncio.open_connection(*broker)

    async def call(request: object) -> bytes:
        writer.write(encode(request))
        return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))

    with closing(writer):
        await call(SaslHandshakeRequest(mechanism=mechanism))
        token: bytes | None = next(exchange)
        while token is not None:
            response = decode(await call(SaslAuthenticateRequest(auth_bytes=token)), SaslAuthenticateResponse)
            assert response.error_code is ErrorCode.none
            token = advance(exchange, response.auth_bytes)


def storm(broker: Address, mechanism: str, exchanges: list[Exchange], go: Event, done: Event) -> None:
    """It runs only on CPUs that are otherwise idle, so that its own work is not what is measured."""

    async def all_at_once() -> None:
        await asyncio.gather(*(log_in(broker, mechanism, it) for it in exchanges))

    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    go.wait()
    try:
        asyncio.run(all_at_once())
    finally:
        done.set()


def latencies(connection: Connection, is_done: Callable[[], bool]) -> list[float]:
    """In microseconds, of a request that the shard answers from memory."""
    frame, samples = encode(requests.api_versions()), []
    while not is_done():
        start = time.perf_counter()
        connection.exchange([frame])
        samples.append((time.perf_counter() - start) * 1e6)
        time.sleep(PAUSE_SECONDS)
    return samples


def after(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def measure(broker: Address, mechanism: str, new_exchange: Callable[[], Exchange]) -> str:
    processes, quiet, stormy, seconds = multiprocessing.get_context("fork"), [], [], []
    with closing(SaslConnection(broker, mechanism)) as established:
        token: bytes | None = next(own := new_exchange())
        while token is not None:
            token = advance(own, established.authenticate(token))
        for _ in range(ROUNDS):
            exchanges, go, done = [new_exchange() for _ in range(LOGINS)], processes.Event(), processes.Event()
            (process := processes.Process(target=storm, args=(broker, mechanism, exchanges, go, done))).start()
            latencies(established, after(0.3))
            quiet += latencies(established, after(QUIET_SECONDS))
            start = time.monotonic()
            go.set()
            stormy += latencies(established, done.is_set)
            seconds.append(time.monotonic() - start)
            process.join()
            assert process.exitcode == 0

    def summary(samples: list[float]) -> str:
        p99 = statistics.quantiles(samples, n=100)[98]
        return f"p50 {statistics.median(samples):.0f}, p99 {p99:.0f}, max {max(samples):.0f} µs of {len(samples)}"

    return f"{mechanism}: quiet {summary(quiet)}; in storms of {statistics.median(seconds):.2f} s {summary(stormy)}"


def test_a_storm_of_logins(tmp_path: Path) -> None:
    raise_file_limit()
    with (
        running_kdc(tmp_path, 25_588, "alice") as kdc,
        one_node(25_500, "SASL_PLAINTEXT", test_kerberos.listener(kdc) | BACKLOG) as (_, broker),
    ):
        cache = kdc.kinit("alice", "alice")
        print(measure(broker, "GSSAPI", lambda: kerberos(Initiator(cache, SERVICE))))
    with (
        running_issuer(tmp_path, 25_680, key := Key(tmp_path, "rsa", "RS256")) as issuer,
        one_node(25_600, "SASL_PLAINTEXT", test_oauth.listener(issuer) | BACKLOG) as (_, broker),
    ):
        token = key.token()
        print(measure(broker, "OAUTHBEARER", lambda: bearer(token)))
