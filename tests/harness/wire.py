"""Kafka's framing, for requests to one chosen broker. Client libraries choose the broker themselves."""

import io
import socket
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from kio.schema.errors import ErrorCode
from kio.serial import entity_reader, entity_writer

from harness.wait import NotReady

Response = TypeVar("Response")

CALL_TIMEOUT_SECONDS = 3


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def encode_header(schema: Any) -> bytes:
    """The request header for one of kio's request classes."""
    header = schema.__header_schema__(
        request_api_key=schema.__api_key__,
        request_api_version=schema.__version__,
        correlation_id=0,
        client_id="harness",
    )
    return _serialize(header)


def encode(request: Any) -> bytes:
    """The whole frame: length, header and body."""
    payload = encode_header(type(request)) + _serialize(request)
    return len(payload).to_bytes(4) + payload


def _serialize(entity: Any) -> bytes:
    buffer = io.BytesIO()
    entity_writer(type(entity))(buffer, entity)
    return buffer.getvalue()


def decode(payload: bytes, kind: type[Response]) -> Response:
    schema: Any = kind
    _, start = entity_reader(schema.__header_schema__)(payload, 0)
    response: Response = entity_reader(schema)(payload, start)[0]
    return response


class Connection:
    def __init__(self, broker: Address, timeout: float) -> None:
        self.socket = socket.create_connection(broker, timeout)

    def pipeline(self, frames: list[bytes], kind: type[Response]) -> list[Response]:
        """Sends all the frames, and then reads a response to each."""
        return [decode(payload, kind) for payload in self.exchange(frames)]

    def exchange(self, frames: list[bytes]) -> list[bytes]:
        """Like `pipeline`, without decoding."""
        self.socket.sendall(b"".join(frames))
        return self.receive(len(frames))

    def receive(self, count: int) -> list[bytes]:
        """Reads all `count` outstanding responses, without decoding them."""
        payloads = []
        with self.socket.makefile("rb") as stream:
            for _ in range(count):
                length = int.from_bytes(stream.read(4))
                if not length or len(payload := stream.read(length)) < length:
                    raise ConnectionError("the broker closed the connection")
                payloads.append(payload)
        return payloads

    def call(self, request: Any, kind: type[Response]) -> Response:
        return self.pipeline([encode(request)], kind)[0]

    def close(self) -> None:
        self.socket.close()


def call(broker: Address, request: Any, kind: type[Response]) -> Response:
    """Sends one request on a new connection. Raises `NotReady` on a network error."""
    try:
        with closing(Connection(broker, CALL_TIMEOUT_SECONDS)) as connection:
            return connection.call(request, kind)
    except OSError as error:
        raise NotReady(f"{type(request).__name__} to {broker}: {error}") from error


def expect_success(code: ErrorCode, operation: str) -> None:
    if code is not ErrorCode.none:
        raise NotReady(f"{operation}: {code.name}")
