"""Single requests to one chosen broker, which no client library offers."""

import io
import socket
from datetime import timedelta
from typing import Any, TypeVar

from kio.schema.errors import ErrorCode
from kio.serial import entity_reader, entity_writer
from kio.static.primitive import i32Timedelta

Address = tuple[str, int]
Response = TypeVar("Response")

SOCKET_SECONDS = 3
TIMEOUT = i32Timedelta.parse(timedelta(seconds=2))


class NotYet(Exception):
    """The cluster is not as it is wanted, or has not answered. It is worth asking again."""


def call(broker: Address, request: Any, kind: type[Response]) -> Response:
    frame = io.BytesIO()
    header = request.__header_schema__(
        request_api_key=request.__api_key__,
        request_api_version=request.__version__,
        correlation_id=0,
        client_id="harness",
    )
    for part in (header, request):
        entity_writer(type(part))(frame, part)
    try:
        with socket.create_connection(broker, SOCKET_SECONDS) as connection, connection.makefile("rb") as replies:
            connection.sendall(frame.tell().to_bytes(4) + frame.getvalue())
            length = int.from_bytes(replies.read(4))
            if not length or len(reply := replies.read(length)) < length:
                raise ConnectionError("closed")
    except OSError as error:
        raise NotYet(f"{type(request).__name__} to {broker}: {error}") from error
    schema: Any = kind
    _, start = entity_reader(schema.__header_schema__)(reply, 0)
    response: Response = entity_reader(schema)(reply, start)[0]
    return response


def expect_success(code: ErrorCode, what: str) -> None:
    if code is not ErrorCode.none:
        raise NotYet(f"{what}: {code.name}")
