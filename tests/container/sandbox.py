"""Stands in for a container engine. The root holds this machine's /usr, and the files that the Dockerfile copies."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.environment import PROJECT, ringmill_binary

from .seccomp import compile_profile

FILES = PROJECT / "packaging/container"
DATA = "/var/lib/kafka/data"
DOCKERFILE = (FILES / "Dockerfile").read_text()
(USER,) = re.findall(r"^USER (\d+)$", DOCKERFILE, re.MULTILINE)
(ENTRYPOINT,) = re.findall(r'^ENTRYPOINT \["(.*)"\]$', DOCKERFILE, re.MULTILINE)


def shipped_profile() -> Any:
    return json.loads((FILES / "seccomp.json").read_text())


class Container:
    """Containers share the network. `files` are mounted by their paths, and `mounts` are options of bubblewrap."""

    def __init__(
        self,
        home: Path,
        environment: Mapping[str, object],
        files: Mapping[str, str] | None = None,
        mounts: Sequence[str] = (),
        profile: Any = None,
    ) -> None:
        self.home = home
        self.process: subprocess.Popen[str] | None = None
        self.environment = {"PATH": "/usr/local/bin:/usr/bin:/bin"} | {k: str(v) for k, v in environment.items()}
        (home / "data").mkdir(parents=True)
        shutil.chown(home / "data", int(USER))
        compile_profile(profile or shipped_profile(), home / "filter")
        self.options = ["--ro-bind", "/usr", "/usr", "--tmpfs", "/usr/local/bin", "--proc", "/proc", "--dev", "/dev"]
        self.options += ["--ro-bind", "/sys", "/sys", "--tmpfs", "/sys/fs/cgroup"]
        for link in ("bin", "lib", "lib64"):
            self.options += ["--symlink", f"usr/{link}", f"/{link}"]
        self._bind(home / "data", DATA, "--bind")
        self._bind(Path(ringmill_binary()), "/usr/local/bin/ringmill")
        for source, target in re.findall(r"^COPY (packaging/\S+) (\S+)$", DOCKERFILE, re.MULTILINE):
            self._bind(PROJECT / source, target)
        for number, (target, text) in enumerate({"/etc/hosts": "127.0.0.1 localhost\n", **(files or {})}.items()):
            (home / f"file-{number}").write_text(text)
            self._bind(home / f"file-{number}", target)
        self.options += [*mounts, "--remount-ro", "/"]

    def _bind(self, source: Path, target: str, how: str = "--ro-bind") -> None:
        # bubblewrap would make the parents private to root.
        self.options += ["--dir", str(Path(target).parent), how, str(source), target]

    def _spawn(self, arguments: Sequence[str]) -> subprocess.Popen[str]:
        as_user = ["setpriv", "--reuid", USER, "--regid", USER, "--clear-groups"]
        with (self.home / "filter").open("rb") as bpf, (self.home / "log").open("a") as log:
            sandbox = ["bwrap", "--unshare-pid", "--as-pid-1", "--seccomp", str(bpf.fileno()), *self.options]
            return subprocess.Popen(
                [*sandbox, *as_user, ENTRYPOINT, *arguments],
                env=self.environment,
                pass_fds=[bpf.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def start(self, *arguments: str) -> None:
        self.process = self._spawn(arguments)

    def wait_until_ready(self) -> str:
        """Returns the banner."""
        assert self.process and self.process.stdout
        banner = ""
        while "an ack" not in banner:
            line = self.process.stdout.readline()
            assert line, self.log()
            banner += line
        return banner

    def run(self, command: str, text: str = "") -> str:
        """Runs a command beside the node, and returns its output."""
        process = self._spawn(command.split())
        output, _ = process.communicate(text)
        assert process.returncode == 0, self.log()
        return output

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Signals the container's first process, as an engine does, and returns the exit status."""
        assert self.process
        if self.process.poll() is None:
            for child in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split():
                os.kill(int(child), how)
        self.process.communicate()
        return self.process.returncode

    def log(self) -> str:
        return (self.home / "log").read_text()
