"""Decodes the responses to `requests` without kio, which is too slow for a million of them."""

import struct

from kio.schema.types import ProducerId
from kio.static.primitive import i16

INIT_PRODUCER_ID = struct.Struct(">8xhqh")
PRODUCED_PARTITION = struct.Struct(">ihq8x")


def init_producer_id(payload: bytes) -> tuple[int, ProducerId, i16]:
    """The error code, producer id and epoch."""
    return INIT_PRODUCER_ID.unpack(payload)


def produce(payload: bytes) -> list[tuple[int, int, int]]:
    """The index, error code and base offset of each partition of the only topic."""
    name_bytes = int.from_bytes(payload[8:10])
    return list(PRODUCED_PARTITION.iter_unpack(payload[14 + name_bytes : -4]))
