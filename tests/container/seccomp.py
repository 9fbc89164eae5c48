"""Compiles a Docker seccomp profile with libseccomp, as a container runtime does."""

import ctypes
from pathlib import Path
from typing import Any

ALLOW, ERRNO = 0x7FFF0000, 0x00050000
OPERATORS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}


class Comparison(ctypes.Structure):
    _fields_ = [("index", ctypes.c_uint), ("op", ctypes.c_int), ("value", ctypes.c_uint64), ("two", ctypes.c_uint64)]


def compile_profile(profile: dict[str, Any], output: Path) -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    assert profile["defaultAction"] == "SCMP_ACT_ERRNO"
    context = ctypes.c_void_p(library.seccomp_init(ERRNO | profile["defaultErrnoRet"]))
    for rule in profile["syscalls"]:
        assert rule["action"] == "SCMP_ACT_ALLOW"
        args = [(it["index"], OPERATORS[it["op"]], it["value"], it.get("valueTwo", 0)) for it in rule.get("args", [])]
        comparisons = (Comparison * len(args))(*(Comparison(*it) for it in args))
        for name in rule["names"]:
            # Runtimes skip a name that their libseccomp does not know.
            if (number := library.seccomp_syscall_resolve_name(name.encode())) != -1:
                assert library.seccomp_rule_add_array(context, ALLOW, number, len(args), comparisons) == 0, name
    with output.open("wb") as file:
        assert library.seccomp_export_bpf(context, file.fileno()) == 0
    library.seccomp_release(context)
