"""The client side of a Kerberos login, on MIT's library."""

import ctypes
from ctypes import POINTER, Structure, byref, c_char_p, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path

MUTUAL_AND_INTEGRITY = 2 | 32
CONTINUE_NEEDED = 1
NO_SECURITY_LAYER = bytes([1, 0, 0, 0])


class Buffer(Structure):
    _fields_ = [("length", c_size_t), ("value", POINTER(ctypes.c_char))]


class GssError(Exception):
    pass


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libgssapi_krb5.so.2")


def call(function: str, *arguments: object) -> None:
    minor = ctypes.c_int32()
    if (major := getattr(library(), function)(byref(minor), *arguments)) not in (0, CONTINUE_NEEDED):
        raise GssError(f"{function}: {major:#x}, {minor.value}")


def given(data: bytes) -> object:
    return byref(Buffer(len(data), ctypes.create_string_buffer(data)))


def taken(buffer: Buffer) -> bytes:
    data = ctypes.string_at(buffer.value, buffer.length)
    call("gss_release_buffer", byref(buffer))
    return data


class Initiator:
    """One login, with a ticket from the cache or from the KDC. `first` is its first token."""

    def __init__(self, cache: Path, service: str) -> None:
        self.name, self.context = c_void_p(), c_void_p()
        call("gss_krb5_ccache_name", c_char_p(bytes(cache)), None)
        call("gss_import_name", given(service.encode()), None, byref(self.name))
        self.first = self.advance(b"")

    def advance(self, challenge: bytes) -> bytes:
        token, flags = Buffer(), c_uint32(MUTUAL_AND_INTEGRITY)
        target = (None, byref(self.context), self.name, None, flags, 0, None)
        call("gss_init_sec_context", *target, given(challenge), None, byref(token), None, None)
        return taken(token)

    def last(self) -> bytes:
        token = Buffer()
        call("gss_wrap", self.context, 0, 0, given(NO_SECURITY_LAYER), None, byref(token))
        return taken(token)
