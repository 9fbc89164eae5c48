"""Encodes and decodes record batches (magic 2)."""

import gzip
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

from crc32c import crc32c
from kio.records.readers import read_record
from kio.records.schema import Record
from kio.static.primitive import i64

# Base offset, length, partition leader epoch, magic and CRC.
PREFIX = struct.Struct(">qiibI")
# Covered by the CRC, as the records are: attributes, last offset delta, base timestamp, max timestamp, producer id,
# producer epoch, base sequence and record count.
HEADER = struct.Struct(">hiqqqhii")
# The length field counts the bytes from this position on.
LENGTH_START = 12
GZIP, TRANSACTIONAL, CONTROL = 0x01, 0x10, 0x20
# An encoded record with no key, the value "x" and no headers.
SMALL_RECORD = bytes([14, 0, 0, 0, 1, 2, ord("x"), 0])


@dataclass
class Batch:
    base: int
    end: int
    attributes: int
    timestamp: int
    producer: int
    count: int
    body: bytes

    def records(self) -> Iterator[Record]:
        body, position = gzip.decompress(self.body) if self.attributes & GZIP and self.count else self.body, 0
        for _ in range(self.count):
            record, size = read_record(body, i64(self.timestamp), i64(self.base), position)
            position += size
            yield record


def decode_batches(records: bytes) -> Iterator[Batch]:
    """Checks each CRC, and ignores a last batch that the fetch's size limit has truncated."""
    position = 0
    while position + PREFIX.size + HEADER.size <= len(records):
        base, length, _, _, crc = PREFIX.unpack_from(records, position)
        if (end := position + LENGTH_START + length) > len(records):
            return
        covered = records[position + PREFIX.size : end]
        if crc != crc32c(covered):
            raise ValueError(f"the batch at offset {base} has a wrong CRC")
        attributes, last_delta, timestamp, _, producer, _, _, count = HEADER.unpack_from(covered)
        yield Batch(base, base + last_delta + 1, attributes, timestamp, producer, count, covered[HEADER.size :])
        position = end


def small_batch(producer: int, epoch: int = 0, sequence: int = 0, attributes: int = 0) -> bytes:
    """A batch of one small record."""
    now = int(time.time() * 1000)
    covered = HEADER.pack(attributes, 0, now, now, producer, epoch, sequence, 1) + SMALL_RECORD
    return PREFIX.pack(0, PREFIX.size - LENGTH_START + len(covered), -1, 2, crc32c(covered)) + covered
