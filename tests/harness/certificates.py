"""Certificates for tests of TLS."""

import subprocess
from collections.abc import Iterable
from pathlib import Path


def certify(directory: Path, hosts: Iterable[str]) -> None:
    """An authority, and a key with its certificate for the nodes and for carol."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    names = ",".join(f"IP:{host}" for host in hosts)
    for name, more in (("ca", []), ("node", [*signed, "-addext", f"subjectAltName={names}"]), ("carol", signed)):
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(new + files + more, cwd=directory, check=True, capture_output=True)
        (directory / f"{name}.pem").write_text(
            "".join((directory / f"{name}.{kind}").read_text() for kind in ("key", "crt"))
        )
