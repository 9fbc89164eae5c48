"""Runs pytest with the given arguments: against BOOTSTRAP if that is set, and otherwise against a new node."""

import os
import subprocess
import sys
from pathlib import Path

from harness.environment import loopback_host, scratch_directory
from harness.node import Node
from harness.properties import parse_properties

HERE = Path(__file__).parent


def run_pytest() -> int:
    # The tests mostly wait, so it pays to run more of them at once than there are cores.
    return subprocess.run([sys.executable, "-m", "pytest", "--numprocesses", "6", HERE, *sys.argv[1:]]).returncode


def main() -> int:
    if os.environ.get("BOOTSTRAP"):
        return run_pytest()
    host = loopback_host()
    os.environ["BOOTSTRAP"] = f"{host}:19092"
    settings = parse_properties((HERE / "server.properties").read_text())
    settings |= {"listeners": f"PLAINTEXT://{host}:19092", "metrics.listener": f"{host}:19644"}
    with scratch_directory() as directory:
        node = Node(directory / "node", settings)
        try:
            node.start()
            node.await_ready()
            test_status = run_pytest()
            node.expect_running()
            node_status = node.stop()
        finally:
            node.kill()
        if test_status or node_status:
            print(f"The shared node exited with status {node_status}. Its log:", file=sys.stderr)
            print(node.log.read_text(errors="replace"), file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
