"""MIT's KDC on loopback, with all its files in one directory."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.environment import KILL_WITH_PARENT
from harness.wait import wait_until
from harness.wire import Address
from interop.logins import output_of
from interop.programs import HOST

REALM = "RINGMILL.TEST"
SERVICE = f"kafka/{HOST}@{REALM}"
CONFIG = """\
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
{more}
[realms]
{realm} = {{
    kdc = {address}
    database_name = {directory}/database
    key_stash_file = {directory}/stash
}}
[kdcdefaults]
kdc_listen = {address}
kdc_tcp_listen = {address}
[logging]
default = FILE:{directory}/kdc.log
"""


class Kdc:
    def __init__(self, directory: Path, address: Address) -> None:
        self.directory, self.address = directory, address
        self.config = self.write_config("krb5.conf")

    def write_config(self, name: str, libdefaults: str = "") -> Path:
        text = CONFIG.format(realm=REALM, address=self.address, directory=self.directory, more=libdefaults)
        (file := self.directory / name).write_text(text)
        return file

    def admin(self, *arguments: object) -> None:
        output_of(["kadmin.local", *arguments])

    def keytab(self, principal: str) -> Path:
        """The services share one."""
        return self.directory / ("services.keytab" if HOST in principal else f"{principal.replace('/', '-')}.keytab")

    def add(self, principal: str) -> None:
        self.admin("add_principal", "-randkey", principal)
        self.add_key(principal)

    def add_key(self, principal: str) -> None:
        """The KDC uses the new key from now on, and the keytab keeps the older ones."""
        self.admin("ktadd", "-k", self.keytab(principal), principal)

    def remove_old_keys(self, principal: str) -> None:
        self.admin("ktremove", "-k", self.keytab(principal), principal, "old")

    def kinit(self, principal: str, cache: str, *options: str, config: Path | None = None) -> Path:
        kinit = ["kinit", "-k", "-t", self.keytab(principal), "-c", self.directory / cache, *options, principal]
        output_of(["env", f"KRB5_CONFIG={config or self.config}", *kinit])
        return self.directory / cache

    def jaas(self, principal: str) -> str:
        options = f'useKeyTab=true storeKey=true keyTab="{self.keytab(principal)}" principal="{principal}"'
        return f"com.sun.security.auth.module.Krb5LoginModule required {options};"

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(self.address) == 0


@contextmanager
def running_kdc(directory: Path, port: int, *principals: str) -> Iterator[Kdc]:
    """It has the nodes' principal too. In the block, this process and its children use it."""
    kdc = Kdc(directory, Address(HOST, port))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KRB5_CONFIG", str(kdc.config))
        patch.setenv("KRB5_KDC_PROFILE", str(kdc.config))
        patch.setenv("KRB5CCNAME", f"{directory}/default-cache")
        patch.setenv("KRB5RCACHEDIR", str(directory))
        output_of(["kdb5_util", "create", "-s", "-P", "master"])
        for principal in (SERVICE, *principals):
            kdc.add(principal)
        with subprocess.Popen([*KILL_WITH_PARENT, "krb5kdc", "-n"]) as process:
            try:
                wait_until(kdc.is_listening, "the KDC listens")
                yield kdc
            finally:
                process.kill()
